//! The role of each thread, by what it does and by what its library is known to do.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};

use super::fetches::{self, Fetching};
use super::placement::Placement;
use super::polling;
use super::threads::{is_native_helper, is_seen_relaying, locking, own_work, requests};
use crate::analysis::frameworks::{self, Task, Thread};
use crate::recording::{Operation, Target};
use crate::timeline::{
    Activity, Block, MILLISECOND, Nanos, Other, SECOND, Span, ThreadId, Threads, Timeline, Wake,
};

/// A thread that works longer than this for each message is making data, not carrying it.
const RELAY_WORK_PER_MESSAGE: Nanos = 2 * MILLISECOND;

const LONGEST_SHUTDOWN: Nanos = 2 * SECOND;
/// For a worker that was not seen being told to stop.
const USUAL_SHUTDOWN: Nanos = 20 * MILLISECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Launches kernels, or is the main thread of a process that does.
    Trainer,
    /// Carries data between processes: a queue's feeder, the descriptor sharer, the pin thread.
    Relay,
    /// Makes batches, or helps a thread that does.
    Loader,
    Unknown,
}

impl Role {
    /// It works at its own pace, so a wait for it sees only the end of that work.
    pub fn is_producer(self) -> bool {
        matches!(self, Self::Loader | Self::Unknown)
    }
}

pub struct Roles {
    by_thread: HashMap<ThreadId, Role>,
    /// The placements that each trainer process is in.
    devices: HashMap<ThreadId, Vec<usize>>,
    /// For each worker process, the time between its starting up and its shutting down.
    in_service: HashMap<ThreadId, Span>,
    /// The threads of the libraries that talk to other ranks.
    collectives: HashSet<ThreadId>,
    /// By Python stack.
    tasks: HashMap<u32, Option<Task>>,
    /// Of the threads that mark their fetches.
    fetches: HashMap<ThreadId, Vec<(Span, Fetching)>>,
    locking: HashSet<u32>,
    /// Loaders in a trainer's own process that work for most of the time.
    saturated: HashSet<ThreadId>,
    polling: HashMap<ThreadId, Vec<Span>>,
    native_helpers: HashSet<ThreadId>,
    programs: HashSet<ThreadId>,
    /// Some stack is a compiler's.
    pub compiles: bool,
    /// Something was optimised or fetched, so the job is no server.
    pub trains: bool,
}

impl Roles {
    pub fn new(timeline: &Timeline, placements: &[Placement]) -> Self {
        let threads = &timeline.threads;
        let mut messages: HashMap<ThreadId, Nanos> = HashMap::default();
        for id in threads.ids() {
            for wake in &threads[id].wakes {
                let is_message = matches!(wake.target, Target::Pipe | Target::LocalSocket)
                    || wake.operation == Operation::Poll;
                if is_message && threads[wake.thread].process != threads[id].process {
                    *messages.entry(id).or_default() += 1;
                    *messages.entry(wake.thread).or_default() += 1;
                }
            }
        }
        let mut roles = HashMap::default();
        for (id, count) in messages {
            let count = count.max(requests(timeline, id));
            let is_helper = threads[id].process != id;
            if is_helper && own_work(timeline, id, timeline.extent) / count < RELAY_WORK_PER_MESSAGE
            {
                roles.insert(id, Role::Relay);
            }
        }
        let relays = threads
            .ids()
            .filter(|&id| threads[id].process != id && is_seen_relaying(timeline, id));
        roles.extend(relays.map(|id| (id, Role::Relay)));
        for run in timeline.submissions.runs() {
            roles.insert(run[0].thread, Role::Trainer);
            roles.insert(threads[run[0].thread].process, Role::Trainer);
        }
        let unseen = placements
            .iter()
            .filter(|placement| placement.lanes.is_empty());
        for &process in unseen.flat_map(|placement| &placement.processes) {
            roles.insert(process, Role::Trainer);
            for helper in threads
                .ids()
                .filter(|&id| threads[id].process == process && is_native_helper(timeline, id))
            {
                roles.entry(helper).or_insert(Role::Trainer);
            }
        }
        let mut devices: HashMap<ThreadId, Vec<usize>> = HashMap::default();
        for (device, placement) in placements.iter().enumerate() {
            for &process in &placement.processes {
                devices.entry(process).or_default().push(device);
            }
        }
        let mut tasks = HashMap::default();
        for sample in &timeline.records.python_samples {
            let classify = || frameworks::task_of(&timeline.catalog.python_frames(sample.stack));
            tasks.entry(sample.stack).or_insert_with(classify);
        }
        polling::add_loops(timeline, &mut tasks);
        let polling_of = |id| {
            let is_trainer = roles.get(&id) == Some(&Role::Trainer);
            (
                id,
                polling::of(timeline, id, is_trainer, |stack| *tasks.get(&stack)?),
            )
        };
        let polling = threads
            .ids()
            .map(polling_of)
            .filter(|(_, spans)| !spans.is_empty())
            .collect();
        let mut marks = timeline.records.marks.iter();
        let talks_to_ranks =
            |&id: &ThreadId| frameworks::thread(&threads[id].name) == Some(Thread::Collective);
        let mut roles = Self {
            locking: locking(timeline, tasks.keys().copied()),
            saturated: HashSet::default(),
            compiles: tasks.values().any(|&task| task == Some(Task::Compile)),
            native_helpers: threads
                .ids()
                .filter(|&id| is_native_helper(timeline, id))
                .collect(),
            programs: HashSet::default(),
            tasks,
            polling,
            trains: marks.any(|mark| frameworks::range(mark).is_some()),
            fetches: timeline
                .marks
                .threads()
                .map(|id| (id, fetches::of(timeline, id)))
                .collect(),
            collectives: threads.ids().filter(talks_to_ranks).collect(),
            by_thread: roles,
            devices,
            in_service: HashMap::default(),
        };
        roles.in_service = roles.find_service_times(timeline);
        let programs = threads
            .ids()
            .filter(|&id| roles.is_run_by_trainer(timeline, id));
        roles.programs = programs.collect();
        roles
    }

