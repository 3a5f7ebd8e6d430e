//! What advice needs to know about one loader.

use std::collections::BTreeMap;

use super::intervals::Intervals;
use super::loaders::Loader;
use super::sums::add_up;
use crate::analysis::classify::Cause;
use crate::analysis::frameworks::Task;
use crate::analysis::idle::Measured;
use crate::analysis::steps::median;
use crate::analysis::topology::Fetching;
use crate::recording::{Call, Memory};
use crate::timeline::{Span, ThreadId, Timeline, time};

#[derive(Default)]
pub struct LoaderTotals {
    pub workers: usize,
    /// How many were started in the window.
    pub starts: usize,
    /// The idle time of its stage.
    pub idle: BTreeMap<Cause, f64>,
    pub worker: Option<ThreadId>,
    /// The Python stacks of a worker at its work, and of the trainer in a fetch.
    pub working: Option<u32>,
    pub fetching: Option<u32>,
    /// Any stack of the trainer's, which shows whose loop it is in.
    pub training: Option<u32>,
    pub is_marked: bool,
    /// What the trainer copies to the GPU after each fetch.
    pub batch_bytes: Option<u64>,
    /// Forked workers cannot do that.
    pub uses_the_gpu: bool,
    pub room: Option<Room>,
}

/// In bytes.
#[derive(Clone, Copy)]
pub struct Room {
    /// The least that was seen.
    pub available: u64,
    pub shm_size: Option<u64>,
    /// The most that was seen.
    pub shm_free: u64,
    pub of_a_worker: Option<u64>,
}

impl Room {
    fn with(self, other: Self) -> Self {
        Self {
            available: self.available.min(other.available),
            shm_size: self.shm_size.or(other.shm_size),
            shm_free: self.shm_free.max(other.shm_free),
            of_a_worker: self.of_a_worker.max(other.of_a_worker),
        }
    }

    fn of(
        timeline: &Timeline,
        trainer: ThreadId,
        workers: &[ThreadId],
        window: Span,
    ) -> Option<Self> {
        let threads = &timeline.threads;
        let room = |reading: &Memory| {
            let id = threads.find(reading.pid, time(reading.time))?;
            let is_worker = workers.contains(&id);
            (is_worker || id == threads[trainer].process).then_some(Self {
                available: reading.available,
                shm_size: reading.shm_size,
                shm_free: reading.shm_free,
                of_a_worker: reading.private.filter(|_| is_worker),
            })
        };
        let readings = timeline.records.memory.iter();
        readings
            .filter(|each| window.contains(time(each.time)))
            .filter_map(room)
            .reduce(Self::with)
    }
}

impl LoaderTotals {
    pub fn of(measured: &Measured, loader: &Loader, intervals: &Intervals, window: Span) -> Self {
        let topology = measured.placed.topology;
        let timeline = topology.timeline;
        let fetcher = measured.fetcher();
        let stack = |id: ThreadId, tasks: &[Task]| {
            let mut stacks = loader
                .spans
                .iter()
                .flat_map(|&span| timeline.samples.python_in(id, span))
                .map(|each| each.1.stack);
            let is_at = |&stack: &u32| {
                topology
                    .roles
                    .task_in(stack)
                    .is_some_and(|task| tasks.contains(&task))
            };
            stacks
                .clone()
                .find(is_at)
                .or_else(|| stacks.next().filter(|_| id != fetcher))
        };
        let mut idle = BTreeMap::new();
        for &span in &loader.spans {
            add_up(&mut idle, intervals.seconds_by_cause(span));
        }
        let own = loader
            .fetches
            .iter()
            .filter(|tile| tile.1 == Fetching::OnItsOwn);
        let mut launching = own.filter(|tile| {
            !tile
                .0
                .overlapping(&measured.launches, |launch| Span::at(launch.time))
                .is_empty()
        });
        let is_new = |&&id: &&ThreadId| {
            !timeline.threads[id].was_found && window.contains(timeline.threads[id].born)
        };
        Self {
            workers: loader.count,
            starts: loader.workers.iter().filter(is_new).count(),
            idle,
            worker: loader.workers.first().copied(),
            working: loader
                .workers
                .iter()
                .find_map(|&id| stack(id, &[Task::Loading])),
            fetching: stack(fetcher, &[Task::Loading, Task::Handoff]),
            training: loader
                .fetches
                .get(loader.fetches.len() / 2)
                .and_then(|fetch| {
                    let samples = timeline.samples.python(fetcher);
                    Some(
                        samples
                            .get(samples.partition_point(|each| each.0 < fetch.0.start))?
                            .1
                            .stack,
                    )
                }),
            is_marked: !loader.fetches.is_empty(),
            batch_bytes: batch_bytes(timeline, fetcher, loader),
            uses_the_gpu: launching.nth(1).is_some(),
            room: Room::of(timeline, measured.trainer, &loader.workers, window),
        }
    }

    pub fn merge(&mut self, later: Self) {
        self.workers = self.workers.max(later.workers);
        self.starts += later.starts;
        add_up(&mut self.idle, later.idle);
        self.worker = later.worker.or(self.worker);
        self.working = later.working.or(self.working);
        self.fetching = later.fetching.or(self.fetching);
        self.training = later.training.or(self.training);
        self.is_marked |= later.is_marked;
        self.batch_bytes = self.batch_bytes.max(later.batch_bytes);
        self.uses_the_gpu |= later.uses_the_gpu;
        self.room = self.room.into_iter().chain(later.room).reduce(Room::with);
    }
}

fn batch_bytes(timeline: &Timeline, trainer: ThreadId, loader: &Loader) -> Option<u64> {
    loader.fetches.first()?;
    let tid = timeline.threads[trainer].tid;
    let mut by_fetch = vec![0_u64; loader.fetches.len()];
    let calls = timeline.records.cuda_calls.iter();
    for copy in calls
        .filter(|call| call.tid == tid && matches!(call.call(), Call::Copy | Call::BlockingCopy))
    {
        let begun = loader
            .fetches
            .partition_point(|tile| tile.0.start <= time(copy.time));
        if begun > 0 && Span::at(time(copy.time)).meets(&loader.spans) {
            by_fetch[begun - 1] = by_fetch[begun - 1].saturating_add(copy.bytes);
        }
    }
    median(by_fetch.into_iter().filter(|&bytes| bytes > 0))
}
