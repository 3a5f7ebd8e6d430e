//! When each step, part and evaluation was. Only a picture needs this.

use std::collections::BTreeMap;

use super::intervals::Intervals;
use super::sums::add_up;
use crate::analysis::classify::Cause;
use crate::analysis::steps::{Part, Schedule};
use crate::timeline::Span;

/// Beyond it, only slow steps keep their parts.
const MOST_PARTS: usize = 100_000;

#[derive(Clone, Copy)]
pub struct StepSpan {
    pub span: Span,
    /// The one with the most idle time in it.
    pub cause: Option<Cause>,
}

/// Each list is in order.
#[derive(Default)]
pub struct StepSpans {
    pub steps: Vec<StepSpan>,
    pub parts: Vec<(Span, Part)>,
    pub evaluations: Vec<Span>,
}

impl StepSpans {
    pub fn of(schedule: &Schedule, intervals: &Intervals, focus: Span, window: Span) -> Self {
        let all_evaluations: Vec<_> = schedule.evaluations.iter().map(|each| each.span).collect();
        let step = |span: Span| {
            let mut by_cause = BTreeMap::new();
            for training in span.without(&all_evaluations) {
                add_up(&mut by_cause, intervals.seconds_by_cause(training));
            }
            let largest = by_cause.into_iter().max_by(|a, b| a.1.total_cmp(&b.1));
            StepSpan {
                span,
                cause: largest.map(|(cause, _)| cause),
            }
        };
        let parts = schedule
            .parts
            .iter()
            .map(|&(span, part)| (span.clip(focus), part));
        let evaluations = all_evaluations.iter().map(|span| span.clip(window));
        Self {
            steps: schedule.spans().into_iter().map(step).collect(),
            parts: parts.filter(|(span, _)| !span.is_empty()).collect(),
            evaluations: evaluations.filter(|span| !span.is_empty()).collect(),
        }
    }

    pub fn merge(&mut self, later: Self) {
        self.steps.extend(later.steps);
        self.parts.extend(later.parts);
        self.evaluations = Span::union(self.evaluations.drain(..).chain(later.evaluations));
        if self.parts.len() > 2 * MOST_PARTS {
            self.parts = self.parts_of_slowest(MOST_PARTS);
        }
    }

    pub fn parts_in(&self, span: Span) -> &[(Span, Part)] {
        &self.parts[span.overlapping(&self.parts, |part| part.0)]
    }

    /// Of as many whole steps as have no more than `most` together.
    pub fn parts_of_slowest(&self, most: usize) -> Vec<(Span, Part)> {
        if self.parts.len() <= most {
            return self.parts.clone();
        }
        let mut steps = self.steps.clone();
        steps.sort_by_key(|step| -step.span.len());
        let mut kept = Vec::new();
        for parts in steps.iter().map(|step| self.parts_in(step.span)) {
            if kept.len() + parts.len() > most {
                break;
            }
            kept.extend(parts);
        }
        kept.sort_unstable();
        kept
    }
}
