//! The three things that a thread can be doing: running, waiting for a CPU, or blocked.

use super::span::{MICROSECOND, MILLISECOND, Nanos, Span};
use crate::recording::{Operation, State, Target};

/// Unlike the kernel's ids, never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ThreadId(pub(super) u32);

#[derive(Clone, Copy, Debug)]
pub struct Segment {
    pub span: Span,
    pub activity: Activity,
    pub in_driver: Option<InDriver>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InDriver {
    /// In a copy, or waiting for one.
    Copying,
    Waiting,
    Allocating,
    LoadingModule,
}

#[derive(Clone, Copy, Debug)]
pub enum Activity {
    Running {
        /// It asked storage for data during this turn.
        fetches: bool,
        /// Without CPU samples: it read so fast that it can have done little else.
        copies: bool,
    },
    Queued(Queue),
    Blocked(Block),
}

/// A wait for a CPU.
#[derive(Clone, Copy, Debug)]
pub struct Queue {
    pub duration: Nanos,
    /// Who had the CPU for most of the wait.
    pub behind: Other,
    /// It could have gone on running, and yet its CPU went idle.
    pub left_cpu_idle: bool,
    pub preempted: bool,
    /// A cgroup's CPU limit was in force.
    pub throttled: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Block {
    pub duration: Nanos,
    pub state: State,
    pub operation: Operation,
    pub target: Target,
    pub key: u64,
    /// 0 if it had none.
    pub timeout_us: u32,
    pub stack: u32,
    pub waker: Other,
    /// Who would end it could not be seen: it was sampled, or outlasted the recording.
    pub is_unresolved: bool,
    pub backing_key: u64,
    pub last_disk: u32,
    pub reclaiming: bool,
    /// What the thread asked storage for, or wrote, since it last waited for storage.
    pub bytes: u64,
    /// In a wait for output: the size of the flush that it is part of.
    pub flush_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Other {
    Thread(ThreadId),
    Outsider(u32),
    Kernel(u32),
    Interrupt,
    Idle,
    Unknown,
}

impl Block {
    /// For something that another thread could do, rather than for storage, the network or a timer.
    pub fn awaits_a_thread(&self) -> bool {
        matches!(
            self.target,
            Target::Pipe | Target::LocalSocket | Target::Futex
        ) || self.target == Target::Unknown
            && matches!(self.operation, Operation::Poll | Operation::WaitForChild)
    }

    /// Python waits for its interpreter lock in slices of 5 ms.
    pub fn is_for_gil(&self) -> bool {
        let slice = 3500 * MICROSECOND..=5050 * MICROSECOND;
        self.operation == Operation::Futex && self.timeout().is_some_and(|t| slice.contains(&t))
    }

    /// A shorter wait is a lock changing hands, not a thread with nothing to do.
    pub fn is_real_wait(&self) -> bool {
        self.duration >= MILLISECOND && !self.is_for_gil()
    }

    pub fn timeout(&self) -> Option<Nanos> {
        (self.timeout_us != 0).then(|| Nanos::from(self.timeout_us) * MICROSECOND)
    }
}
