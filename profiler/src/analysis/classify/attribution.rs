//! A piece of the critical path, with its cause.

use super::cause::Cause;
use crate::analysis::critical_path::{Piece, Pool, TrainersWait};
use crate::analysis::topology::{Role, Roles};
use crate::timeline::storage::Place;
use crate::timeline::{Other, Span, ThreadId};

/// What in particular was waited for. Time with the same cause and subject is one item of evidence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Subject {
    Code,
    Launches,
    Storage(Place),
    Peer(u64),
    Contender(Other),
    /// The first thread of its process, where that is known.
    Rank(Option<ThreadId>),
    Wait(&'static str, Option<u32>),
    /// One that the trainer ran.
    Program,
    /// The cause is told as one item, whichever threads it was spread over.
    Whole,
    Unexplained(&'static str),
}

pub type Blame = (Cause, Subject);

#[derive(Clone)]
pub struct Attribution {
    pub cause: Cause,
    pub subject: Subject,
    pub piece: Piece,
}

impl Attribution {
    /// Whether it is a loader's work that can overlap with the trainer's.
    pub fn is_loaders(&self, roles: &Roles) -> bool {
        let chain = &self.piece.chain;
        self.cause != Cause::PipelineRestart
            && !chain.holds_trainers_gil
            && !chain.links().any(|link| link.pool == Some(Pool::Training))
            && !chain.wait.is_some_and(TrainersWait::is_own_fetch)
            && chain
                .threads()
                .any(|thread| roles.of(thread) == Role::Loader)
    }
}

/// Some idle time, and what it was waiting for.
pub struct Classified {
    pub span: Span,
    pub attributions: Vec<Attribution>,
    /// Otherwise many small gaps are spread over the span.
    pub is_one_gap: bool,
}
