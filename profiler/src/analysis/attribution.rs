//! Puts the walk, the samples and the rules together, and keeps the books on each gap.

use std::collections::BTreeMap;

use super::account::Scene;
use super::blame::{Blame, Judge};
use super::code::Annotator;
use super::idle::{Gap, Idle};
use super::ledger::{Entry, Ledger};
use super::roles::{Role, Roles};
use super::steps::Schedule;
use super::tally::Tally;
use super::walk::{Piece, Walker};
use super::{Cause, inference};
use crate::timeline::{MILLISECOND, Nanos, SECOND, Span, ThreadId, Timeline};

pub const LONGEST_STALLS: usize = 5;
/// A shorter gap is part of the job's grain, not an event.
const STALL: Nanos = 5 * MILLISECOND;

pub type Clue = (Blame, Piece);
pub type Blamed = Vec<Clue>;

pub struct Explainer<'a> {
    walker: Walker<'a>,
    annotator: Annotator<'a>,
    judge: Judge<'a>,
}

impl<'a> Explainer<'a> {
    pub fn new(timeline: &'a Timeline<'a>, roles: &'a Roles) -> Self {
        Self {
            walker: Walker::new(timeline, roles),
            annotator: Annotator::new(timeline, roles),
            judge: Judge { timeline, roles },
        }
    }

    /// Gaps must come in order.
    pub fn explain(&mut self, gap: &Gap) -> Blamed {
        let pieces = self.walker.explain(gap);
        let mut blamed = Blamed::with_capacity(3 * pieces.len());
        for piece in pieces {
            self.annotator.split(&piece, |piece| {
                blamed.push((self.judge.blame(&piece, gap), piece));
            });
        }
        blamed
    }

    /// As [`Self::explain`], for a gap with too many clues to keep.
    pub fn for_each_clue(&mut self, gap: &Gap, mut found: impl FnMut(Clue)) {
        for piece in self.walker.explain(gap) {
            self.annotator.split(&piece, |piece| {
                found((self.judge.blame(&piece, gap), piece));
            });
        }
    }
}

/// Whether a piece is a loader's work that can overlap with the trainer's.
pub fn is_loaders(roles: &Roles, cause: Cause, piece: &Piece) -> bool {
    cause != Cause::PipelineRestart
        && !piece.chain.holds_trainers_gil
        && piece
            .chain
            .threads()
            .any(|thread| roles.of(thread) == Role::Producer)
}

pub struct Attribution {
    pub tally: Tally,
    pub ledger: Ledger,
    /// Longest first.
    pub stalls: Vec<(Span, Blamed)>,
}

impl Attribution {
    /// Of the idle time within `span`.
    pub fn new(
        scene: Scene,
        idle: &Idle,
        schedule: &Schedule,
        trainer: ThreadId,
        span: Span,
    ) -> Self {
        let Scene { timeline, roles } = scene;
        let mut attribution = Self {
            tally: Tally::default(),
            ledger: Ledger::default(),
            stalls: Vec::new(),
        };
        let mut explainer = Explainer::new(timeline, roles);
        for gap in &idle.gaps[span.overlapping(&idle.gaps, |gap| gap.span)] {
            let gap = Gap {
                span: gap.span.clip(span),
                ..*gap
            };
            if !gap.span.is_empty() {
                attribution.add(timeline, roles, gap.span, explainer.explain(&gap), true);
            }
        }
        inference::explain_unprobed(
            scene,
            idle,
            schedule,
            trainer,
            span,
            |gap, blamed, is_one_gap| {
                attribution.add(timeline, roles, gap, blamed, is_one_gap);
            },
        );
        attribution.ledger.0.sort_by_key(|entry| entry.gap);
        attribution.tally.close(timeline, span);
        attribution
    }

    fn add(
        &mut self,
        timeline: &Timeline,
        roles: &Roles,
        gap: Span,
        blamed: Blamed,
        is_one_gap: bool,
    ) {
        let is_stall = is_one_gap && gap.len() >= STALL;
        let mut parts: BTreeMap<(Cause, bool), (f64, Option<&Clue>)> = BTreeMap::new();
        for each @ (blame, piece) in &blamed {
            self.tally.add(timeline, *blame, piece);
            let (part, largest) = parts
                .entry((blame.0, is_loaders(roles, blame.0, piece)))
                .or_default();
            *part += piece.idle_nanos() / SECOND as f64;
            if largest.is_none_or(|(_, largest)| piece.idle_nanos() > largest.idle_nanos()) {
                *largest = Some(each);
            }
        }
        let all: f64 = parts.values().map(|&(part, _)| part).sum();
        for ((cause, is_loaders), (part, largest)) in parts {
            if is_stall && part >= all / 4.0 {
                *self.tally.stalls.entry(cause).or_default() += 1;
            }
            self.ledger.0.push(Entry {
                gap,
                cause,
                is_loaders,
                seconds: part,
                // Most entries are too small ever to be looked at.
                clue: largest
                    .filter(|_| part >= all / 8.0 && gap.len() >= MILLISECOND)
                    .cloned()
                    .map(Box::new),
            });
        }
        if is_stall {
            let rank = self
                .stalls
                .partition_point(|(longer, _)| longer.len() >= gap.len());
            self.stalls.insert(rank, (gap, blamed));
            self.stalls.truncate(LONGEST_STALLS);
        }
    }
}
