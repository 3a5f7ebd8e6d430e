//! What each thread of the job was doing at each moment.

use std::cmp::Reverse;
use std::ops::{Index, IndexMut};

use foldhash::HashMap;

use super::contenders::Holders;
use super::observed::{Job, Observed};
use super::segment::{Activity, Block, Other, Queue, Segment, ThreadId};
use super::span::{Nanos, Span, time};
use crate::recording::{Batch, Change, Operation, Party, State, Target, TaskChange, Turn};

#[allow(clippy::struct_excessive_bools, reason = "each is a separate fact")]
pub struct Thread {
    pub tid: u32,
    pub host_pid: u32,
    /// The first thread of its process.
    pub process: ThreadId,
    pub parent: Option<ThreadId>,
    pub name: String,
    pub python_name: Option<String>,
    pub born: Nanos,
    /// It was running before `born`.
    pub was_found: bool,
    /// It is no part of the job, which only waited for it.
    pub is_outsider: bool,
    /// Sorted and disjoint. A hole is time that was not recorded.
    pub segments: Vec<Segment>,
    /// When it ended another thread's wait, and whose.
    pub wakes: Vec<Wake>,
    pub exited: Option<Nanos>,
    pub failed: bool,
    /// By a signal that asks for that.
    pub was_stopped: bool,
    pub has_run_exec: bool,
    /// Where a storm of its events was not recorded one by one.
    pub shed: Vec<Span>,
    /// The turns in which it wrote, and how many bytes.
    writes: Vec<(Span, u64)>,
    flush: Flush,
    /// Since it last waited for a file.
    unclaimed: Moved,
    last_file: u64,
}

#[derive(Clone, Copy, Default)]
struct Moved {
    read: u64,
    written: u64,
    fetched: u64,
}

/// The latest wait for output. Only the first wait of a flush has its bytes, and there may be many.
#[derive(Clone, Copy, Default)]
struct Flush {
    file: u64,
    operation: Operation,
    bytes: u64,
}

/// The end of `thread`'s wait.
#[derive(Clone, Copy)]
pub struct Wake {
    pub time: Nanos,
    pub thread: ThreadId,
    pub operation: Operation,
    pub target: Target,
    pub was_for_gil: bool,
    pub was_real_wait: bool,
}

impl Thread {
    pub fn segments_in(&self, span: Span) -> &[Segment] {
        &self.segments[span.overlapping(&self.segments, |segment| segment.span)]
    }

    /// The name that its author would know it by.
    pub fn own_name(&self) -> &str {
        self.python_name.as_deref().unwrap_or(&self.name)
    }

    pub fn life(&self) -> Span {
        Span::new(self.born, self.exited.unwrap_or(Nanos::MAX))
    }

    /// In all turns that overlap the span.
    pub fn bytes_written_around(&self, span: Span) -> u64 {
        let turns = &self.writes[span.overlapping(&self.writes, |turn| turn.0)];
        turns.iter().fold(0, |sum, turn| sum.saturating_add(turn.1))
    }

    /// Gives the bytes that the turn's wait is for.
    fn count_bytes(&mut self, running: Span, turn: &Turn) -> u64 {
        if turn.bytes_written > 0 {
            self.writes.push((running, turn.bytes_written));
        }
        let moved = &mut self.unclaimed;
        moved.read = moved.read.saturating_add(turn.bytes_read);
        moved.written = moved.written.saturating_add(turn.bytes_written);
        moved.fetched = moved.fetched.saturating_add(turn.bytes_fetched);
        if turn.target() != Target::File && turn.state() != State::IoWait {
            return 0;
        }
        match turn.operation() {
            operation @ (Operation::Write | Operation::Sync) => {
                let (written, last) = (std::mem::take(&mut moved.written), self.flush);
                let goes_on = last.file == turn.target_key
                    && (written == 0
                        || (last.operation, operation) == (Operation::Write, Operation::Sync));
                self.flush = Flush {
                    file: turn.target_key,
                    operation,
                    bytes: if goes_on {
                        written.max(last.bytes)
                    } else {
                        written
                    },
                };
                written
            }
            Operation::Lookup => 0,
            // Only block devices are sure to count what they fetch.
            _ if turn.state() == State::IoWait && (moved.fetched > 0 || turn.last_disk != 0) => {
                moved.read = 0;
                std::mem::take(&mut moved.fetched)
            }
            _ => std::mem::take(&mut moved.read),
        }
    }

    fn push(&mut self, span: Span, activity: Activity) {
        let recorded_until = self.segments.last().map_or(0, |last| last.span.end);
        let span = Span::new(span.start.max(recorded_until), span.end);
        if !span.is_empty() {
            self.segments.push(Segment {
                span,
                activity,
                in_driver: None,
            });
        }
    }

