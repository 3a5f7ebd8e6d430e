//! Idle time by cause, in order of time.

use std::collections::BTreeMap;

use crate::analysis::classify::{Attribution, Cause};
use crate::timeline::{Nanos, Span};

/// One cause's part in one gap, or in a stretch that holds several.
pub struct Interval {
    pub gap: Span,
    pub cause: Cause,
    pub is_loaders: bool,
    /// It is one long gap, and the wait behind it was seen.
    pub is_stall: bool,
    pub seconds: f64,
    /// Its largest piece.
    pub largest: Option<Box<Attribution>>,
}

impl Interval {
    /// Taking it as spread evenly over the gap.
    pub fn seconds_within(&self, span: Span) -> f64 {
        self.seconds * self.gap.clip(span).len() as f64 / self.gap.len() as f64
    }

    /// Whether `next` starts in the same bin. A long gap keeps one to itself.
    pub fn shares_bin_with(&self, next: &Self, bin: Nanos) -> bool {
        self.gap == next.gap || self.gap.start / bin == next.gap.start / bin && next.gap.len() < bin
    }
}

/// Gaps are equal or disjoint.
#[derive(Default)]
pub struct Intervals(pub Vec<Interval>);

impl Intervals {
    pub fn within(&self, span: Span) -> &[Interval] {
        &self.0[span.overlapping(&self.0, |interval| interval.gap)]
    }

    pub fn idle_s(&self, span: Span) -> f64 {
        self.within(span)
            .iter()
            .fold(0.0, |sum, interval| sum + interval.seconds_within(span))
    }

    pub fn seconds_by_cause(&self, span: Span) -> BTreeMap<Cause, f64> {
        let mut by_cause = BTreeMap::new();
        for interval in self.within(span) {
            *by_cause.entry(interval.cause).or_default() += interval.seconds_within(span);
        }
        by_cause
    }

    /// Gives up detail once there is much of it. Each cause's total stays.
    pub fn coarsen(&mut self, window: Span) {
        const MOST_INTERVALS: usize = 20_000;
        const MOST_BINS: Nanos = 4000;
        if self.0.len() <= MOST_INTERVALS {
            return;
        }
        // Powers of two nest, so that coarsening again moves nothing.
        let bin = ((window.len() / MOST_BINS) as u64).next_power_of_two() as Nanos;
        for intervals in std::mem::take(&mut self.0).chunk_by_mut(|a, b| a.shares_bin_with(b, bin))
        {
            let gap = Span::new(
                intervals[0].gap.start,
                intervals[intervals.len() - 1].gap.end,
            );
            let is_stall = intervals[0].is_stall && intervals[0].gap == gap;
            intervals.sort_by(|a, b| a.cause.cmp(&b.cause).then(b.seconds.total_cmp(&a.seconds)));
            let all: f64 = intervals.iter().map(|interval| interval.seconds).sum();
            for alike in intervals.chunk_by_mut(|a, b| a.cause == b.cause) {
                let seconds = alike.iter().map(|interval| interval.seconds).sum();
                let largest = alike
                    .iter_mut()
                    .find_map(|interval| interval.largest.take());
                self.0.push(Interval {
                    gap,
                    is_stall,
                    seconds,
                    largest: largest.filter(|_| seconds >= all / 4.0),
                    ..alike[0]
                });
            }
        }
    }
}
