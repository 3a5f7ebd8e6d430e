//! What crashes cost: the work since the last checkpoint, and the time until work resumed.

use crate::analysis::aggregate::DeviceTotals;
use crate::timeline::{Nanos, Span, Timeline, seconds};

#[derive(Clone, Copy, Default)]
pub struct Restarts {
    pub lost_work_s: f64,
    /// The part of the idle time between a crash and the next launch.
    pub down_s: f64,
}

pub fn of(timeline: &Timeline, device: &DeviceTotals, checkpoints: &[Nanos]) -> Restarts {
    let idle_s = |span: Span| device.intervals.idle_s(span);
    let (mut lost, mut down) = (Vec::new(), Vec::new());
    for process in device.processes.iter().map(|&id| &timeline.threads[id]) {
        let Some(crash) = process.exited.filter(|_| process.failed) else {
            continue;
        };
        let later = device.launching.values().filter(|span| span.end >= crash);
        let until_resumed = later.map(|span| Span::new(crash, span.start)).min();
        // A launcher stops the other ranks when one crashes, so the job's own end has the last word.
        let job = &timeline.job;
        if until_resumed.is_none() && (job.was_stopped || process.was_stopped && !job.has_failed())
        {
            continue;
        }
        down.extend(until_resumed);
        let saved = checkpoints[..checkpoints.partition_point(|&moment| moment < crash)].last();
        lost.push(
            Span::new(saved.map_or(0, |&saved| saved).max(process.born), crash).clip(device.window),
        );
    }
    Restarts {
        lost_work_s: Span::union(lost).into_iter().fold(0.0, |sum, span| {
            sum + (seconds(span.len()) - idle_s(span)).max(0.0)
        }),
        down_s: Span::union(down).into_iter().map(idle_s).sum(),
    }
}