    /// A turn is recorded only once it is over, so in a cut recording the last one is missing.
    pub(super) fn was_running_at(&mut self, moment: Nanos) {
        let recorded_until = self.segments.last().map_or(self.born, |last| last.span.end);
        let recorded_until = recorded_until.max(self.shed.last().map_or(0, |last| last.end));
        self.push(
            Span::new(recorded_until, moment),
            Activity::Running {
                fetches: false,
                copies: false,
            },
        );
    }
}

pub struct Threads {
    all: Vec<Thread>,
    /// In order of birth.
    by_tid: HashMap<u32, Vec<ThreadId>>,
}

impl Index<ThreadId> for Threads {
    type Output = Thread;
    fn index(&self, id: ThreadId) -> &Thread {
        &self.all[id.0 as usize]
    }
}

impl IndexMut<ThreadId> for Threads {
    fn index_mut(&mut self, id: ThreadId) -> &mut Thread {
        &mut self.all[id.0 as usize]
    }
}

impl Threads {
    pub(super) fn new(records: &Batch, observed: Observed, job: &Job) -> Self {
        let mut threads = Self {
            all: Vec::new(),
            by_tid: HashMap::default(),
        };
        let mut changes: Vec<_> = records.tasks.iter().collect();
        changes.sort_by_key(|change| change.time);
        for change in changes {
            threads.apply(change);
        }
        let mut turns: Vec<_> = records.turns.iter().collect();
        turns.sort_by_key(|turn| {
            (
                turn.start,
                turn.tid,
                turn.unfinished,
                Reverse((turn.running_ns, turn.blocked_ns, turn.queued_ns)),
            )
        });
        turns.dedup_by(|next, kept| {
            next.unfinished && (next.tid, next.start) == (kept.tid, kept.start)
        });
        let is_sampled = !observed.switches;
        let ids: Vec<_> = turns
            .iter()
            .map(|turn| threads.find_or_add(turn.tid, turn.pid, time(turn.start)))
            .collect();
        let mut holders = Holders::default();
        for (id, turn) in ids.into_iter().zip(turns) {
            let running = Span::new(time(turn.start), time(turn.start) + time(turn.running_ns));
            holders.take_turn(turn.cpu, id, running, &mut threads[id].segments);
            threads.add_turn(id, turn, is_sampled);
        }
        for named in &records.thread_names {
            if let Some(id) = threads.find(named.tid, time(named.time)) {
                threads[id].python_name = Some(named.name.clone());
            }
        }
        for thread in &mut threads.all {
            thread.wakes.sort_by_key(|wake| wake.time);
            // Sampling does not see how a process ended, but the job's own status is known.
            thread.failed |= is_sampled && job.has_failed() && thread.exited.is_some();
        }
        threads
    }

    pub fn ids(&self) -> impl Iterator<Item = ThreadId> + use<> {
        (0..self.all.len() as u32).map(ThreadId)
    }

    /// The first thread of each of the job's own processes.
    pub fn processes(&self) -> impl Iterator<Item = ThreadId> {
        self.ids()
            .filter(|&id| self[id].process == id && !self[id].is_outsider)
    }

    /// The thread's process, then the process that started that, and so on.
    pub fn lineage(&self, thread: ThreadId) -> impl Iterator<Item = ThreadId> {
        const MOST_GENERATIONS: usize = 32;
        let parent = |&id: &ThreadId| Some(self[self[id].parent?].process);
        std::iter::successors(Some(self[thread].process), parent).take(MOST_GENERATIONS)
    }

    pub fn find(&self, tid: u32, moment: Nanos) -> Option<ThreadId> {
        let holders = self.by_tid.get(&tid)?;
        let born = holders.partition_point(|&id| self[id].born <= moment);
        Some(holders[born.saturating_sub(1)])
    }

    /// Adds a thread whose fork was not recorded.
    pub(super) fn find_or_add(&mut self, tid: u32, pid: u32, moment: Nanos) -> ThreadId {
        self.find(tid, moment)
            .unwrap_or_else(|| self.add(tid, pid, moment))
    }

    fn add(&mut self, tid: u32, pid: u32, born: Nanos) -> ThreadId {
        let process = (tid != pid).then(|| self.find_or_add(pid, pid, born));
        let id = ThreadId(self.all.len() as u32);
        self.all.push(Thread {
            tid,
            host_pid: pid,
            process: process.unwrap_or(id),
            parent: None,
            python_name: None,
            has_run_exec: false,
            name: format!("thread {tid}"),
            born,
            was_found: false,
            is_outsider: false,
            segments: Vec::new(),
            wakes: Vec::new(),
            exited: None,
            failed: false,
            was_stopped: false,
            shed: Vec::new(),
            writes: Vec::new(),
            flush: Flush::default(),
            unclaimed: Moved::default(),
            last_file: 0,
        });
        self.by_tid.entry(tid).or_default().push(id);
        id
    }

