//! The job's threads, and the records that have been made of them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::{Duration, Instant};

use super::overlay::Overlay;
use super::thread::{LONGEST_TURN_NS, Thread};
use super::wait::Waits;
use crate::capture::preload::Decoder;
use crate::capture::selection::{Selector, Wish, numbered_entries, parent_of};
use crate::capture::{now, thread_cpu_ns};
use crate::recording::{Batch, Change};

/// It pauses this many times as long as it worked, so that a large job is sampled less often.
const PAUSE_PER_WORK: u64 = 15;
/// A call is heard of only when it ends, so turns are held back for the longest that needs exact edges.
const HELD_BACK_NS: u64 = LONGEST_TURN_NS;
const UNFINISHED_MARKS_INTERVAL_NS: u64 = 1_000_000_000;

pub struct Sampler {
    selector: Selector,
    /// The processes that were asked for, and those that have been seen to descend from them.
    pids: BTreeSet<u32>,
    /// A new thread has its id a moment before it is listed, so one more search follows.
    was_stale: bool,
    next_search: Instant,
    threads: BTreeMap<u32, (Thread, Overlay)>,
    waits: Waits,
    preload: Option<Decoder>,
    unfinished_marks_at: u64,
    batch: Batch,
}

impl Sampler {
    pub fn new(wish: &Wish, preload: Option<Decoder>) -> Self {
        let mut sampler = Self {
            selector: Selector::sparing(std::process::id()),
            pids: BTreeSet::new(),
            was_stale: true,
            next_search: Instant::now(),
            threads: BTreeMap::new(),
            waits: Waits::default(),
            preload,
            unfinished_marks_at: 0,
            batch: Batch::default(),
        };
        sampler.add(wish);
        sampler
    }

    pub fn has_preload(&self) -> bool {
        self.preload.is_some()
    }

    pub fn add(&mut self, wish: &Wish) {
        for (pid, tid) in self.unknown_threads(wish) {
            self.take_up(pid, tid, Change::Found);
        }
    }

    pub fn search_if_stale(&mut self) {
        let is_stale = self.selector.may_be_stale();
        if std::mem::replace(&mut self.was_stale, is_stale) || is_stale {
            self.search();
        }
    }

    /// On a node with many processes it is slow, and so is done less often.
    fn search(&mut self) {
        let began = thread_cpu_ns();
        if Instant::now() >= self.next_search {
            let unknown = self.unknown_threads(&Wish {
                pids: self.pids.iter().copied().collect(),
                ..Wish::default()
            });
            self.take_up_new(unknown);
            self.next_search = Instant::now() + pause_for_work_since(began);
        } else {
            self.was_stale = true;
        }
    }

    fn take_up_new(&mut self, mut threads: Vec<(u32, u32)>) {
        // In order of birth, which tells one loader's workers from another's.
        threads.sort_by_key(|&(pid, tid)| pid.max(tid));
        for (pid, tid) in threads {
            if !self.threads.contains_key(&tid) {
                self.take_up(pid, tid, Change::Fork);
            }
        }
    }

    /// Each with its process, which comes first.
    fn unknown_threads(&mut self, wish: &Wish) -> Vec<(u32, u32)> {
        let threads_of = |pid| {
            let others = numbered_entries(Path::new(&format!("/proc/{pid}/task")))
                .filter(move |&tid| tid != pid);
            std::iter::once(pid)
                .chain(others)
                .map(move |tid| (pid, tid))
        };
        let all = self.selector.select(wish).into_iter().flat_map(threads_of);
        all.filter(|(_, tid)| !self.threads.contains_key(tid))
            .collect()
    }

    fn take_up(&mut self, pid: u32, tid: u32, arrival: Change) -> Option<()> {
        let parent = if tid == pid {
            parent_of(pid).unwrap_or(0)
        } else {
            *self.pids.get(&pid)?
        };
        let thread = Thread::open(pid, tid, parent, arrival, &mut self.batch)?;
        if tid == pid && arrival == Change::Fork {
            let parent = self.threads.get(&parent).map(|each| &each.0);
            thread.note_exec_unless_copy_of(parent, &mut self.batch);
        }
        self.threads.insert(tid, (thread, Overlay::default()));
        self.pids.insert(pid);
        Some(())
    }

    /// Takes in what the preloaded library has seen.
    pub fn drain(&mut self) {
        let Some(drained) = self.preload.as_mut().map(|it| it.drain(&mut self.batch)) else {
            return;
        };
        if drained
            .threads
            .iter()
            .any(|(_, tid)| !self.threads.contains_key(tid))
        {
            self.search();
        }
        // An orphan is the job's too, though no search would find it.
        let with_process = |(pid, tid)| [(pid, pid), (pid, tid)];
        self.take_up_new(drained.threads.into_iter().flat_map(with_process).collect());
        for call in drained.calls {
            if let Some((_, overlay)) = self.threads.get_mut(&call.tid) {
                overlay.add_call(self.waits.describe_call(&call, &mut self.batch));
            }
        }
    }

    pub fn sample(&mut self) {
        let mut gone = Vec::new();
        for (&tid, (thread, _)) in &mut self.threads {
            gone.extend(
                thread
                    .sample(&mut self.waits, &mut self.batch)
                    .is_none()
                    .then_some(tid),
            );
        }
        if !gone.is_empty() {
            self.drain();
        }
        for tid in gone {
            let Some((mut thread, mut overlay)) = self.threads.remove(&tid) else {
                continue;
            };
            thread.leave(&mut self.batch);
            overlay.sampled.extend(thread.turns);
            overlay.release(u64::MAX, &mut self.batch.turns);
            if let Some(preload) = &mut self.preload {
                preload.forget_thread(thread.pid, tid, &mut self.batch);
            }
            self.pids.remove(&tid);
        }
    }

    pub fn take(&mut self, is_last: bool) -> Batch {
        let (time, holds_back) = (now(), self.has_preload() && !is_last);
        for (thread, overlay) in self.threads.values_mut() {
            if is_last {
                thread.end_wait();
            }
            overlay.sampled.extend(thread.turns.drain(..));
            let until = if holds_back {
                time.saturating_sub(HELD_BACK_NS)
            } else {
                u64::MAX
            };
            overlay.release(until, &mut self.batch.turns);
        }
        if let Some(preload) = &self.preload
            && (is_last || time - self.unfinished_marks_at >= UNFINISHED_MARKS_INTERVAL_NS)
        {
            self.unfinished_marks_at = time;
            preload.marks.add_unfinished(time, &mut self.batch);
        }
        self.batch
            .cpu_samples
            .retain(|sample| self.threads.contains_key(&sample.tid));
        std::mem::take(&mut self.batch)
    }
}

pub fn pause_for_work_since(cpu_ns: u64) -> Duration {
    Duration::from_nanos(thread_cpu_ns().saturating_sub(cpu_ns) * PAUSE_PER_WORK)
}
