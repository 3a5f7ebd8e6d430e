//! From a timeline to a verdict. It does no I/O and reads no clock.

mod account;
mod advice;
mod allowance;
mod attribution;
mod blame;
mod cause;
mod code;
mod cpu_device;
mod digest;
mod doubts;
mod evidence;
mod fetches;
mod forecast;
pub mod gate;
mod gpu;
mod hang;
mod idle;
mod inference;
mod latency;
mod ledger;
pub mod live;
mod measure;
mod money;
mod phases;
pub mod picture;
mod placement;
mod ranks;
pub mod report;
mod restarts;
mod roles;
mod spread;
mod stack_kind;
mod stalls;
mod steps;
mod storage;
mod surroundings;
mod suspects;
mod tally;
#[cfg(test)]
mod tests;
mod trainers;
mod usage;
mod walk;

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::panic::resume_unwind;

pub use cause::Cause;
pub use money::{Assumptions, assume};

use crate::recording::{Batch, COLLECTOR_STOPPED, Cost, Recording};
use crate::timeline::{Timeline, seconds, time};
use account::Scene;
use digest::{Digest, Wanted};
use money::Books;
use picture::{Grain, Picture};
use report::{Capture, GpuReport, Job, Mode, ProbeHits, Report, SCHEMA};

/// Each holds one part of the recording in memory.
const PARTS_AT_ONCE: usize = 2;

/// `next_part` is asked until it gives the last. With a grain, there is a picture too.
pub fn analyse(
    mut next_part: impl FnMut() -> Recording,
    grain: Option<Grain>,
) -> (Report, Option<Picture>) {
    let wanted = Wanted {
        forecasts: true,
        picture: grain,
        restarts: true,
    };
    let mut whole = Digest::default();
    let mut running = VecDeque::new();
    loop {
        let part = next_part();
        let kept_running = if part.is_last() { 0 } else { PARTS_AT_ONCE - 1 };
        for earlier in running.drain(..running.len().saturating_sub(kept_running)) {
            let digest =
                std::thread::JoinHandle::join(earlier).unwrap_or_else(|panic| resume_unwind(panic));
            whole.merge(digest, wanted);
        }
        if part.is_last() {
            // It names every thread, file and function of the parts before it.
            let timeline = &Timeline::new(&part);
            let (digest, roles) = Digest::of(timeline, wanted);
            whole.merge(digest, wanted);
            let scene = Scene {
                timeline,
                roles: &roles,
            };
            if !is_truncated(timeline) {
                whole.find_hangs(scene);
            }
            return conclude(whole, scene, grain);
        }
        running.push_back(std::thread::spawn(move || {
            Digest::of(&Timeline::new(&part), wanted).0
        }));
    }
}

fn is_truncated(timeline: &Timeline) -> bool {
    let records = timeline.records;
    records.ends.is_empty()
        || timeline.skipped_bytes > 0
        || records
            .warnings
            .iter()
            .any(|said| said == COLLECTOR_STOPPED)
}

