//! Puts the walk, the samples and the rules together, and keeps the books on each gap.

use std::collections::BTreeMap;

use super::Cause;
use super::blame::{self, Blame, Judge};
use super::code::Annotator;
use super::idle::Gap;
use super::roles::{Role, Roles};
use super::tally::Tally;
use super::walk::{Piece, Walker};
use crate::timeline::{MILLISECOND, Nanos, SECOND, Span, ThreadId, Timeline, Window, seconds};

const LONGEST_STALLS: usize = 5;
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
            annotator: Annotator::new(timeline),
            judge: Judge { timeline, roles },
        }
    }

    /// Gaps must come in order.
    pub fn explain(&mut self, gap: &Gap) -> Blamed {
        let mut pieces = Vec::new();
        for piece in self.walker.explain(gap) {
            self.annotator.split(piece, &mut pieces);
        }
        pieces
            .into_iter()
            .map(|piece| (self.judge.blame(&piece, gap), piece))
            .collect()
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

/// One cause's part in one gap.
pub struct Entry {
    pub gap: Span,
    pub cause: Cause,
    pub is_loaders: bool,
    pub seconds: f64,
    /// Its largest piece.
    pub clue: Option<Box<Clue>>,
}

impl Entry {
    /// Taking it as spread evenly over the gap.
    pub fn seconds_within(&self, span: Span) -> f64 {
        self.seconds * self.gap.clip(span).len() as f64 / self.gap.len() as f64
    }
}

#[derive(Default)]
pub struct Attribution {
    pub tally: Tally,
    /// In order of time.
    ledger: Vec<Entry>,
    /// Longest first.
    pub stalls: Vec<(Span, Blamed)>,
}

impl Attribution {
    pub fn new(timeline: &Timeline, roles: &Roles, gaps: &[Gap]) -> Self {
        let mut attribution = Self::default();
        let mut explainer = Explainer::new(timeline, roles);
        for gap in gaps {
            let sound = gap.span.without(&timeline.lossy);
            let blamed = sound
                .iter()
                .flat_map(|&span| explainer.explain(&Gap { span, ..*gap }));
            let lost = seconds(gap.span.len() - Span::total(&sound));
            attribution.add(timeline, roles, gap.span, blamed.collect(), lost);
        }
        attribution
    }

    /// Without launches: NVML says how much of each window was idle, and the trainer's state says why.
    ///
    /// A running trainer may only be spinning until the GPU is done. So its waits and its known tasks
    /// are charged first, and plain running takes what is left.
    pub fn of_windows(
        timeline: &Timeline,
        roles: &Roles,
        trainer: ThreadId,
        windows: &[Window],
    ) -> Self {
        let mut attribution = Self::default();
        let mut explainer = Explainer::new(timeline, roles);
        for window in windows {
            let mut left = (1.0 - window.busy) * window.span.len() as f64;
            let blamed = explainer.explain(&Gap {
                span: window.span,
                thread: trainer,
                within_burst: false,
            });
            let rank = |&((cause, _), _): &(Blame, Piece)| match cause {
                Cause::TrainerCompute => 1,
                Cause::Unknown => 2,
                _ => 0,
            };
            let mut charged = Blamed::new();
            for turn in 0..3 {
                let pieces = || blamed.iter().filter(|each| rank(each) == turn);
                let time: f64 = pieces().map(|(_, piece)| piece.idle_nanos()).sum();
                let share = (left / time.max(1.0)).clamp(0.0, 1.0);
                left -= share * time;
                charged.extend(pieces().filter(|_| share > 0.0).map(|(blame, piece)| {
                    (
                        *blame,
                        Piece {
                            weight: piece.weight * share,
                            ..piece.clone()
                        },
                    )
                }));
            }
            attribution.add(timeline, roles, window.span, charged, 0.0);
        }
        // A window is no stall.
        attribution.stalls.clear();
        attribution.tally.stalls.clear();
        attribution
    }

    fn add(&mut self, timeline: &Timeline, roles: &Roles, gap: Span, blamed: Blamed, lost: f64) {
        let mut parts: BTreeMap<(Cause, bool), (f64, Option<&Clue>)> = BTreeMap::new();
        if lost > 0.0 {
            self.tally.add_plain(blame::LOST_EVENTS, lost);
            parts.insert((Cause::Unknown, false), (lost, None));
        }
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
        for ((cause, is_loaders), (part, largest)) in parts {
            if gap.len() >= STALL && part >= seconds(gap.len()) / 4.0 {
                *self.tally.stalls.entry(cause).or_default() += 1;
            }
            self.ledger.push(Entry {
                gap,
                cause,
                is_loaders,
                seconds: part,
                // Most entries are too small ever to be looked at.
                clue: largest
                    .filter(|_| part >= seconds(gap.len()) / 8.0 && gap.len() >= MILLISECOND)
                    .cloned()
                    .map(Box::new),
            });
        }
        let rank = self
            .stalls
            .partition_point(|(longer, _)| longer.len() >= gap.len());
        if gap.len() >= STALL && !blamed.is_empty() {
            self.stalls.insert(rank, (gap, blamed));
            self.stalls.truncate(LONGEST_STALLS);
        }
    }

    pub fn entries_in(&self, span: Span) -> &[Entry] {
        &self.ledger[span.overlapping(&self.ledger, |entry| entry.gap)]
    }

    pub fn seconds_by_cause(&self, span: Span) -> BTreeMap<Cause, f64> {
        let mut by_cause = BTreeMap::new();
        for entry in self.entries_in(span) {
            *by_cause.entry(entry.cause).or_default() += entry.seconds_within(span);
        }
        by_cause
    }
}