    fn apply(&mut self, change: &TaskChange) {
        let moment = time(change.time);
        let living = self
            .find(change.tid, moment)
            .filter(|&id| self[id].exited.is_none());
        let id = match (change.change(), living) {
            // A census may meet a thread before its process, which is then known already.
            (Change::Found | Change::FoundOutsider, Some(id)) => id,
            (arrival, _) if arrival.is_arrival() => self.add(change.tid, change.pid, moment),
            _ => self.find_or_add(change.tid, change.pid, moment),
        };
        if change.change().is_arrival() {
            let parent = self
                .find(change.parent, moment)
                .filter(|&parent| parent != id);
            self[id].parent = parent;
            self[id].was_found = change.change() != Change::Fork;
            self[id].is_outsider = change.change() == Change::FoundOutsider
                || !self[id].was_found && parent.is_some_and(|parent| self[parent].is_outsider);
        }
        self[id].exited = (change.change() == Change::Exit).then_some(moment);
        (self[id].failed, self[id].was_stopped) = (change.failed, change.stopped);
        self[id].has_run_exec |= change.change() == Change::Exec;
        self[id].host_pid = change.host_pid;
        self[id].name.clone_from(&change.name);
    }

    fn add_turn(&mut self, id: ThreadId, turn: &Turn, is_sampled: bool) {
        let started = time(turn.start);
        let stopped = started + time(turn.running_ns);
        let woken = stopped + time(turn.blocked_ns);
        let resumed = woken + time(turn.queued_ns);
        let block = Block {
            duration: woken - stopped,
            state: turn.state(),
            operation: turn.operation(),
            target: turn.target(),
            key: turn.target_key,
            timeout_us: turn.timeout_us,
            stack: turn.stack,
            waker: self.other(turn.waker(), turn.waker_id, woken),
            is_unresolved: is_sampled || turn.unfinished && turn.waker() == Party::Nobody,
            // A file that is being closed has no descriptor any more.
            backing_key: if turn.operation() == Operation::Close {
                self[id].last_file
            } else {
                turn.backing_key
            },
            last_disk: turn.last_disk,
            reclaiming: turn.reclaiming,
            bytes: self[id].count_bytes(Span::new(started, stopped), turn),
            flush_bytes: self[id].flush.bytes,
        };
        let preempted = turn.state() == State::Preempted;
        let queue = Queue {
            duration: resumed - woken,
            behind: self.other(turn.contender(), turn.contender_id, resumed),
            left_cpu_idle: preempted && turn.successor() == Party::Idle && turn.throttled_ns == 0,
            throttled: false,
            preempted,
        };
        if let Other::Thread(waker) = block.waker {
            self[waker].wakes.push(Wake {
                time: woken,
                thread: id,
                operation: block.operation,
                target: block.target,
                was_for_gil: block.is_for_gil(),
                was_real_wait: block.is_real_wait(),
            });
        }
        let thread = &mut self[id];
        if turn.shed {
            // Nothing is known but whom it waited for in the end.
            let last_wait = if matches!(block.waker, Other::Thread(_)) {
                Some((Span::new(stopped, woken), Activity::Blocked(block)))
            } else {
                // Throttling is not timed in a storm, but a throttled job has no thread to go next.
                (preempted && turn.successor() == Party::Job && turn.throttled_ns == 0)
                    .then_some((Span::new(woken, resumed), Activity::Queued(queue)))
            };
            let mut unknown = vec![Span::new(started, resumed)];
            if let Some((wait, activity)) = last_wait {
                thread.push(wait, activity);
                unknown = unknown[0].without(&[wait]);
            }
            let known_until = thread.shed.last().map_or(0, |last| last.end);
            return thread
                .shed
                .extend(unknown.iter().filter(|span| span.start >= known_until));
        }
        if block.target == Target::File {
            thread.last_file = block.key;
        }
        thread.push(
            Span::new(started, stopped),
            Activity::Running {
                fetches: turn.bytes_fetched > 0,
                copies: is_sampled && turn.bytes_read > turn.running_ns / 2,
            },
        );
        thread.push(Span::new(stopped, woken), Activity::Blocked(block));
        let released = resumed.min(woken + time(turn.throttled_ns));
        thread.push(
            Span::new(woken, released),
            Activity::Queued(Queue {
                throttled: true,
                ..queue
            }),
        );
        thread.push(Span::new(released, resumed), Activity::Queued(queue));
    }

    fn other(&self, party: Party, id: u32, moment: Nanos) -> Other {
        match party {
            Party::Job => self.find(id, moment).map_or(Other::Unknown, Other::Thread),
            Party::Outside => Other::Outsider(id),
            Party::Kernel => Other::Kernel(id),
            Party::Idle => Other::Idle,
            Party::Interrupt => Other::Interrupt,
            Party::Nobody => Other::Unknown,
        }
    }
}
