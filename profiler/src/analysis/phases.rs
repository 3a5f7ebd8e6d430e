//! Divides a run where its verdict changes, as after a cold first epoch.
//!
//! The window is cut into bins, each with its mix of causes, and the most alike neighbours are
//! merged until those that are left really differ.

use std::collections::BTreeMap;

use super::Cause;
use super::ledger::Ledger;
use super::report::{Phase, Verdict};
use crate::timeline::{Nanos, SECOND, Span, seconds};

const MOST_BINS: Nanos = 200;
const SHORTEST_BIN: Nanos = SECOND / 4;
const MOST_PHASES: usize = 6;
/// Of the window, and in any case a second.
const SHORTEST_PHASE_DIVISOR: Nanos = 25;
/// Between two mixes, in shares of the time.
const LEAST_DIFFERENCE: f64 = 0.2;
/// Phases that leave more of the variation than this are really a recurring stall.
const MOST_LEFT_UNEXPLAINED: f64 = 0.4;

#[derive(Clone)]
struct Part {
    span: Span,
    idle: BTreeMap<Cause, f64>,
}

impl Part {
    fn seconds(&self) -> f64 {
        seconds(self.span.len())
    }

    fn verdict(&self) -> Verdict {
        Verdict::of(
            self.idle.iter().map(|(&cause, &idle)| (cause, idle)),
            self.seconds(),
        )
    }

    fn distance_squared(&self, other: &Self) -> f64 {
        let share = |part: &Self, cause| part.idle.get(cause).unwrap_or(&0.0) / part.seconds();
        let only_theirs = other
            .idle
            .keys()
            .filter(|cause| !self.idle.contains_key(cause));
        let causes = self.idle.keys().chain(only_theirs);
        causes
            .map(|cause| (share(self, cause) - share(other, cause)).powi(2))
            .sum()
    }

    /// The variation that merging the two would hide.
    fn merging_cost(&self, other: &Self) -> f64 {
        self.distance_squared(other) * self.seconds() * other.seconds()
            / (self.seconds() + other.seconds())
    }
}

/// Empty when the run is all of a piece.
pub fn find(window: Span, usual_step: Nanos, ledger: &Ledger) -> Vec<Phase> {
    let part = |span| Part {
        span,
        idle: ledger.seconds_by_cause(span),
    };
    let bins = (window.len() / SHORTEST_BIN.max(4 * usual_step)).min(MOST_BINS);
    let edge = |index| window.start + window.len() / bins * index;
    let mut parts: Vec<_> = (0..bins)
        .map(|index| part(Span::new(edge(index), edge(index + 1))))
        .collect();
    let whole = part(window);
    let variation: f64 = parts
        .iter()
        .map(|bin| bin.distance_squared(&whole) * bin.seconds())
        .sum();

    let shortest = SECOND.max(window.len() / SHORTEST_PHASE_DIVISOR);
    let mut hidden = 0.0;
    loop {
        let differ = |a: &Part, b: &Part| {
            a.span.len().min(b.span.len()) >= shortest
                && a.verdict() != b.verdict()
                && a.distance_squared(b) >= LEAST_DIFFERENCE.powi(2)
        };
        let pairs = parts.windows(2).enumerate();
        let mergeable =
            pairs.filter(|(_, pair)| parts.len() > MOST_PHASES || !differ(&pair[0], &pair[1]));
        let costs = mergeable.map(|(index, pair)| (index, pair[0].merging_cost(&pair[1])));
        let Some((index, cost)) = costs.min_by(|a, b| a.1.total_cmp(&b.1)) else {
            break;
        };
        hidden += cost;
        let later = parts.remove(index + 1);
        parts[index] = part(Span::new(parts[index].span.start, later.span.end));
    }
    if parts.len() < 2 || hidden > MOST_LEFT_UNEXPLAINED * variation {
        return Vec::new();
    }
    let phase = |part: &Part| Phase {
        start_s: seconds(part.span.start - window.start),
        duration_s: part.seconds(),
        idle_s: part.idle.values().fold(0.0, |sum, idle| sum + idle),
        verdict: part.verdict(),
    };
    parts.iter().map(phase).collect()
}
