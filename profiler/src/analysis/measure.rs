//! Finds one device's idle time and steps, by the best method that the recording allows.

use std::collections::BTreeMap;

use super::idle::{self, Gap, Idle, Observed};
use super::placement::Placement;
use super::report::{Method, StepSource};
use super::roles::{Role, Roles};
use super::steps::Schedule;
use super::{cpu_device, steps};
use crate::timeline::{DriverWait, Launch, Nanos, SECOND, Span, ThreadId, Timeline, Window, time};

/// Of busy time before the first step.
pub const LONGEST_TRIVIAL_WORK: Nanos = 2 * SECOND;

pub struct Measured {
    pub launches: Vec<Launch>,
    pub idle: Idle,
    pub schedule: Schedule,
    /// The thread that marks the steps, or launches most, or else a main thread.
    pub trainer: ThreadId,
    /// The last moment at which the job is known to have got anywhere.
    pub last_progress: Nanos,
}

/// Gives nothing for a GPU that the job held but never used.
pub fn measure(timeline: &Timeline, roles: &Roles, placement: &Placement) -> Option<Measured> {
    let launches = timeline.submissions.launches_in(&placement.lanes);
    let mut schedule = Schedule::of_marks(timeline, &placement.processes, &launches);
    let trainer = schedule
        .thread
        .filter(|&thread| roles.of(thread) == Role::Trainer)
        .or_else(|| busiest_launcher(&launches, timeline.known))
        .or(placement.processes.first().copied())?;
    let (mut idle, unmarked) = if timeline.start.on_cpu {
        cpu_device::measure(timeline, roles, trainer, &schedule)
    } else if launches.is_empty() {
        let used = used_span(timeline, placement)?;
        (
            Idle::of_windows(used, placement.windows(), &timeline.missing),
            Schedule::default(),
        )
    } else {
        by_launches(timeline, placement, &launches, schedule.source.is_some())?
    };
    if schedule.source.is_none() {
        schedule = unmarked;
    }
    // Work that outweighs the steps is no start-up.
    let is_start_up = |&opens: &Nanos| {
        let [before, after] = [
            Span::new(idle.window.start, opens),
            Span::new(opens, idle.window.end),
        ]
        .map(|span| busy_within(placement.windows(), span));
        before <= after.max(LONGEST_TRIVIAL_WORK) || !timeline.is_last
    };
    schedule.opens = schedule.opens.filter(is_start_up);
    if let Some(opens) = schedule.opens.filter(|&opens| opens < idle.window.end) {
        idle.open_at(opens.max(timeline.known.start), trainer);
    }
    if idle.method == Method::Unmeasured {
        idle.gaps.clear();
    }
    schedule.confine(timeline, idle.window);
    Some(Measured {
        last_progress: last_progress(timeline, placement, &launches, &schedule, &idle),
        launches,
        idle,
        schedule,
        trainer,
    })
}

/// The time from the device's last work until the next part, or until the trainer is gone. It counts
/// only if more work follows, or if the job hung.
pub fn measure_pause(
    timeline: &Timeline,
    placement: &Placement,
    work: &Measured,
) -> Option<Measured> {
    let mut pause = Span::new(work.idle.window.end, Nanos::MAX).clip(timeline.focus);
    let mut processes = placement.processes.iter().copied();
    let living = processes.rfind(|&id| timeline.threads[id].life().contains(pause.start));
    if timeline.is_last {
        let end = time(timeline.records.ends.first()?.time);
        pause = pause
            .clip(Span::new(0, end))
            .clip(timeline.threads[living?].life());
    }
    let trainer = living
        .filter(|&process| process != timeline.threads[work.trainer].process)
        .unwrap_or(work.trainer);
    let idle = if timeline.start.on_cpu {
        Idle {
            gaps: vec![Gap::new(pause, trainer)],
            ..Idle::of(Method::Unmeasured, pause)
        }
    } else {
        Idle {
            method: Method::Unmeasured,
            ..Idle::of_windows(pause, placement.windows(), &timeline.missing)
        }
    };
    (!pause.is_empty()).then(|| Measured {
        launches: Vec::new(),
        idle,
        schedule: Schedule::default(),
        trainer,
        last_progress: 0,
    })
}

/// By NVML.
pub fn busy_within(windows: &[Window], span: Span) -> Nanos {
    let inside = windows[span.overlapping(windows, |window| window.span)].iter();
    inside
        .map(|window| (window.busy * window.span.clip(span).len() as f64) as Nanos)
        .sum()
}

fn last_progress(
    timeline: &Timeline,
    placement: &Placement,
    launches: &[Launch],
    schedule: &Schedule,
    idle: &Idle,
) -> Nanos {
    // A collective that waits for ever keeps the GPU fully busy, so only marks tell it from work.
    let is_work =
        |window: &&Window| window.busy > 0.0 && (window.busy < 0.99 || schedule.thread.is_none());
    let unprobed = idle
        .unprobed
        .iter()
        .rfind(is_work)
        .map(|window| window.span.start);
    let waits = timeline.submissions.waits.iter();
    let mut own_waits = waits.filter(|wait| placement.lanes.contains(&wait.lane));
    let on_cpu = timeline.start.on_cpu && schedule.thread.is_none();
    [
        launches.last().map(|last| last.time),
        own_waits
            .rfind(|wait| wait.finished_by.is_some())
            .and_then(|wait| wait.finished_by),
        unprobed,
        on_cpu.then_some(idle.window.end),
    ]
    .into_iter()
    .flatten()
    .fold(schedule.last_progress, Nanos::max)
    .min(idle.window.end)
}

fn by_launches(
    timeline: &Timeline,
    placement: &Placement,
    launches: &[Launch],
    is_marked: bool,
) -> Option<(Idle, Schedule)> {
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
    if is_marked {
        return Some((idle, Schedule::default()));
    }
    let waits = own_rests().all(|rest| !rest.of_waits).then_some(&waits[..]);
    let steps = steps::launches::find(launches, &rests, waits);
    Some((idle, Schedule::of_spans(StepSource::Launches, steps)))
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
