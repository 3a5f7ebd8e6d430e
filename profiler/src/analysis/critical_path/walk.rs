//! Follows each gap back from waker to waker, to the threads that were really being waited for.
//!
//! The trainer's and the relays' time is taken as it falls in the gap. A producer's is not:
//! a gap sees only the tail of a batch. So the gap says how much a producer
//! is charged, and the producer's whole work on that batch says for what.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

use super::piece::{Awaited, Chain, Code, Piece, Pool, TrainersWait};
use super::trainers_waits::TrainersWaits;
use super::unseen_waker::{self, Candidates};
use crate::analysis::frameworks::Task;
use crate::analysis::idle::Gap;
use crate::analysis::topology::{Role, Roles};
use crate::recording::Target;
use crate::timeline::{
    Activity, Block, Nanos, Other, SECOND, Segment, Span, ThreadId, Timeline, storage,
};

const LONGEST_CHAIN: usize = 24;
const CANDIDATES_LOOK_BACK: Nanos = SECOND / 5;
const LONGEST_LOOK_BACK: Nanos = 60 * SECOND;
/// Of a gap. Among the threads of a pool, which all wake each other, widening every smaller demand to a
/// whole batch would take exponential time.
const WORTH_WIDENING: f64 = 0.02;

/// All the time within one span that led to one producer.
struct Demand {
    chain: Arc<Chain>,
    span: Span,
    idle_nanos: f64,
    /// Of the largest part, whose chain stands for all.
    largest: Span,
}

type Demands = BTreeMap<ThreadId, Demand>;

pub struct Walker<'a> {
    timeline: &'a Timeline<'a>,
    roles: &'a Roles,
    /// Up to when each producer's time has already been used to explain a gap.
    explained_until: HashMap<ThreadId, Nanos>,
    waits: TrainersWaits,
    least_widened: f64,
    pieces: Vec<Piece>,
}

impl<'a> Walker<'a> {
    pub fn new(timeline: &'a Timeline<'a>, roles: &'a Roles) -> Self {
        Self {
            timeline,
            roles,
            explained_until: HashMap::default(),
            waits: TrainersWaits::default(),
            least_widened: 0.0,
            pieces: Vec::new(),
        }
    }

