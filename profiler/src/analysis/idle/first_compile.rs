//! The compiling that a job does before it first runs its model is start-up.

use crate::analysis::frameworks::Task;
use crate::analysis::steps::Schedule;
use crate::analysis::topology::{Placed, Role};
use crate::timeline::{Nanos, SECOND};

/// Without steps, compiles that are closer than this are one.
const SAME_COMPILE: Nanos = SECOND / 2;

pub fn end(placed: Placed, schedule: &Schedule) -> Option<Nanos> {
    let (timeline, roles) = (placed.topology.timeline, &placed.topology.roles);
    let start = (timeline.observed.job_start.then_some(timeline.extent.start))
        .or_else(|| timeline.arrival(&placed.placement.processes))?;
    if timeline.known.start > start {
        return None;
    }
    let trainers = timeline
        .threads
        .ids()
        .filter(|&id| roles.of(id) == Role::Trainer);
    let mut moments: Vec<_> = trainers
        .flat_map(|id| timeline.samples.python(id))
        .filter(|(_, sample)| roles.task_in(sample.stack) == Some(Task::Compile))
        .map(|&(time, _)| time)
        .collect();
    moments.sort_unstable();
    if let Some(first) = schedule.steps.first() {
        return moments.into_iter().rfind(|&time| time < first.span.end);
    }
    let mut runs = moments.chunk_by(|a, b| b - a < SAME_COMPILE);
    let end = *runs.next()?.last()?;
    // One that lasts as long as the job is many.
    (timeline.extent.end - end > SECOND).then_some(end)
}
