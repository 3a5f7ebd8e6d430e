//! From a timeline to a verdict. It does no I/O and reads no clock.

mod advice;
mod allowance;
mod attribution;
mod blame;
mod cause;
mod code;
mod doubts;
mod evidence;
mod forecast;
mod gpu;
mod idle;
mod latency;
mod phases;
mod placement;
pub mod report;
mod roles;
mod stack_kind;
mod stalls;
mod steps;
mod storage;
mod tally;
#[cfg(test)]
mod tests;
mod walk;

use std::collections::{BTreeMap, HashMap, HashSet};

pub use cause::Cause;

use crate::recording::{Batch, Call, Recording};
use crate::timeline::{Nanos, Span, Timeline, seconds};
use report::{Capture, Job, ProbeHits, Report, SCHEMA};
use roles::Roles;

pub fn analyse(recording: &Recording) -> Report {
    let timeline = Timeline::new(recording);
    let records = timeline.records;
    let lost_events = records
        .losses
        .iter()
        .fold(0, |sum: u64, loss| sum.saturating_add(loss.events));
    let mut warnings = records.warnings.clone();
    warnings.extend(doubts::about_recording(&timeline, lost_events));

    let roles = Roles::new(&timeline);
    let placements = placement::place(&timeline, &mut warnings);
    let gpus = placements
        .iter()
        .filter_map(|placement| gpu::account(&timeline, &roles, placement, &mut warnings));
    let gpus = gpus.collect();
    let mut said = HashSet::new();
    warnings.retain(|warning| said.insert(warning.clone()));

    let start = records.starts.first().cloned().unwrap_or_default();
    let end = records.ends.first();
    let ended = end.map_or(timeline.extent.end, |end| end.time as Nanos);
    Report {
        schema: SCHEMA,
        job: Job {
            command: start.command,
            host: start.host,
            duration_s: seconds(Span::new(timeline.extent.start, ended).len()),
            exit_status: end.map(|end| end.exit_status),
        },
        capture: Capture {
            mode: "ebpf",
            lost_events,
            truncated: end.is_none() || timeline.skipped_bytes > 0,
            warnings,
            probes: probe_hits(records),
            profiler_cpu_s: end.map(|end| seconds(end.own_cpu_ns as Nanos)),
        },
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
