//! Stage 3, from a [`Placed`] device to [`Stepped`]: where the steps are, their parts, and the stages
//! of the run.

mod ends;
mod launches;
mod marked;
mod parts;
mod schedule;
mod trace;
mod typical;

use std::collections::BTreeMap;

pub use schedule::{Part, Schedule, Stage, StepSource};
pub use typical::median;

use crate::analysis::topology::{Placed, Role, Topology};
use crate::timeline::{DriverWait, Launch, Ordering, Span, ThreadId};

pub struct Stepped<'a> {
    pub placed: Placed<'a>,
    pub launches: Vec<Launch>,
    pub waits: Vec<DriverWait>,
    pub orderings: Vec<Ordering>,
    /// When its launch probes were off.
    pub off_periods: Vec<Span>,
    pub schedule: Schedule,
    /// The thread that marks the steps, or launches most, or else a main thread.
    pub trainer: ThreadId,
}

pub fn find(placed: Placed) -> Option<Stepped> {
    let (
        Topology {
            timeline, roles, ..
        },
        placement,
    ) = (placed.topology, placed.placement);
    let submitted = &timeline.submissions;
    let launches = submitted.launches_in(&placement.lanes);
    // A thread that only waits does so for whatever its process launched.
    let is_own = |lane, thread: ThreadId| {
        placement.lanes.contains(&lane)
            || !submitted.by_lane.contains_key(&lane)
                && placement
                    .processes
                    .contains(&timeline.threads[thread].process)
    };
    let waits = submitted.waits.iter().copied();
    let waits: Vec<_> = waits
        .filter(|wait| is_own(wait.lane, wait.thread))
        .collect();
    let orderings = submitted.orderings.iter().copied();
    let orderings = orderings
        .filter(|each| is_own(each.lane, each.thread))
        .collect();
    let all = timeline.off_periods.iter();
    let mut own = all.filter(|off| placement.processes.contains(&off.process));
    let off_periods = Span::union(own.clone().map(|off| off.span));

    let mut schedule = marked::schedule(placed.topology, &placement.processes, &launches);
    if schedule.source.is_none() {
        let watched = own.all(|off| !off.of_waits).then_some(&waits[..]);
        let steps = launches::find(&launches, &off_periods, watched);
        schedule = Schedule::of_spans(StepSource::Launches, steps);
    }
    let trainer = schedule
        .thread
        .filter(|&thread| roles.of(thread) == Role::Trainer)
        .or_else(|| busiest_launcher(&launches, timeline.known))
        .or(placement.processes.first().copied())?;
    Some(Stepped {
        placed,
        launches,
        waits,
        orderings,
        off_periods,
        schedule,
        trainer,
    })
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
