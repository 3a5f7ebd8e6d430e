//! Names the cause of each piece of time at the end of a chain. A new cause is a new arm here.

use super::roles::{Role, Roles};
use super::walk::Piece;
use super::{Cause, storage};
use crate::recording::{Operation, State, Target};
use crate::timeline::{Activity, Block, InDriver, MILLISECOND, Nanos, Other, Queue, Timeline};

/// An idle CPU takes up a woken thread well within this, even in a virtual machine.
const WAKE_UP_LATENCY: Nanos = 2 * MILLISECOND;

/// What in particular was waited for. Time with the same cause and subject is one item of evidence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Subject {
    Code,
    Launches,
    Storage {
        mount: u32,
        disk: u32,
        operation: Operation,
    },
    Peer(u64),
    Rival(Other),
    Wait(&'static str, Option<u32>),
    Unexplained(&'static str),
}

pub type Blame = (Cause, Subject);

pub const LOST_EVENTS: Blame = unexplained("events were lost");
pub const NO_LAUNCHES_SEEN: Blame =
    unexplained("no launch was seen, so idle time cannot be placed");

const fn unexplained(reason: &'static str) -> Blame {
    (Cause::Unknown, Subject::Unexplained(reason))
}

pub struct Judge<'a> {
    pub timeline: &'a Timeline<'a>,
    pub roles: &'a Roles,
}

impl Judge<'_> {
    pub fn blame(&self, piece: &Piece, within_burst: bool) -> Blame {
        let Some(segment) = piece.segment else {
            return unexplained("the chain of wake-ups could not be followed");
        };
        let role = self.roles.of(piece.chain.thread);
        let working = || match (role, segment.in_driver) {
            (_, Some(InDriver::Copying)) => (Cause::TrainerTransfer, Subject::Code),
            _ if piece.chain.holds_trainers_gil => (Cause::TrainerGil, Subject::Code),
            (Role::Trainer, _) if within_burst => (Cause::TrainerLaunch, Subject::Launches),
            (_, Some(InDriver::Waiting)) => unexplained("in a CUDA wait while no kernel ran"),
            (Role::Trainer, None) => (Cause::TrainerCompute, Subject::Code),
            (Role::Courier, None) => (Cause::PipelineHandoff, Subject::Code),
            (Role::Producer, None) => (Cause::PipelinePreprocess, Subject::Code),
        };
        match segment.activity {
            Activity::Queued(queue) => queued(&queue).unwrap_or_else(working),
            Activity::Blocked(block) if segment.in_driver.is_none() => self.blocked(&block, role),
            Activity::Running | Activity::Blocked(_) => working(),
        }
    }

    fn blocked(&self, block: &Block, role: Role) -> Blame {
        let catalog = &self.timeline.catalog;
        let is_trainer = role == Role::Trainer;
        let wait = if is_trainer {
            Cause::TrainerWait
        } else {
            Cause::PipelineWait
        };
        if let Some(tier) = storage::tier(block, catalog) {
            let file = catalog.file_of(block);
            let subject = Subject::Storage {
                mount: file.map_or(0, |file| file.mount),
                disk: file.map_or(0, |file| file.disk),
                operation: block.operation,
            };
            let is_output = matches!(block.operation, Operation::Write | Operation::Sync);
            return (if is_trainer && is_output { wait } else { tier }, subject);
        }
        if block.target == Target::NetworkSocket {
            let cause = if is_trainer {
                wait
            } else {
                Cause::StorageObject
            };
            return (cause, Subject::Peer(block.key));
        }
        let outsider = match block.waker {
            Other::Outsider(pid) => Some(pid),
            _ => None,
        };
        let on = match (block.state, block.operation, block.target) {
            (State::Stopped, ..) => return unexplained("the job was stopped"),
            (State::Uninterruptible | State::IoWait | State::Unknown, ..) => {
                return unexplained("blocked inside the kernel");
            }
            (_, Operation::Sleep, _) | (_, _, Target::Timer) => "a sleep",
            _ if block.waker == Other::Unknown => return unexplained("the waker was not seen"),
            _ if block
                .timeout
                .is_some_and(|timeout| block.duration >= timeout) =>
            {
                "a time-out"
            }
            (_, _, Target::Futex) => "a lock",
            (_, _, Target::Pipe) => "a pipe",
            (_, _, Target::LocalSocket) => "a local socket",
            (_, _, Target::File) => "a file lock",
            (_, _, Target::Device) => "a device or terminal",
            _ => return unexplained("blocked on something that was not identified"),
        };
        (wait, Subject::Wait(on, outsider))
    }
}

/// Gives nothing for the ordinary delay of a wake-up, which is part of the thread's own work.
fn queued(queue: &Queue) -> Option<Blame> {
    let found_cpu_idle = queue.behind == Other::Idle;
    if found_cpu_idle && queue.duration < WAKE_UP_LATENCY && !queue.preempted {
        None
    } else if queue.left_cpu_idle || found_cpu_idle && !queue.preempted {
        Some(unexplained("kept off an idle CPU"))
    } else {
        Some((Cause::CpuContention, Subject::Rival(queue.behind)))
    }
}
