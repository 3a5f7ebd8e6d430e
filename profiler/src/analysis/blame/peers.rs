//! Waits for other ranks, for clients, and for servers outside the job.

use super::{Blame, Judge, Subject};
use crate::analysis::roles::Role;
use crate::analysis::stack_kind::StackKind;
use crate::analysis::walk::Piece;
use crate::analysis::{Cause, storage};
use crate::recording::{Operation, Target};
use crate::timeline::{Activity, Block, Nanos, Other, Segment, ThreadId};

impl Judge<'_> {
    /// Another rank, or a server on this node that is not itself short of anything.
    pub(super) fn peer(&self, piece: &Piece, segment: &Segment) -> Option<Blame> {
        let threads = &self.timeline.threads;
        let block = match segment.activity {
            Activity::Blocked(block) if segment.in_driver.is_none() => Some(block),
            _ => None,
        };
        if let Some(Other::Thread(waker)) = block.map(|block| block.waker)
            && self.roles.is_peer(threads, piece.chain.root(), waker)
        {
            return Some((Cause::PeerWait, Subject::Rank(Some(threads[waker].process))));
        }
        // A rank on another node shows only as a wait for the network, in the library that talks to it.
        let is_talking = piece
            .chain
            .threads()
            .any(|id| self.roles.talks_to_ranks(id));
        if is_talking || piece.code.kind == Some(StackKind::Collective) && block.is_some() {
            return Some((Cause::PeerWait, Subject::Rank(None)));
        }
        if let Some(on) = block.and_then(|block| self.unasked(piece, &block)) {
            return Some((Cause::DemandWait, Subject::Wait(on, None)));
        }
        let peer = piece
            .chain
            .through_peer
            .filter(|_| threads[piece.chain.thread].is_guest)?;
        let is_resting = storage::tier(&block?, &self.timeline.catalog).is_none();
        is_resting.then(|| (self.peer_cause(piece), Subject::Peer(peer)))
    }

    /// What the job had nothing to do without.
    fn unasked(&self, piece: &Piece, block: &Block) -> Option<&'static str> {
        let is_trainer = self.roles.of(piece.chain.thread) == Role::Trainer;
        let is_own = !self.timeline.threads[piece.chain.thread].is_guest
            && piece.code.kind != Some(StackKind::Loading);
        match (block.operation, block.target) {
            (_, Target::Clients) if is_own => Some("a request"),
            (Operation::Connect, Target::LocalSocket) if is_trainer && is_own => Some("a request"),
            // A client that is part of the job, and is taking its time.
            (Operation::Sleep, _) | (_, Target::Timer) if piece.chain.through_client => {
                Some("a request")
            }
            (Operation::Read | Operation::Poll, Target::Terminal) if is_trainer => {
                Some("input from a terminal")
            }
            _ => None,
        }
    }

    /// By who opened the connection.
    fn peer_cause(&self, piece: &Piece) -> Cause {
        let client = piece
            .chain
            .threads()
            .find(|&id| !self.timeline.threads[id].is_guest);
        let is_trainers = client.is_some_and(|id| {
            self.roles.of(id) == Role::Trainer && !self.is_loading(id, piece.span.start)
        });
        if is_trainers {
            Cause::TrainerWait
        } else {
            Cause::StorageObject
        }
    }

    fn is_loading(&self, thread: ThreadId, moment: Nanos) -> bool {
        let samples = self.timeline.samples.python(thread);
        let sample = samples.get(samples.partition_point(|&(time, _)| time < moment));
        sample
            .is_some_and(|(_, sample)| self.roles.task_in(sample.stack) == Some(StackKind::Loading))
    }
}
