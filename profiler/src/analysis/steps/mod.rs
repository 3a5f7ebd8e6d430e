//! Where a job's steps are, their parts, and the stages of its run. See `docs/method.md`.

mod ends;
pub mod launches;
mod marked;
mod parts;
mod totals;
mod trace;

use std::collections::{BTreeMap, BTreeSet};

use super::report::{Part, StepSource};
use crate::timeline::{Launch, Nanos, Span, ThreadId, Timeline};
pub use totals::Totals;
use trace::Trace;

#[derive(Clone, Copy)]
pub struct Step {
    /// From the end of the step before.
    pub span: Span,
    /// The time within it that was an evaluation.
    pub evaluating: Nanos,
    /// Absent where its marks were not all watched, and so nor were its parts.
    pub batches: Option<usize>,
}

#[derive(Clone, Copy)]
pub struct Evaluation {
    pub span: Span,
    pub batches: usize,
    /// No training has followed it yet, so it lasts for as long as the device has work.
    pub is_open: bool,
}

/// Each list is in order, and its spans are disjoint.
#[derive(Default)]
pub struct Schedule {
    /// Absent without steps.
    pub source: Option<StepSource>,
    /// The thread whose marks these are.
    pub thread: Option<ThreadId>,
    /// The start of the job's first step, if that was seen.
    pub opens: Option<Nanos>,
    pub steps: Vec<Step>,
    pub parts: Vec<(Span, Part)>,
    pub evaluations: Vec<Evaluation>,
    /// When the thread last finished anything that is marked.
    pub last_progress: Nanos,
}

impl Schedule {
    /// From the best marks that any of these processes made.
    pub fn of_marks(
        timeline: &Timeline,
        processes: &BTreeSet<ThreadId>,
        launches: &[Launch],
    ) -> Self {
        let threads = timeline.marks.threads();
        let own = threads.filter(|&id| processes.contains(&timeline.threads[id].process));
        let mut found: Vec<_> = own
            .filter_map(|id| marked::schedule(timeline, Trace::of(timeline, id), launches))
            .collect();
        found.sort_by_key(|each| (each.source, std::cmp::Reverse(each.steps.len())));
        // A trainer that was restarted carries on. One that runs alongside is another job.
        let source = found.first().and_then(|best| best.source);
        let mut in_turn: BTreeMap<Nanos, Self> = BTreeMap::new();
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
            .reduce(Self::followed_by)
            .unwrap_or_default()
    }

    /// Of steps with no marks.
    pub fn of_spans(source: StepSource, spans: Vec<Span>) -> Self {
        let step = |span| Step {
            span,
            evaluating: 0,
            batches: None,
        };
        Self {
            source: (!spans.is_empty()).then_some(source),
            steps: spans.into_iter().map(step).collect(),
            ..Self::default()
        }
    }

    fn followed_by(mut self, later: Self) -> Self {
        if let Some(last) = self.evaluations.last_mut() {
            last.is_open = false;
        }
        self.steps.extend(later.steps);
        self.parts.extend(later.parts);
        self.evaluations.extend(later.evaluations);
        (self.thread, self.last_progress) = (later.thread, later.last_progress);
        self
    }

    /// Keeps the steps that end in the focus and were recorded whole, and the parts of those that count anywhere.
    pub fn confine(&mut self, timeline: &Timeline, window: Span) {
        if let Some(last) = self.evaluations.last_mut().filter(|last| last.is_open) {
            last.span = Span::new(last.span.start, window.end);
        }
        let is_unsound = |span: &Span| span.meets(&timeline.missing) || span.meets(&timeline.lossy);
        let spans = self.steps.iter().map(|step| step.span);
        let unsound: Vec<_> = spans.filter(is_unsound).collect();
        self.parts.retain(|(span, _)| !span.meets(&unsound));
        self.steps
            .retain(|step| timeline.focus.contains(step.span.end) && !is_unsound(&step.span));
    }

    pub fn spans(&self) -> Vec<Span> {
        self.steps.iter().map(|step| step.span).collect()
    }

    /// Tiles `span` with the parts of steps, and the time that is in none.
    pub fn divide(&self, span: Span) -> Vec<(Span, Option<Part>)> {
        let inside = &self.parts[span.overlapping(&self.parts, |each| each.0)];
        let mut tiles = Vec::new();
        let mut reached = span.start;
        for &(stretch, part) in inside {
            tiles.push((Span::new(reached, stretch.start), None));
            tiles.push((stretch.clip(span), Some(part)));
            reached = stretch.end;
        }
        tiles.push((Span::new(reached, span.end), None));
        tiles.retain(|(tile, _)| !tile.is_empty());
        tiles
    }
}

/// The commonest value, if at least seven in ten have it.
fn usual(values: impl Iterator<Item = usize>) -> Option<usize> {
    let values: Vec<_> = values.collect();
    let middle = median(values.iter().copied())?;
    let alike = values.iter().filter(|&&value| value == middle).count();
    (alike * 10 >= values.len() * 7).then_some(middle)
}

/// The lower, where two are in the middle.
fn median<T: Ord + Copy>(values: impl Iterator<Item = T>) -> Option<T> {
    let mut values: Vec<_> = values.collect();
    let middle = values.len().checked_sub(1)? / 2;
    Some(*values.select_nth_unstable(middle).1)
}
