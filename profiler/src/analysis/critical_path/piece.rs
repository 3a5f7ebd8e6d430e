//! One piece of the critical path.

use std::sync::Arc;

use crate::analysis::frameworks::Task;
use crate::analysis::topology::{Fetching, Role};
use crate::recording::{CpuSample, PythonSample};
use crate::timeline::{Segment, Span, ThreadId};

/// The threads through which the GPU waited, from the last to the one that launched.
pub struct Chain {
    pub thread: ThreadId,
    pub downstream: Option<Arc<Chain>>,
    /// A trainer thread wanted the interpreter lock, and this thread had it.
    pub holds_trainers_gil: bool,
    /// The key of the network peer through which the chain left the job, if it did.
    pub through_peer: Option<u64>,
    /// The trainer's own process was waiting for a client.
    pub through_client: bool,
    pub pool: Option<Pool>,
    /// Absent while the chain is only the trainer.
    pub wait: Option<TrainersWait>,
}

/// How a trainer waited for the rest of a chain.
#[derive(Clone, Copy)]
pub struct TrainersWait {
    pub on: Awaited,
    /// Its Python stack.
    pub stack: Option<u32>,
    pub task: Option<Task>,
    pub fetching: Fetching,
}

impl TrainersWait {
    /// In a fetch from a loader that has no workers.
    pub fn is_own_fetch(self) -> bool {
        self.fetching == Fetching::OnItsOwn
    }
}

/// What a native pool in the trainer's process was called for. One pool may run both the model and the
/// data pipeline, as that of `tf.data` does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pool {
    /// A call of the training loop's, such as a tokenizer's.
    Training,
    Loading,
}

impl Pool {
    pub(super) fn called_in(wait: TrainersWait, role: Role) -> Option<Self> {
        match wait.task {
            Some(Task::Loading | Task::Handoff) => Some(Self::Loading),
            None | Some(Task::Output) if wait.fetching == Fetching::No || role == Role::Unknown => {
                Some(Self::Training)
            }
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Awaited {
    Lock,
    Polling,
    Other,
}

impl Chain {
    pub fn new(thread: ThreadId, downstream: Option<Arc<Self>>) -> Self {
        Self {
            thread,
            downstream,
            holds_trainers_gil: false,
            through_peer: None,
            through_client: false,
            pool: None,
            wait: None,
        }
    }

    pub fn root(&self) -> ThreadId {
        self.threads().last().unwrap_or(self.thread)
    }

    pub fn links(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |link| link.downstream.as_deref())
    }

    pub fn threads(&self) -> impl Iterator<Item = ThreadId> {
        self.links().map(|link| link.thread)
    }
}

/// Some of the time of the thread at the end of a chain.
#[derive(Clone)]
pub struct Piece {
    pub chain: Arc<Chain>,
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

#[derive(Clone, Copy, Default)]
pub struct Code {
    pub cpu: Option<CpuSample>,
    pub python: Option<PythonSample>,
    pub task: Option<Task>,
}
