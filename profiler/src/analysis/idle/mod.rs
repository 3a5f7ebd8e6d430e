//! Stage 4, from [`Stepped`] to [`Measured`]: when the device was idle, by the best estimator that the
//! recording allows. See `docs/method.md`.

mod cpu;
mod exact;
mod first_compile;
mod gaps;
mod launches;
mod nvml;
mod syncs;

pub use gaps::{Gap, Idle, Method, Queued};
pub use nvml::busy_within;

use crate::analysis::steps::{Schedule, Stepped};
use crate::analysis::topology::{Placed, Placement};
use crate::timeline::{Launch, Nanos, SECOND, Span, ThreadId, Timeline, Window};

/// Of busy time before the first step.
pub const LONGEST_TRIVIAL_WORK: Nanos = 2 * SECOND;

pub struct Measured<'a> {
    pub placed: Placed<'a>,
    pub launches: Vec<Launch>,
    pub idle: Idle,
    pub schedule: Schedule,
    pub trainer: ThreadId,
    /// The last moment at which the job is known to have got anywhere.
    pub last_progress: Nanos,
}

impl Measured<'_> {
    /// The thread that fetches the batches.
    pub fn fetcher(&self) -> ThreadId {
        self.schedule.thread.unwrap_or(self.trainer)
    }
}

/// Gives nothing for a GPU that the job held but never used.
pub fn measure(mut stepped: Stepped, divide: cpu::Divide) -> Option<Measured> {
    let (timeline, placement) = (stepped.placed.topology.timeline, stepped.placed.placement);
    let mut idle = if !timeline.observed.gpus {
        cpu::estimate(&mut stepped, divide)
    } else if let Some(exact) = exact::estimate(&stepped) {
        exact
    } else if stepped.launches.is_empty() {
        nvml::estimate(&stepped)?
    } else {
        launches::estimate(&stepped)?
    };
    let Stepped {
        placed,
        launches,
        mut schedule,
        trainer,
        ..
    } = stepped;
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
    // Nothing is known of the time before a trace.
    let earliest = match idle.method {
        Method::Trace => idle.window.start,
        _ => timeline.known.start,
    };
    let compiled = first_compile::end(placed, &schedule);
    if let Some(end) = compiled.filter(|end| *end > idle.window.start && is_start_up(end)) {
        schedule.open_no_sooner_than(end);
    }
    if let Some(opens) = schedule.opens.filter(|&opens| opens < idle.window.end) {
        idle.open_at(opens.max(earliest), trainer);
    }
    if idle.method == Method::Unmeasured {
        idle.gaps.clear();
    }
    syncs::mark(&mut idle.gaps, placed);
    schedule.confine(timeline, idle.window);
    Some(Measured {
        placed,
        last_progress: last_progress(timeline, placement, &launches, &schedule, &idle),
        launches,
        idle,
        schedule,
        trainer,
    })
}

/// The time from the device's last work until the next excerpt, or until the trainer is gone. It counts
/// only if more work follows, or if the job hung.
pub fn measure_pause<'a>(work: &Measured<'a>) -> Option<Measured<'a>> {
    let (timeline, placement) = (work.placed.topology.timeline, work.placed.placement);
    if work.idle.method == Method::Trace {
        return None;
    }
    let mut pause = Span::new(work.idle.window.end, Nanos::MAX).clip(timeline.focus);
    let mut processes = placement.processes.iter().copied();
    let living = processes.rfind(|&id| timeline.threads[id].life().contains(pause.start));
    if timeline.is_last {
        let end = timeline.job.end?;
        pause = pause
            .clip(Span::new(0, end))
            .clip(timeline.threads[living?].life());
    }
    let trainer = living
        .filter(|&process| process != timeline.threads[work.trainer].process)
        .unwrap_or(work.trainer);
    let idle = if timeline.observed.gpus {
        nvml::within(pause, placement.windows(), &timeline.missing)
    } else {
        Idle {
            gaps: vec![Gap::new(pause, trainer)],
            ..Idle::of(Method::Unmeasured, pause)
        }
    };
    (!pause.is_empty()).then(|| Measured {
        placed: work.placed,
        launches: Vec::new(),
        idle: Idle {
            method: Method::Unmeasured,
            ..idle
        },
        schedule: Schedule::default(),
        trainer,
        last_progress: 0,
    })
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
    let on_cpu = !timeline.observed.gpus && schedule.thread.is_none();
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
