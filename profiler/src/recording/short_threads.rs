//! Lets threads that come and go within one chunk take turns at one id. Every thread of a recording is
//! known to all its later excerpts, so millions of them would not fit.

use foldhash::HashMap;

use super::records::{Batch, Change, Party, TaskChange};

/// Above any id that the kernel gives.
const FIRST_ID: u32 = 1 << 30;
const MOST_IDS: u32 = 10_000;

/// A process, or for a process its parent; and a name.
type Kind = (u32, bool, String);

#[derive(Default)]
pub struct ShortThreads {
    seen: usize,
    /// Each id, and when its last holder exited.
    ids: HashMap<Kind, Vec<(u32, u64)>>,
    id_count: u32,
}

#[derive(Clone, Copy)]
struct Life {
    born: u64,
    exited: u64,
    id: u32,
}

/// By the thread's own id.
#[derive(Default)]
struct Lives(HashMap<u32, Vec<Life>>);

impl Lives {
    fn id_at(&self, tid: u32, moment: u64) -> Option<u32> {
        let lives = self.0.get(&tid)?;
        let life = lives[..lives.partition_point(|life| life.born <= moment)].last()?;
        (moment <= life.exited).then_some(life.id)
    }

    fn renumber<const N: usize>(&self, ids: [&mut u32; N], moment: u64) {
        for id in ids {
            *id = self.id_at(*id, moment).unwrap_or(*id);
        }
    }
}

impl ShortThreads {
    pub const MOST_APART: usize = 10_000;

    /// Says whether this chunk is the first in which any were merged.
    pub fn merge(&mut self, chunk: &mut Batch) -> bool {
        let mut short = short_lived(&chunk.tasks);
        self.seen += short.len();
        if self.seen <= Self::MOST_APART {
            return false;
        }
        short.sort_by_key(|(fork, _)| fork.time);
        let (is_first, mut lives, mut new) = (self.id_count == 0, Lives::default(), Vec::new());
        for (fork, exit) in short {
            let mut fork = TaskChange {
                name: exit.name.clone(),
                ..fork.clone()
            };
            let (tid, is_process) = (fork.tid, fork.tid == fork.pid);
            lives.renumber([&mut fork.pid, &mut fork.parent], fork.time);
            let owner = if is_process { fork.parent } else { fork.pid };
            let (id, is_new) =
                self.take_id((owner, is_process, fork.name.clone()), fork.time, exit.time);
            lives.0.entry(tid).or_default().push(Life {
                born: fork.time,
                exited: exit.time,
                id,
            });
            let pid = if is_process { id } else { fork.pid };
            new.extend(is_new.then_some(TaskChange {
                tid: id,
                pid,
                host_pid: pid,
                ..fork
            }));
        }
        chunk
            .tasks
            .retain(|task| lives.id_at(task.tid, task.time).is_none());
        chunk
            .identities
            .retain(|each| lives.id_at(each.pid, each.time).is_none());
        chunk
            .affinities
            .retain(|each| lives.id_at(each.tid, each.time).is_none());
        for task in &mut chunk.tasks {
            lives.renumber([&mut task.parent], task.time);
        }
        chunk.tasks.extend(new);
        for turn in &mut chunk.turns {
            let (start, woken) = (
                turn.start,
                turn.start
                    .saturating_add(turn.running_ns)
                    .saturating_add(turn.blocked_ns),
            );
            lives.renumber([&mut turn.tid, &mut turn.pid], start);
            if turn.waker() == Party::Job {
                lives.renumber([&mut turn.waker_id], woken);
            }
            if turn.contender() == Party::Job {
                lives.renumber(
                    [&mut turn.contender_id],
                    woken.saturating_add(turn.queued_ns),
                );
            }
        }
        for call in &mut chunk.cuda_calls {
            lives.renumber([&mut call.tid, &mut call.pid], call.time);
        }
        for mark in &mut chunk.marks {
            lives.renumber([&mut mark.tid, &mut mark.pid], mark.start);
        }
        is_first
    }

    /// Also says whether the id is new. Once there are no more, the last one stands for all.
    fn take_id(&mut self, kind: Kind, born: u64, exited: u64) -> (u32, bool) {
        let free = self
            .ids
            .get_mut(&kind)
            .and_then(|ids| ids.iter_mut().find(|id| id.1 < born));
        if let Some((id, until)) = free {
            *until = exited;
            return (*id, false);
        }
        let is_new = self.id_count < MOST_IDS;
        if is_new {
            self.id_count += 1;
            self.ids
                .entry(kind)
                .or_default()
                .push((FIRST_ID + self.id_count, exited));
        }
        (FIRST_ID + self.id_count, is_new)
    }
}

/// Each one's fork and exit.
fn short_lived(tasks: &[TaskChange]) -> Vec<(&TaskChange, &TaskChange)> {
    let mut forks = HashMap::default();
    let ended = tasks.iter().filter_map(|task| match task.change() {
        Change::Fork => forks.insert(task.tid, task).and(None),
        Change::Exit => Some((forks.remove(&task.tid)?, task)),
        _ => None,
    });
    ended.collect()
}
