//! Finds one device's idle time and steps, by the best method that the recording allows.

use std::collections::BTreeMap;

use super::idle::{self, Idle, Observed};
use super::placement::Placement;
use super::report::Method;
use super::roles::Roles;
use super::{cpu_device, steps};
use crate::timeline::{DriverWait, Launch, Nanos, Span, ThreadId, Timeline, Window, time};

pub struct Measured {
    pub launches: Vec<Launch>,
    pub idle: Idle,
    pub steps: Vec<Span>,
    /// The thread that launches most, or else a main thread.
    pub trainer: ThreadId,
}

/// Gives nothing for a GPU that the job held but never used.
pub fn measure(timeline: &Timeline, roles: &Roles, placement: &Placement) -> Option<Measured> {
    let launches = timeline.submissions.launches_in(&placement.lanes);
    let trainer =
        busiest_launcher(&launches, timeline.known).or(placement.processes.first().copied())?;
    let (mut idle, mut steps) = if timeline.start.on_cpu {
        cpu_device::measure(timeline, roles, trainer)
    } else if launches.is_empty() {
        let used = used_span(timeline, placement)?;
        (
            Idle::of_windows(used, placement.windows(), &timeline.missing),
            Vec::new(),
        )
    } else {
        by_launches(timeline, placement, &launches)?
    };
    if idle.method == Method::Unmeasured {
        idle.gaps.clear();
    }
    steps.retain(|step| {
        timeline.focus.contains(step.start)
            && !step.meets(&timeline.missing)
            && !step.meets(&timeline.lossy)
    });
    Some(Measured {
        launches,
        idle,
        steps,
        trainer,
    })
}

/// The time from the device's last work until the next part. It counts only if more work follows.
pub fn measure_pause(
    timeline: &Timeline,
    placement: &Placement,
    work: &Measured,
) -> Option<Measured> {
    let pause = Span::new(work.idle.window.end, Nanos::MAX).clip(timeline.focus);
    let mut processes = placement.processes.iter().copied();
    let living = processes.rfind(|&id| timeline.threads[id].life().contains(pause.start));
    (!timeline.is_last && !pause.is_empty()).then(|| Measured {
        launches: Vec::new(),
        idle: Idle {
            method: Method::Unmeasured,
            ..Idle::of_windows(pause, placement.windows(), &timeline.missing)
        },
        steps: Vec::new(),
        trainer: living.unwrap_or(work.trainer),
    })
}

fn by_launches(
    timeline: &Timeline,
    placement: &Placement,
    launches: &[Launch],
) -> Option<(Idle, Vec<Span>)> {
    let submitted = &timeline.submissions;

    // A thread that only waits does so for whatever its process launched.
    let waits = submitted.waits.iter().copied().filter(|wait| {
        placement.lanes.contains(&wait.lane)
            || !submitted.by_lane.contains_key(&wait.lane)
                && placement
                    .processes
                    .contains(&timeline.threads[wait.thread].process)
    });
    let waits: Vec<DriverWait> = waits.collect();
    let observed = Observed {
        threads: &timeline.threads,
        launches,
        waits: &waits,
        windows: placement.windows(),
        known_from: timeline.known.start,
        missing: &timeline.missing,
        recorded_until: watched(timeline, placement)
            .filter(|watched| !watched.is_empty())
            .map_or(timeline.extent.end, |watched| watched.end),
    };
    let own_rests = || {
        timeline
            .rests
            .iter()
            .filter(|rest| placement.processes.contains(&rest.process))
    };
    let rests = Span::union(own_rests().map(|rest| rest.span));
    let mut idle = idle::estimate_between(&rests, &observed)?;
    if let Some(watched) = watched(timeline, placement) {
        idle.widen(watched, &observed);
    }
    let mut steps = steps::find(launches, &rests);
    if !rests.is_empty() && own_rests().all(|rest| !rest.of_waits) {
        steps = steps::by_waits(&steps, &waits).unwrap_or(steps);
    }
    Some((idle, steps))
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
fn used_span(timeline: &Timeline, placement: &Placement) -> Option<Span> {
    let windows = placement.windows();
    let within = |span: Span| &windows[span.overlapping(windows, |window| window.span)];
    let watched = watched(timeline, placement);
    let lives = placement
        .processes
        .iter()
        .map(|&id| timeline.threads[id].life());
    let gone = lives.map(|life| life.end).max()?;
    let mut used = within(
        watched
            .filter(|watched| !watched.is_empty())
            .unwrap_or(Span::new(
                timeline.extent.start,
                gone.min(timeline.extent.end),
            )),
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
    Some(Span::new(used.first()?.span.start, used.last()?.span.end))
}

fn busiest_launcher(launches: &[Launch], known: Span) -> Option<ThreadId> {
    let mut counts: BTreeMap<ThreadId, usize> = BTreeMap::new();
    for run in launches.chunk_by(|a, b| a.thread == b.thread) {
        *counts.entry(run[0].thread).or_default() += run
            .iter()
            .filter(|launch| launch.time >= known.start)
            .count();
    }
    counts
        .into_iter()
        .max_by_key(|&(_, count)| count)
        .map(|(thread, _)| thread)
}