    pub(super) fn add_loaders(&mut self, timeline: &Timeline, loaders: Vec<ThreadId>) {
        let threads = &timeline.threads;
        let mut by_process: HashMap<ThreadId, Vec<ThreadId>> = HashMap::default();
        for &id in loaders
            .iter()
            .filter(|&&id| self.of(threads[id].process) == Role::Trainer)
        {
            let mut samples = timeline.samples.python(id).iter();
            if samples.any(|(_, sample)| self.task_in(sample.stack) == Some(Task::Loading)) {
                by_process.entry(threads[id].process).or_default().push(id);
            }
        }
        let is_saturated = |pool: &Vec<ThreadId>| {
            let lives = Span::union(
                pool.iter()
                    .map(|&id| threads[id].life().clip(timeline.known)),
            );
            let work = pool
                .iter()
                .map(|&id| own_work(timeline, id, timeline.known));
            work.sum::<Nanos>() * 2 > Span::total(&lives)
        };
        self.saturated = by_process
            .into_values()
            .filter(is_saturated)
            .flatten()
            .collect();
        self.by_thread
            .extend(loaders.into_iter().map(|id| (id, Role::Loader)));
    }

    pub fn of(&self, thread: ThreadId) -> Role {
        self.by_thread
            .get(&thread)
            .copied()
            .unwrap_or(Role::Unknown)
    }

    pub fn talks_to_ranks(&self, thread: ThreadId) -> bool {
        self.collectives.contains(&thread)
    }

    pub fn task_in(&self, stack: u32) -> Option<Task> {
        *self.tasks.get(&stack)?
    }

    pub fn takes_a_lock(&self, stack: u32) -> bool {
        self.locking.contains(&stack)
    }

    /// A trainer that waits for the interpreter lock behind such a loader would wait for its batch anyway.
    pub fn sets_the_pace(&self, thread: ThreadId) -> bool {
        self.saturated.contains(&thread)
    }

    pub fn polling(&self, thread: ThreadId) -> &[Span] {
        self.polling.get(&thread).map_or(&[], Vec::as_slice)
    }

    pub fn is_native_helper(&self, thread: ThreadId) -> bool {
        self.native_helpers.contains(&thread)
    }

    /// Whether the thread is, or serves, a program that a trainer runs and waits for again and again.
    pub fn is_program(&self, thread: ThreadId) -> bool {
        self.programs.contains(&thread)
    }

    fn is_run_by_trainer(&self, timeline: &Timeline, id: ThreadId) -> bool {
        let (threads, longest) = (
            &timeline.threads,
            (timeline.known.len() / 4).min(10 * SECOND),
        );
        let mut below = threads
            .lineage(id)
            .take_while(|&each| self.of(each) != Role::Trainer);
        below.any(|process| {
            let child = &threads[process];
            child
                .parent
                .is_some_and(|parent| self.of(parent) == Role::Trainer)
                && child.has_run_exec
                && !self.in_service.contains_key(&process)
                && child
                    .exited
                    .is_some_and(|exited| exited - child.born < longest)
        })
    }

    /// Tiles `span`.
    pub fn fetching(&self, thread: ThreadId, span: Span) -> impl Iterator<Item = (Span, Fetching)> {
        let tiles = self.fetches.get(&thread).map_or(&[][..], Vec::as_slice);
        let inside = tiles[span.overlapping(tiles, |tile| tile.0)].iter();
        let unmarked = tiles.is_empty().then_some((span, Fetching::Unknown));
        inside
            .map(move |&(tile, fetching)| (tile.clip(span), fetching))
            .chain(unmarked)
    }

