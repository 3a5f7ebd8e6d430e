//! Each thread's state over time.

use std::collections::{BTreeMap, HashMap};

use super::clock::since_start;
use super::shapes::{Lane, State, WakeUp};
use crate::analysis::aggregate::Totals;
use crate::recording::{Operation, Target};
use crate::timeline::{Activity, Nanos, Segment, Span, ThreadId, Timeline, seconds, storage};

const LANES_ON_A_PAGE: usize = 160;
const RUNS_ON_A_PAGE: usize = 300_000;

type Runs = Vec<(Span, State)>;

/// The threads' states so far, before any lanes are chosen.
#[derive(Default)]
pub struct ThreadStates {
    runs: BTreeMap<ThreadId, Runs>,
}

impl ThreadStates {
    pub fn of(timeline: &Timeline) -> Self {
        let all = timeline
            .threads
            .ids()
            .map(|id| (id, runs_of(timeline, id, timeline.focus)));
        Self {
            runs: all.filter(|(_, runs)| !runs.is_empty()).collect(),
        }
    }

    pub fn merge(&mut self, later: Self) {
        let all = || self.runs.values().flatten();
        if self.runs.values().map(Vec::len).sum::<usize>() > 2 * RUNS_ON_A_PAGE {
            let covered: f64 = all().map(|(span, _)| span.len() as f64).sum();
            let width = (covered / RUNS_ON_A_PAGE as f64) as Nanos + 1;
            for runs in self.runs.values_mut() {
                *runs = coarsen(runs, width);
            }
        }
        for (id, runs) in later.runs {
            self.runs.entry(id).or_default().extend(runs);
        }
    }
}

fn runs_of(timeline: &Timeline, id: ThreadId, span: Span) -> Runs {
    let segments = timeline.threads[id].segments_in(span).iter();
    joined(segments.map(|segment| (segment.span.clip(span), state_of(timeline, segment))))
}

fn joined(runs: impl Iterator<Item = (Span, State)>) -> Runs {
    let mut joined = Runs::new();
    for (span, state) in runs {
        match joined.last_mut() {
            Some(last) if (last.0.end, last.1) == (span.start, state) => last.0.end = span.end,
            _ => joined.push((span, state)),
        }
    }
    joined
}

/// With about `most` runs at most, within `span`.
fn lane(timeline: &Timeline, id: ThreadId, mut runs: Runs, span: Span, most: usize) -> Lane {
    let threads = &timeline.threads;
    let (thread, process) = (&threads[id], &threads[threads[id].process]);
    if runs.len() > most {
        let clipped = runs
            .into_iter()
            .map(|(each, state)| (each.clip(span), state));
        runs = coarsen(&clipped.collect(), span.len() / most.max(1) as Nanos + 1);
    }
    Lane {
        pid: process.tid,
        tid: thread.tid,
        name: thread.name.clone(),
        process_name: process.name.clone(),
        runs: runs
            .into_iter()
            .map(|(span, state)| (since_start(timeline, span), state))
            .collect(),
    }
}

pub fn during(timeline: &Timeline, id: ThreadId, span: Span, most: usize) -> Lane {
    lane(timeline, id, runs_of(timeline, id, span), span, most)
}

/// Also gives the number of threads that were left out.
pub fn for_page(
    timeline: &Timeline,
    totals: &Totals,
    mut states: ThreadStates,
    recordings: usize,
) -> (Vec<Lane>, usize) {
    let mut ids = most_telling(totals, &states, (LANES_ON_A_PAGE / recordings).max(1));
    let (left_out, most) = (
        states.runs.len() - ids.len(),
        RUNS_ON_A_PAGE / recordings / ids.len().max(1),
    );
    ids.sort_by_key(|&id| (timeline.threads[id].process, id));
    let draw = |id| {
        lane(
            timeline,
            id,
            states.runs.remove(&id).unwrap_or_default(),
            timeline.extent,
            most,
        )
    };
    (ids.into_iter().map(draw).collect(), left_out)
}

/// Every turn and wake-up of one excerpt.
pub fn exact(timeline: &Timeline) -> (Vec<Lane>, Vec<WakeUp>) {
    let runs = ThreadStates::of(timeline).runs;
    let lane_of: HashMap<_, _> = runs.keys().copied().zip(0..).collect();
    let mut wakes = Vec::new();
    for (&id, from) in runs.keys().zip(0..) {
        let own = timeline.threads[id]
            .wakes
            .iter()
            .filter(|wake| timeline.focus.contains(wake.time));
        wakes.extend(own.filter_map(|wake| {
            Some(WakeUp {
                time: wake.time - timeline.extent.start,
                from,
                to: *lane_of.get(&wake.thread)?,
            })
        }));
    }
    let draw = |(id, runs)| lane(timeline, id, runs, timeline.extent, usize::MAX);
    (runs.into_iter().map(draw).collect(), wakes)
}

/// Those on the costliest chains, and then the busiest. A thread that did next to nothing is left out.
fn most_telling(totals: &Totals, states: &ThreadStates, most: usize) -> Vec<ThreadId> {
    const LEAST_SHARE: f64 = 0.002;
    let mut weights: HashMap<ThreadId, f64> = HashMap::new();
    let items = totals
        .devices
        .values()
        .flat_map(|device| device.causes.items.values());
    for (chain, seconds) in items.flat_map(|item| &item.seconds_by_chain) {
        for &id in chain {
            *weights.entry(id).or_default() += seconds;
        }
    }
    let weigh = |(&id, runs): (&ThreadId, &Runs)| {
        let running = runs
            .iter()
            .filter(|(_, state)| matches!(state, State::Running | State::InDriver));
        (
            weights.get(&id).unwrap_or(&0.0)
                + running.map(|(span, _)| seconds(span.len())).sum::<f64>(),
            id,
        )
    };
    let mut weighed: Vec<_> = states.runs.iter().map(weigh).collect();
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
fn coarsen(exact: &Runs, width: Nanos) -> Runs {
    let mut owed = [0; State::ALL.len()];
    let mut runs = Vec::new();
    let mut reached = Nanos::MIN;
    for &(span, state) in exact {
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
    joined(runs.into_iter())
}