    pub fn explain(&mut self, gap: &Gap) -> std::vec::Drain<'_, Piece> {
        let chain = Arc::new(Chain::new(gap.thread, None));
        self.least_widened = WORTH_WIDENING * gap.idle_nanos();
        let lossy = &self.timeline.lossy;
        for lost in &lossy[gap.span.overlapping(lossy, |&lost| lost)] {
            self.add(&chain, None, lost.clip(gap.span), gap.idle_share);
        }
        for sound in gap.span.without(lossy) {
            self.spread(&chain, sound, gap.idle_share);
        }
        self.pieces.drain(..)
    }

    fn spread(&mut self, chain: &Arc<Chain>, span: Span, weight: f64) {
        let mut demands = Demands::new();
        self.walk(chain, span, weight, &mut demands);
        for (producer, demand) in demands {
            let mut batch = demand.largest;
            if demand.idle_nanos >= self.least_widened {
                batch = Span::new(
                    self.batch_start(&demand.chain, demand.span.start),
                    demand.span.end,
                );
                self.explained_until.insert(producer, batch.end);
            }
            self.spread(&demand.chain, batch, demand.idle_nanos / batch.len() as f64);
        }
    }

    fn walk(&mut self, chain: &Arc<Chain>, span: Span, weight: f64, demands: &mut Demands) {
        let thread = &self.timeline.threads[chain.thread];
        let mut reached = span.start;
        if let Some(parent) = thread
            .parent
            .filter(|_| reached < thread.born && !thread.was_found)
        {
            let unborn = Span::new(reached, thread.born).clip(span);
            self.follow(chain, parent, None, unborn, weight, demands);
            reached = unborn.end;
        }
        for segment in thread.segments_in(Span::new(reached, span.end)) {
            let part = segment.span.clip(Span::new(reached, span.end));
            self.add(chain, None, Span::new(reached, part.start), weight);
            match self.awaited(segment) {
                Some((waker, _))
                    if !self
                        .roles
                        .is_peer(&self.timeline.threads, chain.root(), waker) =>
                {
                    self.follow(chain, waker, Some(segment), part, weight, demands);
                }
                None if self.guess_waker(chain, segment, part, weight) => {}
                None if self.guess_polled(chain, segment, part, weight) => {}
                _ => self.add(chain, Some(*segment), part, weight),
            }
            reached = part.end;
        }
        self.add(chain, None, Span::new(reached, span.end), weight);
    }

    fn follow(
        &mut self,
        from: &Arc<Chain>,
        to: ThreadId,
        segment: Option<&Segment>,
        span: Span,
        weight: f64,
        demands: &mut Demands,
    ) {
        if span.is_empty() || from.threads().count() >= LONGEST_CHAIN {
            return self.add(from, None, span, weight);
        }
        let role = self.roles.of(to);
        let wait = segment.and_then(|segment| Some(self.awaited(segment)?.1));
        let wanted_by_trainer =
            from.holds_trainers_gil || self.roles.of(from.thread) == Role::Trainer;
        let is_pool = self.roles.is_native_helper(to);
        let trainers_wait = segment
            .filter(|_| {
                self.roles.of(from.thread) == Role::Trainer && (role != Role::Trainer || is_pool)
            })
            .map(|segment| {
                self.waits
                    .of(self.timeline, self.roles, from.thread, segment)
            })
            .filter(|&wait| {
                role != Role::Trainer || Pool::called_in(wait, role) == Some(Pool::Loading)
            })
            .or(from.wait);
        let chain = Arc::new(Chain {
            thread: to,
            downstream: Some(from.clone()),
            wait: trainers_wait,
            pool: self.pool(trainers_wait, to, from.root()),
            holds_trainers_gil: wait.is_some_and(|wait| wait.is_for_gil())
                && wanted_by_trainer
                && role != Role::Trainer
                && !self.roles.sets_the_pace(to),
            through_client: from.through_client
                || wait.is_some_and(|wait| wait.target == Target::Clients)
                    && self.roles.of(self.timeline.threads[from.thread].process) == Role::Trainer,
            through_peer: from.through_peer.or(wait
                .filter(|wait| wait.target == Target::NetworkSocket)
                .map(|wait| wait.key)),
        });
        // Asked about a worker, there is no need to know why the trainer wanted no more.
        let root = chain.root();
        if self.roles.of(root).is_producer()
            && self.roles.is_with_trainer(&self.timeline.threads, to, root)
        {
            return self.add(&chain, None, span, weight);
        }
        // Once a chain is back at its start, widening to whole batches would go on without end.
        let comes_round_again = from.threads().any(|thread| thread == to)
            || from.threads().filter(|&thread| thread == root).count() > 1;
        // What a lock's holder did before it took the lock is beside the point.
        let holds_a_lock =
            chain.holds_trainers_gil || chain.wait.is_some_and(|wait| wait.on == Awaited::Lock);
        if !role.is_producer() || holds_a_lock || comes_round_again {
            return self.walk(&chain, span, weight, demands);
        }
        let demand = demands.entry(to).or_insert(Demand {
            chain: chain.clone(),
            span,
            idle_nanos: 0.0,
            largest: span,
        });
        demand.span.end = span.end;
        demand.idle_nanos += span.len() as f64 * weight;
        if span.len() > demand.largest.len() {
            (demand.largest, demand.chain) = (span, chain);
        }
    }

    fn pool(
        &self,
        wait: Option<TrainersWait>,
        thread: ThreadId,
        trainer: ThreadId,
    ) -> Option<Pool> {
        let wait = wait.filter(|_| self.roles.is_native_helper(thread))?;
        let threads = &self.timeline.threads;
        Pool::called_in(wait, self.roles.of(thread)).filter(|&pool| {
            pool == Pool::Loading || threads[thread].process == threads[trainer].process
        })
    }

    /// Gives false unless the segment is a trainer's wait with no known end, and somebody was at work.
    fn guess_waker(
        &mut self,
        chain: &Arc<Chain>,
        segment: &Segment,
        part: Span,
        weight: f64,
    ) -> bool {
        let Activity::Blocked(block) = segment.activity else {
            return false;
        };
        if !block.is_unresolved
            || !block.awaits_a_thread()
            || segment.in_driver.is_some()
            || self.roles.of(chain.thread) != Role::Trainer
        {
            return false;
        }
        // As for any producer, the mix comes from the whole batch and not from its tail.
        let explained = self
            .explained_until
            .insert(chain.thread, part.end)
            .unwrap_or(0);
        let batch = Span::new(
            explained.clamp(part.start - CANDIDATES_LOOK_BACK, part.start),
            part.end,
        );
        let candidates = unseen_waker::candidates(
            self.timeline,
            self.roles,
            chain.thread,
            (part, block),
            batch,
        );
        self.share_among(&candidates, chain, segment, weight * part.len() as f64)
    }

    /// Gives false unless the thread was polling, and others were at work for most of that time.
    fn guess_polled(
        &mut self,
        chain: &Arc<Chain>,
        segment: &Segment,
        part: Span,
        weight: f64,
    ) -> bool {
        let polling = self.roles.polling(chain.thread);
        let Some(&whole) = polling[part.overlapping(polling, |&span| span)].first() else {
            return false;
        };
        let polled = part.clip(whole);
        let task = self
            .waits
            .of(self.timeline, self.roles, chain.thread, segment)
            .task;
        if segment.in_driver.is_some() || task == Some(Task::Receiving) && !self.roles.trains {
            return false;
        }
        let candidates =
            unseen_waker::polled(self.timeline, self.roles, chain.thread, whole, polled);
        if !self.share_among(&candidates, chain, segment, weight * polled.len() as f64) {
            return false;
        }
        for rest in part.without(&[polled]) {
            self.add(chain, Some(*segment), rest, weight);
        }
        true
    }

    fn share_among(
        &mut self,
        candidates: &Candidates,
        chain: &Arc<Chain>,
        wait: &Segment,
        idle_nanos: f64,
    ) -> bool {
        let lengths = candidates
            .work
            .iter()
            .map(|(_, segment)| segment.span.len());
        let total = lengths.sum::<Nanos>() as f64;
        let wait = chain
            .wait
            .or_else(|| Some(self.waits.of(self.timeline, self.roles, chain.thread, wait)));
        for &(thread, segment) in &candidates.work {
            let link = Chain {
                holds_trainers_gil: candidates.hold_the_gil,
                wait,
                pool: self.pool(wait, thread, chain.root()),
                ..Chain::new(thread, Some(chain.clone()))
            };
            self.add(
                &Arc::new(link),
                Some(segment),
                segment.span,
                idle_nanos / total,
            );
        }
        total > 0.0
    }

    fn add(&mut self, chain: &Arc<Chain>, segment: Option<Segment>, span: Span, weight: f64) {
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
        // An outsider is followed only from when the job was seen to wait for it.
        let waker_thread = &self.timeline.threads[waker];
        let ends_here = waker_thread.was_found
            && waker_thread.born > segment.span.start
            && waker_thread.is_outsider
            || segment.in_driver.is_some()
            || storage::tier(&block, &self.timeline.catalog).is_some();
        (!ends_here).then_some((waker, block))
    }

    /// When the producer began the work that was first missed at `missed`: when it last handed a
    /// batch over, last waited for work, or was last charged.
    fn batch_start(&self, chain: &Chain, missed: Nanos) -> Nanos {
        let producer = chain.thread;
        let thread = &self.timeline.threads[producer];
        let explained = self.explained_until.get(&producer).copied().unwrap_or(0);
        // The first batch wakes nobody: it starts the relay.
        let first_delivery = self.roles.first_delivery(thread.process);
        let resumptions = self.timeline.left_out.iter().map(|span| span.end);
        let earliest = resumptions
            .filter(|&time| time <= missed)
            .fold(explained, Nanos::max)
            .max(thread.born)
            .max(first_delivery.filter(|&time| time <= missed).unwrap_or(0))
            .max(missed - LONGEST_LOOK_BACK);

        let wakes = &thread.wakes[..thread.wakes.partition_point(|wake| wake.time <= missed)];
        let mut recent = wakes.iter().rev().take_while(|wake| wake.time > earliest);
        let handed_over = recent.find(|wake| self.roles.is_hand_over(wake));
        let earliest = handed_over.map_or(earliest, |wake| wake.time);

        let mut recent = thread
            .segments_in(Span::new(earliest, missed + 1))
            .iter()
            .rev();
        let waited_for_work = recent.find(|segment| {
            let awaited = self.awaited(segment);
            // A producer's helper gets its work from that producer.
            let is_client = |waker| chain.threads().any(|id| id == waker);
            awaited.is_some_and(|(waker, block)| {
                self.roles.is_wait_for_work(&block) || is_client(waker) && block.is_real_wait()
            })
        });
        waited_for_work
            .map_or(earliest, |wait| wait.span.end)
            .min(missed)
    }
}
