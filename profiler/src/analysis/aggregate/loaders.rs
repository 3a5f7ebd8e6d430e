//! Tells a device's loaders apart: the one that training waits for, and the one that evaluation waits for.

use std::collections::BTreeMap;

use super::causes::CauseTotals;
use crate::analysis::idle::Measured;
use crate::analysis::steps::Stage;
use crate::analysis::topology::{Fetching, Role, Topology};
use crate::timeline::{Activity, Nanos, Span, ThreadId, Timeline};

pub struct Loader {
    pub stage: Stage,
    /// The stage's part of the window.
    pub spans: Vec<Span>,
    /// Of every epoch.
    pub workers: Vec<ThreadId>,
    /// How many are alive at a time.
    pub count: usize,
    /// Those that are marked.
    pub fetches: Vec<(Span, Fetching)>,
}

pub fn find(
    measured: &Measured,
    workers: &[ThreadId],
    causes: &CauseTotals,
    window: Span,
) -> Vec<Loader> {
    let topology = measured.placed.topology;
    let steps = measured.schedule.spans();
    // Its workers start before its first fetch.
    let from_last_step = |span: Span| {
        let before = steps[..steps.partition_point(|step| step.end <= span.start)].last();
        Span::new(before.map_or(span.start, |step| step.end), span.end).clip(window)
    };
    let evaluations = measured
        .schedule
        .evaluations
        .iter()
        .map(|each| from_last_step(each.span));
    let evaluations = Span::union(evaluations.filter(|span| !span.is_empty()));
    let training = window.without(&evaluations);
    let (evaluating, others): (Vec<_>, Vec<_>) = workers.iter().partition(|&&id| {
        running(topology.timeline, id, &evaluations) > running(topology.timeline, id, &training)
    });
    let fetcher = measured.fetcher();
    let stages = [
        (Stage::Train, training, others),
        (Stage::Eval, evaluations, evaluating),
    ];
    let loader = |(stage, spans, workers): (Stage, Vec<Span>, Vec<ThreadId>)| {
        let tiles = spans
            .iter()
            .flat_map(|&span| topology.roles.fetching(fetcher, span));
        let fetches: Vec<_> = tiles
            .filter(|tile| matches!(tile.1, Fetching::OnItsOwn | Fetching::FromWorkers))
            .collect();
        let time = |how| {
            fetches
                .iter()
                .filter(|tile| tile.1 == how)
                .map(|tile| tile.0.len())
                .sum::<Nanos>()
        };
        let (workers, count) = if fetches.is_empty() {
            let count = alive(topology.timeline, &workers, &spans);
            (workers, count)
        } else if time(Fetching::OnItsOwn) > time(Fetching::FromWorkers) {
            // Whatever threads its data set has, the loader itself has no workers.
            (Vec::new(), 0)
        } else {
            most_waited_for(topology, workers, causes)
        };
        (!spans.is_empty()).then_some(Loader {
            stage,
            spans,
            workers,
            count,
            fetches,
        })
    };
    stages.into_iter().filter_map(loader).collect()
}

pub fn running(timeline: &Timeline, id: ThreadId, spans: &[Span]) -> Nanos {
    let within = |&span: &Span| {
        let segments = timeline.threads[id].segments_in(span).iter();
        let running =
            segments.filter(|segment| matches!(segment.activity, Activity::Running { .. }));
        running
            .map(|segment| segment.span.clip(span).len())
            .sum::<Nanos>()
    };
    spans.iter().map(within).sum()
}

fn alive(timeline: &Timeline, workers: &[ThreadId], spans: &[Span]) -> usize {
    let lives = workers.iter().flat_map(|&id| {
        let life = timeline.threads[id].life();
        spans.iter().map(move |&span| life.clip(span).len() as f64)
    });
    let mean = lives.sum::<f64>() / Span::total(spans).max(1) as f64;
    ((mean - 0.2).ceil() as usize).max(workers.len().min(1))
}

/// A `DataLoader` starts all its workers, and then the threads that feed them. Two such groups that live
/// side by side are two loaders, and two in a row are two epochs.
fn most_waited_for(
    topology: &Topology,
    mut workers: Vec<ThreadId>,
    causes: &CauseTotals,
) -> (Vec<ThreadId>, usize) {
    let (threads, roles) = (&topology.timeline.threads, &topology.roles);
    workers.retain(|&id| threads[id].process == id && !threads[id].is_outsider);
    workers.sort_by_key(|&id| threads[id].born);
    let parent = workers.iter().find_map(|&id| {
        threads
            .lineage(id)
            .find(|&above| roles.of(above) == Role::Trainer)
    });
    let feeders = threads.ids().filter(|&id| {
        let thread = &threads[id];
        thread.process != id && !thread.was_found && Some(thread.process) == parent
    });
    let mut births: Vec<_> = feeders.map(|id| threads[id].born).collect();
    births.sort_unstable();
    let earlier = |id: &ThreadId| births.partition_point(|&born| born < threads[*id].born);
    let mut waited: BTreeMap<ThreadId, f64> = BTreeMap::new();
    for (chain, seconds) in causes
        .items
        .values()
        .flat_map(|item| &item.seconds_by_chain)
    {
        for &id in chain {
            *waited.entry(threads[id].process).or_default() += seconds;
        }
    }
    let weight = |group: &[ThreadId]| group.iter().filter_map(|id| waited.get(id)).sum::<f64>();
    let mut groups: Vec<_> = workers.chunk_by(|a, b| earlier(a) == earlier(b)).collect();
    groups.sort_by(|a, b| weight(b).total_cmp(&weight(a)));
    let life = |group: &[ThreadId]| threads[group[0]].life().clip(topology.timeline.extent);
    let mut kept: Vec<&[ThreadId]> = Vec::new();
    for group in groups {
        let is_beside = |other: &&[ThreadId]| {
            life(other).clip(life(group)).len() * 2 > life(other).len().min(life(group).len())
        };
        if !kept.iter().any(is_beside) {
            kept.push(group);
        }
    }
    // A worker that was given no batch in one epoch is missing from that epoch's group.
    let count = kept.iter().map(|group| group.len()).max().unwrap_or(0);
    (kept.concat(), count)
}
