//! Keeps one device's classified idle time: by cause, in order of time, and the longest gaps whole.

use std::collections::BTreeMap;

use super::causes::CauseTotals;
use super::intervals::{Interval, Intervals};
use super::stalls::MOST_STALLS;
use crate::analysis::classify::{Attribution, Cause, Classified};
use crate::analysis::topology::Topology;
use crate::timeline::{MILLISECOND, Nanos, SECOND, Span, Timeline};

/// A shorter gap is routine, not an event.
const STALL: Nanos = 5 * MILLISECOND;

#[derive(Default)]
pub struct IdleTime {
    pub causes: CauseTotals,
    pub intervals: Intervals,
    /// Longest first.
    pub stalls: Vec<Classified>,
}

impl IdleTime {
    pub fn add(
        &mut self,
        Topology {
            timeline, roles, ..
        }: &Topology,
        classified: Classified,
    ) {
        let gap = classified.span;
        let is_stall = classified.is_one_gap && gap.len() >= STALL;
        let mut parts: BTreeMap<(Cause, bool), (f64, &Attribution)> = BTreeMap::new();
        for each in &classified.attributions {
            self.causes.add(timeline, each);
            let (seconds, largest) = parts
                .entry((each.cause, each.is_loaders(roles)))
                .or_insert((0.0, each));
            *seconds += each.piece.idle_nanos() / SECOND as f64;
            if each.piece.idle_nanos() > largest.piece.idle_nanos() {
                *largest = each;
            }
        }
        let all: f64 = parts.values().map(|&(seconds, _)| seconds).sum();
        for ((cause, is_loaders), (seconds, largest)) in parts {
            if is_stall && seconds >= all / 4.0 {
                *self.causes.stalls.entry(cause).or_default() += 1;
            }
            // Most are too small ever to be drawn.
            let is_notable = seconds >= all / 8.0 && gap.len() >= MILLISECOND;
            let largest = is_notable.then(|| Box::new(largest.clone()));
            self.intervals.0.push(Interval {
                gap,
                cause,
                is_loaders,
                is_stall,
                seconds,
                largest,
            });
        }
        if is_stall {
            let rank = self
                .stalls
                .partition_point(|longer| longer.span.len() >= gap.len());
            self.stalls.insert(rank, classified);
            self.stalls.truncate(MOST_STALLS);
        }
    }

    pub fn close(&mut self, timeline: &Timeline, span: Span) {
        self.intervals.0.sort_by_key(|interval| interval.gap);
        self.causes.close(timeline, span);
    }
}
