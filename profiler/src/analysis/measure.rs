//! Finds one device's idle time by the best method that the recording allows, and attributes it.

use std::collections::{BTreeMap, BTreeSet};

use super::attribution::Attribution;
use super::idle::{self, Idle, Observed};
use super::placement::Placement;
use super::report::Method;
use super::roles::Roles;
use super::{cpu_device, steps};
use crate::timeline::{Lane, Launch, Nanos, Span, ThreadId, Timeline, Window, time};

pub struct Measured {
    pub launches: Vec<Launch>,
    pub idle: Idle,
    pub attribution: Attribution,
    pub steps: Vec<Span>,
    /// The thread that launches most, or else a main thread.
    pub trainer: ThreadId,
}

/// Gives nothing for a GPU that the job held but never used.
pub fn measure(timeline: &Timeline, roles: &Roles, placement: &Placement) -> Option<Measured> {
    let submitted = &timeline.submissions;
    let launches: Vec<_> = submitted
        .launches
        .iter()
        .copied()
        .filter(|each| placement.lanes.contains(&each.lane))
        .collect();
    let trainer = busiest_launcher(&launches).or(placement.processes.first().copied())?;
    let windows = placement.gpu.map_or(&[][..], |gpu| &gpu.windows);
    let mut steps = steps::find(&launches);
    let (idle, attribution);
    if timeline.start.on_cpu {
        (idle, steps) = cpu_device::measure(timeline, roles, trainer);
        attribution = Attribution::new(timeline, roles, &idle.gaps);
    } else if launches.is_empty() {
        let used = used_windows(timeline, placement, windows)?;
        let window = Span::new(used.first()?.span.start, used.last()?.span.end);
        let excluded = window.without(&Span::union(used.iter().map(|each| each.span)));
        idle = Idle {
            without_nvml: Span::total(&excluded),
            excluded,
            ..Idle::of(Method::NvmlAlone, window)
        };
        attribution = Attribution::of_windows(timeline, roles, trainer, &used);
    } else {
        idle = by_launches(timeline, placement, &launches, windows)?;
        let gaps = if idle.method == Method::Unmeasured {
            &[][..]
        } else {
            &idle.gaps
        };
        attribution = Attribution::new(timeline, roles, gaps);
    }
    steps.retain(|step| {
        [&timeline.missing, &timeline.lossy]
            .iter()
            .all(|holes| step.overlapping(holes, |&hole| hole).is_empty())
    });
    Some(Measured {
        launches,
        idle,
        attribution,
        steps,
        trainer,
    })
}

fn by_launches(
    timeline: &Timeline,
    placement: &Placement,
    launches: &[Launch],
    windows: &[Window],
) -> Option<Idle> {
    let submitted = &timeline.submissions;
    let launching: BTreeSet<Lane> = submitted
        .launches
        .iter()
        .map(|launch| launch.lane)
        .collect();
    // A thread that only waits does so for whatever its process launched.
    let waits = submitted.waits.iter().copied().filter(|wait| {
        placement.lanes.contains(&wait.lane)
            || !launching.contains(&wait.lane)
                && placement
                    .processes
                    .contains(&timeline.threads[wait.thread].process)
    });
    let observed = Observed {
        threads: &timeline.threads,
        launches,
        waits: &waits.collect::<Vec<_>>(),
        windows,
        missing: &timeline.missing,
        recorded_until: watched(timeline, placement)
            .filter(|watched| !watched.is_empty())
            .map_or(timeline.extent.end, |watched| watched.end),
    };
    let mut idle = idle::estimate(&observed)?;
    if let Some(watched) = watched(timeline, placement) {
        idle.widen(watched, &observed);
    }
    Some(idle)
}

/// For a job that was attached to: from when it was in view, until the recording ended if it went on.
/// Where it exited instead, the end is the start, since its shutdown is no stall.
fn watched(timeline: &Timeline, placement: &Placement) -> Option<Span> {
    let threads = &timeline.threads;
    let processes = || placement.processes.iter().map(|&id| &threads[id]);
    let found = processes()
        .filter(|process| process.was_found && timeline.start.attached)
        .map(|process| process.born)
        .max()?;
    let probes = timeline
        .records
        .cuda_probes
        .iter()
        .filter(|probe| processes().any(|process| process.tid == probe.pid));
    let start = probes.map(|probe| time(probe.time)).fold(found, Nanos::max);
    let end = timeline
        .records
        .ends
        .first()
        .map(|end| time(end.time).min(timeline.extent.end));
    let goes_on = processes().all(|process| {
        process
            .exited
            .is_none_or(|exited| end.is_some_and(|end| exited >= end))
    });
    Some(Span::new(start, end.filter(|_| goes_on).unwrap_or(start)))
}

/// NVML's windows from the job's first work to its last.
fn used_windows(
    timeline: &Timeline,
    placement: &Placement,
    windows: &[Window],
) -> Option<Vec<Window>> {
    let within = |span: Span| &windows[span.overlapping(windows, |window| window.span)];
    let watched = watched(timeline, placement);
    let mut used = within(
        watched
            .filter(|watched| !watched.is_empty())
            .unwrap_or(timeline.extent),
    );
    if watched.is_none_or(Span::is_empty) {
        let is_busy = |window: &Window| window.busy > 0.0;
        used = &used[used.iter().position(is_busy)?..=used.iter().rposition(is_busy)?];
    }
    // The first and last hold some time from before and after.
    if let [_, inner @ .., _] = used
        && !inner.is_empty()
    {
        used = inner;
    }
    let is_sound = |window: &&Window| {
        window
            .span
            .overlapping(&timeline.missing, |&hole| hole)
            .is_empty()
    };
    Some(used.iter().filter(is_sound).copied().collect())
}

fn busiest_launcher(launches: &[Launch]) -> Option<ThreadId> {
    let mut counts: BTreeMap<ThreadId, usize> = BTreeMap::new();
    for launch in launches {
        *counts.entry(launch.thread).or_default() += 1;
    }
    counts
        .into_iter()
        .max_by_key(|&(_, count)| count)
        .map(|(thread, _)| thread)
}