    /// Whether `other` belongs to a process that trains beside the trainer's, on another device.
    pub fn is_peer(&self, threads: &Threads, trainer: ThreadId, other: ThreadId) -> bool {
        let [own, theirs] = [trainer, other].map(|id| self.devices.get(&threads[id].process));
        own.zip(theirs)
            .is_some_and(|(own, theirs)| own.iter().all(|device| !theirs.contains(device)))
    }

    /// A worker process starts its relays when it has its first batch to send.
    fn find_service_times(&self, timeline: &Timeline) -> HashMap<ThreadId, Span> {
        let threads = &timeline.threads;
        let first_launch = timeline.submissions.first_launch().unwrap_or(0);
        let mut in_service = HashMap::default();
        for relay in threads.ids().filter(|&id| self.of(id) == Role::Relay) {
            let id = threads[relay].process;
            if !self.of(id).is_producer() {
                continue;
            }
            let process = &threads[id];
            // Without stacks, the first batch cannot be told from the start-up before it.
            let is_told_apart =
                process.born > first_launch || !timeline.samples.python(id).is_empty();
            let start = if is_told_apart && !process.was_found {
                threads[relay].born
            } else {
                0
            };
            let end = process.exited.map_or(Nanos::MAX, |exited| {
                let ending = Span::new(exited - LONGEST_SHUTDOWN, exited);
                let last_wait = process.segments_in(ending).iter().rfind(|segment| {
                    matches!(segment.activity, Activity::Blocked(block) if block.target == Target::Pipe && (block.is_unresolved || self.is_wait_for_work(&block)))
                });
                last_wait.map_or(exited - USUAL_SHUTDOWN, |wait| wait.span.end)
            });
            in_service.entry(id).or_insert(Span::new(start, end));
        }
        in_service
    }

    /// By the thread's next stack sample.
    pub fn is_loading(&self, timeline: &Timeline, thread: ThreadId, moment: Nanos) -> bool {
        let samples = timeline.samples.python(thread);
        let sample = samples.get(samples.partition_point(|&(time, _)| time < moment));
        sample.is_some_and(|(_, sample)| self.task_in(sample.stack) == Some(Task::Loading))
    }

    pub fn is_starting_or_stopping(&self, process: ThreadId, moment: Nanos) -> bool {
        let in_service = self.in_service.get(&process);
        in_service.is_some_and(|span| !(span.start..span.end).contains(&moment))
    }

    /// When a worker process had its first batch ready.
    pub fn first_delivery(&self, process: ThreadId) -> Option<Nanos> {
        Some(self.in_service.get(&process)?.start)
    }

    /// For a producer's wake-up of another thread.
    pub fn is_hand_over(&self, wake: &Wake) -> bool {
        !self.of(wake.thread).is_producer() && wake.was_real_wait
    }

    /// For a producer's wait.
    pub fn is_wait_for_work(&self, block: &Block) -> bool {
        matches!(block.waker, Other::Thread(waker) if !self.of(waker).is_producer())
            && block.is_real_wait()
    }

    /// Whether a worker that waits for this thread is waiting for the trainer to want more.
    pub fn is_with_trainer(&self, threads: &Threads, thread: ThreadId, worker: ThreadId) -> bool {
        let is_in_another_process = threads[thread].process != threads[worker].process;
        self.of(thread) == Role::Trainer
            || is_in_another_process && self.of(threads[thread].process) == Role::Trainer
    }

    /// Whether the thread is not that of another trainer, or of one of its workers.
    pub fn serves(&self, threads: &Threads, id: ThreadId, trainers: &BTreeSet<ThreadId>) -> bool {
        let mut lineage = threads.lineage(id);
        lineage
            .find(|process| self.devices.contains_key(process))
            .is_none_or(|owner| trainers.contains(&owner))
    }

    /// The loaders that exchange batches with the trainer's side again and again, leaving out their helpers.
    pub fn workers(
        &self,
        timeline: &Timeline,
        trainers: &BTreeSet<ThreadId>,
        window: Span,
    ) -> Vec<ThreadId> {
        const FEWEST_EXCHANGES: usize = 2;
        let threads = &timeline.threads;
        let is_worker = |&id: &ThreadId| {
            let thread = &threads[id];
            if self.in_service.contains_key(&thread.process) {
                return id == thread.process && !thread.life().clip(window).is_empty();
            }
            let hand_overs = thread
                .wakes
                .iter()
                .filter(|wake| wake.time > window.start && self.is_hand_over(wake));
            let waits = thread.segments_in(window).iter().filter(|segment| {
                matches!(segment.activity, Activity::Blocked(block) if self.is_wait_for_work(&block))
            });
            hand_overs.count() + waits.count() >= FEWEST_EXCHANGES
                && own_work(timeline, id, window) > window.len() / 50
        };
        threads
            .ids()
            .filter(|&id| self.of(id) == Role::Loader && self.serves(threads, id, trainers))
            .filter(is_worker)
            .collect()
    }
}
