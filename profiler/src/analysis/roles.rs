//! The part that each thread plays, judged by what it does. Names are only labels.

use std::collections::HashMap;

use crate::recording::Target;
use crate::timeline::{Activity, MILLISECOND, Nanos, Other, ThreadId, Timeline};

/// A thread that works longer than this for each message is making data, not carrying it.
const COURIER_WORK_PER_MESSAGE: Nanos = 2 * MILLISECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Launches kernels, or is the main thread of a process that does.
    Trainer,
    /// Carries data between processes: a queue's feeder, the descriptor sharer, the pin thread.
    Courier,
    /// Anything else that a trainer may come to wait for.
    Producer,
}

pub struct Roles(HashMap<ThreadId, Role>);

impl Roles {
    pub fn new(timeline: &Timeline) -> Self {
        let threads = &timeline.threads;
        let mut messages: HashMap<ThreadId, Nanos> = HashMap::new();
        for id in threads.ids() {
            for wake in &threads[id].wakes {
                let is_message = matches!(wake.ended.target, Target::Pipe | Target::LocalSocket);
                if is_message && threads[wake.thread].process != threads[id].process {
                    *messages.entry(id).or_default() += 1;
                    *messages.entry(wake.thread).or_default() += 1;
                }
            }
        }
        let mut roles = HashMap::new();
        for (id, count) in messages {
            let is_helper = threads[id].process != id;
            if is_helper && own_work(timeline, id) / count < COURIER_WORK_PER_MESSAGE {
                roles.insert(id, Role::Courier);
            }
        }
        for launch in &timeline.submissions.launches {
            roles.insert(launch.thread, Role::Trainer);
            roles.insert(threads[launch.thread].process, Role::Trainer);
        }
        Self(roles)
    }

    pub fn of(&self, thread: ThreadId) -> Role {
        self.0.get(&thread).copied().unwrap_or(Role::Producer)
    }
}

/// Time spent on anything but waiting for another thread or for a CPU.
fn own_work(timeline: &Timeline, id: ThreadId) -> Nanos {
    let own = timeline.threads[id]
        .segments
        .iter()
        .filter(|segment| match segment.activity {
            Activity::Running => true,
            Activity::Queued(_) => false,
            Activity::Blocked(block) => {
                let awaits_work = matches!(
                    block.target,
                    Target::Pipe | Target::LocalSocket | Target::Futex
                );
                !awaits_work && !matches!(block.waker, Other::Thread(_))
            }
        });
    own.map(|segment| segment.span.len()).sum()
}
