//! From a timeline to a verdict. It does no I/O and reads no clock.

mod advice;
mod allowance;
mod attribution;
mod blame;
mod cause;
mod code;
mod cpu_device;
mod doubts;
mod evidence;
mod forecast;
pub mod gate;
mod gpu;
mod idle;
mod latency;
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
mod suspects;
mod tally;
#[cfg(test)]
mod tests;
mod trainers;
mod walk;

use std::collections::{BTreeMap, HashMap, HashSet};

pub use cause::Cause;
pub use money::{Assumptions, assume};

use crate::recording::{Batch, Call, Recording};
use crate::timeline::{Nanos, Timeline, seconds};
use gpu::Account;
use money::Books;
use report::{Capture, GpuReport, Job, Mode, ProbeHits, Report, SCHEMA};
use roles::Roles;

pub fn analyse(recording: &Recording) -> Report {
    analyse_with(recording, |_, _, _| ()).0
}

/// Also gives what it takes to draw the recording.
pub fn depict(recording: &Recording, grain: picture::Grain) -> (Report, picture::Picture) {
    analyse_with(recording, |timeline, accounts, gpus| {
        picture::draw(timeline, accounts, gpus, grain)
    })
}

fn analyse_with<T>(
    recording: &Recording,
    also: impl FnOnce(&Timeline, &[Account], &[GpuReport]) -> T,
) -> (Report, T) {
    let timeline = &Timeline::new(recording);
    let records = timeline.records;
    let lost_events = records
        .losses
        .iter()
        .fold(0, |sum: u64, loss| sum.saturating_add(loss.events));
    let mut warnings = records.warnings.clone();
    warnings.extend(doubts::about_recording(timeline, lost_events));

    let placements = placement::place(timeline, &mut warnings);
    let roles = &Roles::new(timeline, &placements);
    let account = |placement| {
        Some(Account {
            timeline,
            roles,
            placement,
            measured: measure::measure(timeline, roles, placement)?,
        })
    };
    let accounts: Vec<_> = placements.iter().filter_map(account).collect();
    let mut gpus: Vec<_> = accounts
        .iter()
        .zip(0..)
        .map(|(account, number)| account.report(number))
        .collect();
    ranks::find_spinning_within_node(&accounts, &mut gpus);
    for (account, gpu) in accounts.iter().zip(&gpus) {
        let doubts = doubts::about_idle_time(timeline, &account.measured.idle).into_iter();
        warnings.extend(doubts.map(|doubt| format!("{}: {doubt}", gpu.label())));
    }

    let checkpoints = restarts::checkpoints(timeline, &accounts);
    let restarts: Vec<_> = accounts
        .iter()
        .map(|account| restarts::of(account, &checkpoints))
        .collect();
    for (gpu, restarts) in gpus.iter_mut().zip(&restarts) {
        gpu.lost_work_s = restarts.lost_work_s;
    }
    let books = Books::new(timeline, &accounts, &gpus, &restarts);
    let extra = also(timeline, &accounts, &gpus);

    let (start, end) = (timeline.start.clone(), records.ends.first());
    let job = Job {
        command: start.command,
        host: start.host,
        attached: start.attached,
        duration_s: seconds(money::recorded(timeline).len()),
        exit_status: end.filter(|_| !start.attached).map(|end| end.exit_status),
    };
    let capture = Capture {
        mode: if start.sampled {
            Mode::Procfs
        } else {
            Mode::Ebpf
        },
        device: if start.on_cpu { "cpu" } else { "gpu" },
        lost_events,
        truncated: end.is_none() || timeline.skipped_bytes > 0,
        warnings,
        probes: probe_hits(records),
        profiler_cpu_s: end.map(|end| seconds(end.own_cpu_ns as Nanos)),
    };
    (assemble(job, capture, gpus, books), extra)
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

fn probe_hits(records: &Batch) -> Vec<ProbeHits> {
    let mut hits: HashMap<u32, u64> = HashMap::new();
    for call in records
        .cuda_calls
        .iter()
        .filter(|call| call.call() != Call::Return)
    {
        *hits.entry(call.symbol).or_default() += 1;
    }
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
