//! Each thread's state over time.

use std::collections::HashMap;

use super::{Grain, Lane, State, WakeUp};
use crate::analysis::gpu::Account;
use crate::analysis::storage;
use crate::recording::{Operation, Target};
use crate::timeline::{Activity, Nanos, Segment, Span, ThreadId, Timeline, seconds};

const LANES_ON_A_PAGE: usize = 160;
const RUNS_ON_A_PAGE: usize = 300_000;

/// Also gives the wake-ups, and the number of threads that were left out.
pub fn draw(
    timeline: &Timeline,
    accounts: &[Account],
    grain: Grain,
) -> (Vec<Lane>, Vec<WakeUp>, usize) {
    let (threads, origin) = (&timeline.threads, timeline.extent.start);
    let mut ids: Vec<_> = threads
        .ids()
        .filter(|&id| !threads[id].segments.is_empty())
        .collect();
    let (count, mut most_runs) = (ids.len(), usize::MAX);
    if let Grain::Page(recordings) = grain {
        ids = most_telling(
            timeline,
            accounts,
            ids,
            (LANES_ON_A_PAGE / recordings).max(1),
        );
        most_runs = RUNS_ON_A_PAGE / recordings / ids.len().max(1);
    }
    ids.sort_by_key(|&id| (threads[id].process, id));
    let lane = |&id: &ThreadId| {
        let (thread, process) = (&threads[id], &threads[threads[id].process]);
        let exact = thread
            .segments
            .iter()
            .map(|segment| (segment.span, state_of(timeline, segment)));
        let runs = if thread.segments.len() > most_runs {
            coarsen(exact, timeline.extent, most_runs)
        } else {
            exact.collect()
        };
        let mut runs: Vec<_> = runs
            .into_iter()
            .map(|(span, state)| (span.start - origin, span.end - origin, state))
            .collect();
        runs.dedup_by(|next, kept| {
            let goes_on = (kept.1, kept.2) == (next.0, next.2);
            kept.1 = if goes_on { next.1 } else { kept.1 };
            goes_on
        });
        Lane {
            pid: process.tid,
            tid: thread.tid,
            name: thread.name.clone(),
            process_name: process.name.clone(),
            runs,
        }
    };
    let lane_of: HashMap<_, _> = ids.iter().copied().zip(0..).collect();
    let wakes_by = |(from, &id): (usize, &ThreadId)| {
        let lane_of = &lane_of;
        threads[id].wakes.iter().filter_map(move |wake| {
            Some(WakeUp {
                time: wake.time - origin,
                from,
                to: *lane_of.get(&wake.thread)?,
            })
        })
    };
    let wakes = ids
        .iter()
        .enumerate()
        .filter(|_| grain == Grain::Exact)
        .flat_map(wakes_by)
        .collect();
    (ids.iter().map(lane).collect(), wakes, count - ids.len())
}

/// Those on the costliest chains, and then the busiest. A thread that did next to nothing is left out.
fn most_telling(
    timeline: &Timeline,
    accounts: &[Account],
    ids: Vec<ThreadId>,
    most: usize,
) -> Vec<ThreadId> {
    const LEAST_SHARE: f64 = 0.002;
    let mut weights: HashMap<ThreadId, f64> = HashMap::new();
    let totals = accounts
        .iter()
        .flat_map(|account| account.measured.attribution.tally.totals.values());
    for (chain, seconds) in totals.flat_map(|total| &total.seconds_by_chain) {
        for &id in chain {
            *weights.entry(id).or_default() += seconds;
        }
    }
    let weigh = |id: ThreadId| {
        let running = timeline.threads[id]
            .segments
            .iter()
            .filter(|segment| matches!(segment.activity, Activity::Running { .. }));
        (
            weights.get(&id).unwrap_or(&0.0)
                + seconds(running.map(|segment| segment.span.len()).sum()),
            id,
        )
    };
    let mut weighed: Vec<_> = ids.into_iter().map(weigh).collect();
    weighed.sort_by(|a, b| b.0.total_cmp(&a.0));
    let least = weighed
        .first()
        .map_or(0.0, |heaviest| heaviest.0 * LEAST_SHARE);
    weighed
        .into_iter()
        .take(most)
        .filter(|&(weight, _)| weight >= least)
        .map(|(_, id)| id)
        .collect()
}

fn state_of(timeline: &Timeline, segment: &Segment) -> State {
    match segment.activity {
        Activity::Queued(_) => State::Queued,
        _ if segment.in_driver.is_some() => State::InDriver,
        Activity::Running { .. } => State::Running,
        Activity::Blocked(block) if storage::tier(&block, &timeline.catalog).is_some() => {
            State::Storage
        }
        Activity::Blocked(block) => match (block.operation, block.target) {
            (_, Target::NetworkSocket | Target::Clients) => State::Network,
            (Operation::Sleep, _) | (_, Target::Timer) => State::Sleeping,
            _ => State::Waiting,
        },
    }
}

/// Each bin takes the state that is most behind its true total, so that shares stay true.
fn coarsen(
    exact: impl Iterator<Item = (Span, State)>,
    whole: Span,
    bins: usize,
) -> Vec<(Span, State)> {
    let width = whole.len() / bins.max(1) as Nanos + 1;
    let mut owed = [0; State::ALL.len()];
    let mut runs = Vec::new();
    let mut reached = Nanos::MIN;
    for (span, state) in exact.map(|(span, state)| (span.clip(whole), state)) {
        owed[state as usize] += span.len();
        reached = reached.max(span.end - owed.iter().sum::<Nanos>());
        while span.end - reached >= width {
            let most_owed = State::ALL
                .into_iter()
                .max_by_key(|&state| owed[state as usize])
                .unwrap_or(state);
            owed[most_owed as usize] -= width;
            runs.push((Span::new(reached, reached + width), most_owed));
            reached += width;
        }
    }
    runs
}
