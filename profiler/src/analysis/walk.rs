//! Follows each idle gap back along the wake-ups, to the threads that were really being waited for.
//!
//! The trainer's and the couriers' time is taken as it falls in the gap. A producer's is not: a gap
//! sees only the tail of a batch. So the gap says how much a producer is charged, and the
//! producer's whole work on that batch says for what.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use super::code::Code;
use super::idle::Gap;
use super::roles::{Role, Roles};
use super::storage;
use crate::timeline::{Activity, Block, Nanos, Other, SECOND, Segment, Span, ThreadId, Timeline};

const LONGEST_CHAIN: usize = 24;
const LONGEST_LOOK_BACK: Nanos = 60 * SECOND;

/// The threads through which the GPU waited, from the last to the one that launched.
pub struct Chain {
    pub thread: ThreadId,
    pub downstream: Option<Rc<Chain>>,
    /// A trainer thread wanted the interpreter lock, and this thread had it.
    pub holds_trainers_gil: bool,
}

impl Chain {
    pub fn threads(&self) -> impl Iterator<Item = ThreadId> {
        let links = std::iter::successors(Some(self), |link| link.downstream.as_deref());
        links.map(|link| link.thread)
    }
}

/// Some of the time of the thread at the end of a chain.
#[derive(Clone)]
pub struct Piece {
    pub chain: Rc<Chain>,
    /// Absent where the thread's time was not recorded.
    pub segment: Option<Segment>,
    pub span: Span,
    /// The idle time that each nanosecond of the span stands for.
    pub weight: f64,
    pub code: Code,
}

impl Piece {
    pub fn idle_nanos(&self) -> f64 {
        self.span.len() as f64 * self.weight
    }
}

/// All the time within one span that led to one producer.
struct Demand {
    chain: Rc<Chain>,
    span: Span,
    idle_nanos: f64,
    /// Of the largest part, whose chain stands for all.
    largest: Nanos,
}

type Demands = BTreeMap<ThreadId, Demand>;

pub struct Walker<'a> {
    timeline: &'a Timeline<'a>,
    roles: &'a Roles,
    /// Up to when each producer's time has already been used to explain a gap.
    explained_until: HashMap<ThreadId, Nanos>,
    pieces: Vec<Piece>,
}

impl<'a> Walker<'a> {
    pub fn new(timeline: &'a Timeline<'a>, roles: &'a Roles) -> Self {
        Self {
            timeline,
            roles,
            explained_until: HashMap::new(),
            pieces: Vec::new(),
        }
    }

    /// The pieces' idle times add up to the gap. Gaps must come in order.
    pub fn explain(&mut self, gap: &Gap) -> Vec<Piece> {
        let chain = Rc::new(Chain {
            thread: gap.thread,
            downstream: None,
            holds_trainers_gil: false,
        });
        self.spread(&chain, gap.span, 1.0);
        std::mem::take(&mut self.pieces)
    }

    fn spread(&mut self, chain: &Rc<Chain>, span: Span, weight: f64) {
        let mut demands = Demands::new();
        self.walk(chain, span, weight, &mut demands);
        for (producer, demand) in demands {
            let batch = Span::new(
                self.batch_start(producer, demand.span.start),
                demand.span.end,
            );
            self.explained_until.insert(producer, batch.end);
            self.spread(&demand.chain, batch, demand.idle_nanos / batch.len() as f64);
        }
    }

    fn walk(&mut self, chain: &Rc<Chain>, span: Span, weight: f64, demands: &mut Demands) {
        let thread = &self.timeline.threads[chain.thread];
        let mut reached = span.start;
        if let Some(parent) = thread.parent.filter(|_| reached < thread.born) {
            let unborn = Span::new(reached, thread.born).clip(span);
            self.follow(chain, parent, false, unborn, weight, demands);
            reached = unborn.end;
        }
        for segment in thread.segments_in(Span::new(reached, span.end)) {
            let part = segment.span.clip(Span::new(reached, span.end));
            self.add(chain, None, Span::new(reached, part.start), weight);
            match self.awaited(segment) {
                Some((waker, block)) => {
                    self.follow(chain, waker, block.is_for_gil(), part, weight, demands);
                }
                None => self.add(chain, Some(*segment), part, weight),
            }
            reached = part.end;
        }
        self.add(chain, None, Span::new(reached, span.end), weight);
    }

    fn follow(
        &mut self,
        from: &Rc<Chain>,
        to: ThreadId,
        for_gil: bool,
        span: Span,
        weight: f64,
        demands: &mut Demands,
    ) {
        if span.is_empty() || from.threads().count() >= LONGEST_CHAIN {
            return self.add(from, None, span, weight);
        }
        let role = self.roles.of(to);
        let wanted_by_trainer =
            from.holds_trainers_gil || self.roles.of(from.thread) == Role::Trainer;
        let chain = Rc::new(Chain {
            thread: to,
            downstream: Some(from.clone()),
            holds_trainers_gil: for_gil && wanted_by_trainer && role != Role::Trainer,
        });
        let comes_round_again = from.threads().any(|thread| thread == to);
        if role != Role::Producer || chain.holds_trainers_gil || comes_round_again {
            return self.walk(&chain, span, weight, demands);
        }
        let demand = demands.entry(to).or_insert(Demand {
            chain: chain.clone(),
            span,
            idle_nanos: 0.0,
            largest: 0,
        });
        demand.span.end = span.end;
        demand.idle_nanos += span.len() as f64 * weight;
        if span.len() > demand.largest {
            (demand.largest, demand.chain) = (span.len(), chain);
        }
    }

    fn add(&mut self, chain: &Rc<Chain>, segment: Option<Segment>, span: Span, weight: f64) {
        if !span.is_empty() {
            self.pieces.push(Piece {
                chain: chain.clone(),
                segment,
                span,
                weight,
                code: Code::default(),
            });
        }
    }

    /// The thread that this segment was spent waiting for, if it was one.
    fn awaited(&self, segment: &Segment) -> Option<(ThreadId, Block)> {
        let Activity::Blocked(block) = segment.activity else {
            return None;
        };
        let Other::Thread(waker) = block.waker else {
            return None;
        };
        let ends_here =
            segment.in_driver.is_some() || storage::tier(&block, &self.timeline.catalog).is_some();
        (!ends_here).then_some((waker, block))
    }

    /// When the producer began the work that was first missed at `missed`: when it last handed a
    /// batch over, last waited for work, or was last charged.
    fn batch_start(&self, producer: ThreadId, missed: Nanos) -> Nanos {
        let thread = &self.timeline.threads[producer];
        let explained = self.explained_until.get(&producer).copied().unwrap_or(0);
        let earliest = explained.max(thread.born).max(missed - LONGEST_LOOK_BACK);

        let wakes = &thread.wakes[..thread.wakes.partition_point(|wake| wake.time <= missed)];
        let mut recent = wakes.iter().rev().take_while(|wake| wake.time > earliest);
        let handed_over = recent.find(|wake| self.roles.is_hand_over(wake));
        let earliest = handed_over.map_or(earliest, |wake| wake.time);

        let mut recent = thread.segments_in(Span::new(earliest, missed)).iter().rev();
        let waited_for_work = recent.find(|segment| {
            let awaited = self.awaited(segment);
            awaited.is_some_and(|(_, block)| self.roles.is_wait_for_work(&block))
        });
        waited_for_work
            .map_or(earliest, |wait| wait.span.end)
            .min(missed)
    }
}
