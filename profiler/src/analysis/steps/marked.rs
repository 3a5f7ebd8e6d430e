//! From marks to steps, evaluations and the end of start-up.

use std::collections::{BTreeMap, BTreeSet};

use super::ends::{self, between};
use super::parts;
use super::schedule::{Evaluation, Schedule, Step, StepSource};
use super::trace::{Trace, starting_in};
use super::typical::median;
use crate::analysis::topology::Topology;
use crate::timeline::{Launch, Nanos, Span, ThreadId, Timeline};

/// Between two epochs there may be two fetches more than usual: one finds the end, and one reads ahead.
const FEWEST_EVALUATION_BATCHES: usize = 3;

/// From the best marks that any of these processes made.
pub fn schedule(
    topology: &Topology,
    processes: &BTreeSet<ThreadId>,
    launches: &[Launch],
) -> Schedule {
    let timeline = topology.timeline;
    let threads = timeline.marks.threads();
    let own = threads.filter(|&id| processes.contains(&timeline.threads[id].process));
    let has_arrived = timeline.arrival(processes).is_some();
    let mut found: Vec<_> = own
        .filter_map(|id| {
            let was_running = timeline.predates_recording(id) && !has_arrived;
            of_thread(timeline, Trace::of(topology, id), launches, was_running)
        })
        .collect();
    found.sort_by_key(|each| (each.source, std::cmp::Reverse(each.steps.len())));
    // A trainer that was restarted carries on. One that runs alongside is another job.
    let source = found.first().and_then(|best| best.source);
    let mut in_turn: BTreeMap<Nanos, Schedule> = BTreeMap::new();
    for each in found.into_iter().filter(|each| each.source == source) {
        let begins = each
            .steps
            .first()
            .map_or(each.last_progress, |first| first.span.start);
        let before = in_turn.range(..=each.last_progress.max(begins)).next_back();
        if before.is_none_or(|(&start, before)| before.last_progress.max(start) < begins) {
            in_turn.insert(begins, each);
        }
    }
    in_turn
        .into_values()
        .reduce(Schedule::followed_by)
        .unwrap_or_default()
}

fn of_thread(
    timeline: &Timeline,
    mut trace: Trace,
    launches: &[Launch],
    was_running: bool,
) -> Option<Schedule> {
    let (source, mut edges) = ends::find(timeline, &mut trace, launches)?;
    let usual = UsualStep::of(&trace, &edges);
    // The step in which whyidle attached was not seen from its start.
    let opens = usual
        .first_start(&trace, *edges.first()?)
        .filter(|_| !was_running);
    edges.splice(..0, opens);
    let mut schedule = Schedule {
        source: Some(source),
        thread: Some(trace.thread),
        opens,
        last_progress: trace.last_progress,
        ..Schedule::default()
    };
    for span in between(&edges).filter(|span| !span.is_empty()) {
        let is_watched = trace.was_watched(span);
        let passes = starting_in(&trace.backward, span).len();
        let is_one_step = passes > 0 && passes <= usual.passes && !span.meets(trace.backward_off);
        if !is_watched && !is_one_step {
            continue;
        }
        let evaluation = usual
            .evaluation(&trace, span, Tail::StepEnds)
            .filter(|_| is_watched && source != StepSource::Loader);
        let fetches =
            starting_in(&trace.fetches, span).len() - evaluation.map_or(0, |each| each.batches);
        schedule.steps.push(Step {
            span,
            evaluating: evaluation.map_or(0, |each| each.span.len()),
            batches: is_watched.then_some(match (fetches, passes) {
                _ if source == StepSource::Loader => 1,
                (0, count) | (count, 0) => count,
                _ => fetches.min(passes),
            }),
        });
        if is_watched {
            schedule.add_parts(&trace, span, evaluation);
        }
    }

    let unfinished = Span::new(*edges.last()?, timeline.extent.end);
    let process = &timeline.threads[timeline.threads[trace.thread].process];
    let has_finished = process.exited.is_some() && !process.failed;
    let tail = if has_finished {
        Tail::Finished
    } else {
        Tail::Open
    };
    let evaluation = usual
        .evaluation(&trace, unfinished, tail)
        .filter(|_| source != StepSource::Loader);
    // In a later excerpt it will have ended.
    if timeline.focus.end < Nanos::MAX && trace.was_watched(unfinished) {
        schedule.add_parts(&trace, unfinished, evaluation);
    } else {
        schedule.evaluations.extend(evaluation);
    }
    Some(schedule)
}