fn conclude(whole: Digest, scene: Scene, grain: Option<Grain>) -> (Report, Option<Picture>) {
    let (timeline, records) = (scene.timeline, scene.timeline.records);
    let lost_events = records
        .losses
        .iter()
        .fold(0, |sum: u64, loss| sum.saturating_add(loss.events));
    let mut warnings = records.warnings.clone();
    warnings.extend(doubts::about_recording(timeline, lost_events, whole.shed));
    warnings.extend(whole.warnings);

    let costs = || records.costs.iter();
    let total = |nanos: fn(&Cost) -> u64| {
        costs()
            .map(|cost| seconds(time(nanos(cost))))
            .reduce(|a, b| a + b)
    };
    let probes_cpu_s = total(|cost| cost.probes_ns);

    let accounts: Vec<_> = whole.accounts.into_values().collect();
    let (mut gpus, mut restarts) = (Vec::new(), Vec::new());
    for (account, number) in accounts.iter().zip(0..) {
        let usage = account
            .device
            .uuid()
            .and_then(|uuid| whole.usages.get(uuid));
        let restart = restarts::of(timeline, account, &whole.checkpoints);
        let gpu = GpuReport {
            lost_work_s: restart.lost_work_s,
            ..account.report(&account.describer(scene), usage, number)
        };
        let probes_s = probes_cpu_s.unwrap_or_default() / accounts.len() as f64;
        let doubts = doubts::about_idle_time(timeline, account)
            .into_iter()
            .chain(doubts::about_own_cost(&gpu, probes_s))
            .chain(doubts::about_steal(&gpu))
            .chain(doubts::about_steps(
                timeline,
                &gpu,
                &whole.ranges,
                whole.marks_rested,
            ));
        warnings.extend(doubts.map(|doubt| format!("{}: {doubt}", gpu.label())));
        gpus.push(gpu);
        restarts.push(restart);
    }
    let books = Books::new(&whole.usages, &accounts, &gpus, &restarts);
    let picture = grain.map(|grain| picture::draw(scene, &accounts, &gpus, whole.sketch, grain));

    let (start, end) = (timeline.start.clone(), records.ends.first());
    let exit_status = end.filter(|_| !start.attached).map(|end| end.exit_status);
    let job = Job {
        command: start.command,
        host: start.host,
        attached: start.attached,
        duration_s: seconds(usage::recorded(timeline).len()),
        exit_status,
        stopped: end.is_some_and(|end| end.stopped),
        failed: exit_status.is_some_and(|status| status != 0)
            || accounts.iter().any(|account| account.has_failed(timeline)),
    };
    let peak = |of_collector| {
        costs()
            .filter(|cost| cost.is_collectors == of_collector)
            .map(|cost| cost.memory_bytes)
            .max()
    };
    let own_cpu_ns = end.map(|end| end.own_cpu_ns).filter(|&nanos| nanos > 0);
    let capture = Capture {
        mode: if start.sampled {
            Mode::Procfs
        } else {
            Mode::Ebpf
        },
        device: if start.on_cpu { "cpu" } else { "gpu" },
        lost_events,
        shed_s: seconds(whole.shed),
        truncated: is_truncated(timeline),
        warnings,
        probes: probe_hits(records, &whole.probe_hits),
        profiler_cpu_s: total(|cost| cost.cpu_ns).or(own_cpu_ns.map(|nanos| seconds(time(nanos)))),
        probes_cpu_s,
        profiler_memory_bytes: peak(true)
            .into_iter()
            .chain(peak(false))
            .reduce(u64::saturating_add),
    };
    (assemble(job, capture, gpus, books), picture)
}

/// One view of a job from the reports on its nodes or ranks.
pub fn combine(first: Report, others: Vec<Report>) -> Report {
    if others.is_empty() {
        return first;
    }
    let mut books = Books::default();
    for report in std::iter::once(&first).chain(&others) {
        books.carry_over(&report.leaks);
    }
    let name_host = |report: Report| {
        let Report {
            job,
            mut capture,
            gpus,
            ..
        } = report;
        if gpus.is_empty() {
            capture.warnings.push("no GPU work was seen".to_owned());
        }
        for warning in &mut capture.warnings {
            *warning = format!("{}: {warning}", job.host);
        }
        (job, capture, gpus)
    };
    let (mut job, mut capture, mut gpus) = name_host(first);
    for (other_job, other, other_gpus) in others.into_iter().map(name_host) {
        job.duration_s = job.duration_s.max(other_job.duration_s);
        job.exit_status = job.exit_status.max(other_job.exit_status);
        job.stopped |= other_job.stopped;
        job.failed |= other_job.failed;
        capture.add(other);
        gpus.extend(other_gpus);
    }
    gpus.sort_by(|a, b| (&a.host, a.index, a.mig_index).cmp(&(&b.host, b.index, b.mig_index)));
    assemble(job, capture, gpus, books)
}

fn assemble(job: Job, mut capture: Capture, mut gpus: Vec<GpuReport>, books: Books) -> Report {
    let mut said = HashSet::new();
    capture
        .warnings
        .retain(|warning| said.insert(warning.clone()));
    ranks::find_spinning(&mut gpus);
    let straggler = ranks::straggler(&gpus);
    Report {
        schema: SCHEMA,
        leaks: money::settle(books, &mut gpus),
        gpu_hour_cost: None,
        job,
        capture,
        nodes: ranks::nodes(&gpus, straggler.as_ref()),
        straggler,
        gpus,
    }
}

fn probe_hits(records: &Batch, hits: &BTreeMap<u32, u64>) -> Vec<ProbeHits> {
    let symbols: BTreeMap<_, _> = records
        .cuda_probes
        .iter()
        .map(|probe| (&probe.name, probe.symbol))
        .collect();
    let row = |(name, symbol): (&String, u32)| ProbeHits {
        symbol: name.clone(),
        hits: hits.get(&symbol).copied().unwrap_or(0),
    };
    symbols.into_iter().map(row).collect()
}