impl Schedule {
    fn add_parts(&mut self, trace: &Trace, span: Span, evaluation: Option<Evaluation>) {
        let holes = evaluation.map(|each| {
            if each.is_open {
                Span::new(each.span.start, span.end)
            } else {
                each.span
            }
        });
        for training in span.without(holes.as_slice()) {
            self.parts.extend(parts::divide(trace, training));
        }
        self.evaluations.extend(evaluation);
    }
}

/// What comes after the time that is searched for an evaluation.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Tail {
    StepEnds,
    Open,
    /// The job ended well, so none of its last fetches was for a step.
    Finished,
}

/// What this thread's steps are usually like.
struct UsualStep {
    passes: usize,
    /// Before the first backward pass.
    leading_fetches: usize,
    /// All the batches of a step are fetched before the first is used.
    fetches_ahead: bool,
    until_backward: Nanos,
    length: Option<Nanos>,
}

impl UsualStep {
    fn of(trace: &Trace, ends: &[Nanos]) -> Self {
        let steps = between(ends).filter(|&step| trace.was_watched(step));
        let passes = |step| starting_in(&trace.backward, step);
        let until_backward = |step: Span| Some(passes(step).first()?.start - step.start);
        // The lower quartile, since every other step may have an evaluation.
        let mut leading: Vec<_> = steps
            .clone()
            .map(|step| trace.leading_fetches(step).len())
            .collect();
        leading.sort_unstable();
        Self {
            passes: median(steps.clone().map(|step| passes(step).len())).unwrap_or(0),
            leading_fetches: leading.get(leading.len() / 4).copied().unwrap_or(1),
            fetches_ahead: leading
                .get(leading.len() / 2)
                .is_some_and(|&count| count > 1),
            until_backward: median(steps.clone().filter_map(until_backward)).unwrap_or(0),
            length: median(steps.map(Span::len)),
        }
    }

    /// Waiting for the very first batch is start-up: it holds the starting of the workers.
    fn first_start(&self, trace: &Trace, end: Nanos) -> Option<Nanos> {
        let before = Span::new(0, end);
        if let Some(range) = trace.named.first().filter(|range| !range.is_empty()) {
            return Some(range.start);
        }
        let leading = trace.leading_fetches(before);
        let own = leading.get(leading.len().saturating_sub(self.leading_fetches));
        let by_backward =
            || Some(starting_in(&trace.backward, before).first()?.start - self.until_backward);
        let start = own.map(|fetch| fetch.end).or_else(by_backward);
        start
            .or_else(|| Some(end - self.length?))
            .filter(|&start| start < end)
    }

    /// An evaluation is a run of fetches that no backward pass follows. It lasts until training resumes,
    /// so a checkpoint that comes with it is part of it.
    fn evaluation(&self, trace: &Trace, step: Span, tail: Tail) -> Option<Evaluation> {
        // Batches that are left over from accumulation may come before it.
        let passes = starting_in(&trace.backward, step);
        let gaps = (0..=passes.len()).map(|index| {
            let start = passes[..index].last().map_or(step.start, |pass| pass.end);
            let end = passes.get(index).map_or(step.end, |pass| pass.start);
            (
                starting_in(&trace.fetches, Span::new(start, end)),
                &passes[index..],
            )
        });
        let (fetches, later) = gaps.rev().max_by_key(|(fetches, _)| fetches.len())?;
        let resumes = later.first().map(|pass| pass.start);
        let next_fetch = starting_in(
            &trace.fetches,
            Span::new(resumes.unwrap_or(step.end), step.end),
        )
        .first();
        let for_training = match resumes {
            None if tail == Tail::Finished => 0,
            // An epoch's last step may have fewer batches than the others.
            Some(_) if self.fetches_ahead && tail == Tail::StepEnds => later
                .partition_point(|pass| next_fetch.is_none_or(|fetch| pass.start < fetch.start)),
            _ => self
                .leading_fetches
                .max(if self.fetches_ahead { self.passes } else { 0 }),
        };
        let surplus = fetches.len().saturating_sub(for_training);
        if surplus < FEWEST_EVALUATION_BATCHES {
            return None;
        }
        let is_open = resumes.is_none() && tail != Tail::StepEnds;
        let (own, training) = fetches.split_at(if is_open { fetches.len() } else { surplus });
        let forward = resumes.map(|backward| backward - self.until_backward);
        let last = own.last()?.end;
        let end = match training.first() {
            Some(fetch) => fetch.start,
            None if is_open => last,
            None => forward.unwrap_or(last).max(last),
        };
        Some(Evaluation {
            span: Span::new(own[0].start, end),
            batches: own.len(),
            is_open,
        })
    }
}
