//! Names the cause of one piece of the critical path. A new cause is a new rule here.

use super::attribution::{Blame, Subject};
use super::cause::Cause;
use super::peers;
use crate::analysis::critical_path::{Piece, Pool};
use crate::analysis::frameworks::{self, Task};
use crate::analysis::idle::{Gap, Queued};
use crate::analysis::topology::{Role, Roles, Topology};
use crate::recording::{Operation, State, Target};
use crate::timeline::storage::{self, Place, Tier};
use crate::timeline::{
    Activity, Block, InDriver, MILLISECOND, Nanos, Other, Queue, Segment, Span, Timeline,
};

/// An idle CPU takes up a woken thread well within this, even in a virtual machine.
const WAKE_UP_LATENCY: Nanos = 2 * MILLISECOND;
/// The scheduler keeps threads that exchange messages on one CPU, however many are free.
const TAKING_TURNS: Nanos = MILLISECOND / 2;
/// For each CPU in a thread's mask: enough spare time outside it to have been worth having.
const SPARE_CPU: f64 = 0.3;
/// Even busy CPUs idle for this share, which on a big node adds up to many.
const LEFTOVER: f64 = 0.1;
/// A trainer that writes this much in one stall is saving, not logging.
const CHECKPOINT_BYTES: u64 = 4 << 20;
/// How long a save may copy and pickle before it writes.
const SAVE_REACH: Nanos = 2000 * MILLISECOND;

const fn unexplained(reason: &'static str) -> Blame {
    (Cause::Unknown, Subject::Unexplained(reason))
}

const fn whole(cause: Cause) -> Blame {
    (cause, Subject::Whole)
}

fn cause_of(tier: Tier) -> Cause {
    match tier {
        Tier::Disk => Cause::StorageDisk,
        Tier::Network => Cause::StorageNetwork,
        Tier::Fuse => Cause::StorageFuse,
    }
}

pub struct Rules<'a> {
    timeline: &'a Timeline<'a>,
    roles: &'a Roles,
}

impl<'a> Rules<'a> {
    pub fn new(
        Topology {
            timeline, roles, ..
        }: &'a Topology<'a>,
    ) -> Self {
        Self { timeline, roles }
    }

    /// What the kernel imposed comes first, then the task that the thread was at, then its activity.
    pub fn blame(&self, piece: &Piece, gap: &Gap) -> Blame {
        match gap.queued {
            Some(Queued::BehindCopy) => return (Cause::TrainerTransfer, Subject::Code),
            Some(Queued::Unexplained) => return unexplained("a launched kernel did not start"),
            None => {}
        }
        let Some(segment) = &piece.segment else {
            return unexplained(if piece.span.meets(&self.timeline.lossy) {
                "events were lost"
            } else if piece
                .span
                .meets(&self.timeline.threads[piece.chain.thread].shed)
            {
                "detail was shed in a storm of events"
            } else {
                "the chain of wake-ups could not be followed"
            });
        };
        if let Some(peer) = peers::blame(self.timeline, self.roles, piece, segment) {
            return peer;
        }
        if let Some(program) = self.program(piece) {
            return program;
        }
        let imposed = match &segment.activity {
            Activity::Queued(queue) => self.queued(piece, queue),
            Activity::Blocked(block) => storage::is_short_of_memory(block, &self.timeline.catalog)
                .then_some(whole(Cause::CpuMemory)),
            Activity::Running { .. } => piece
                .code
                .cpu
                .filter(|sample| sample.reclaiming)
                .map(|_| whole(Cause::CpuMemory)),
        };
        // Starting several workers at once crowds the CPUs, and that is the restart's own doing.
        // whyidle is busy then too, taking up the new workers.
        let is_crowding = |blame: &Blame| match blame.1 {
            Subject::Contender(Other::Thread(_) | Other::Idle | Other::Unknown) => true,
            Subject::Contender(other) => self.timeline.is_whyidle(other),
            _ => false,
        };
        let task = self
            .task(piece, segment, gap)
            .filter(|_| imposed.as_ref().is_none_or(is_crowding));
        task.or(imposed).unwrap_or_else(|| match &segment.activity {
            Activity::Blocked(block) if segment.in_driver.is_none() => self.blocked(piece, block),
            _ => self.working(piece, segment, gap),
        })
    }

    /// Whether the thread was the trainer, and not standing in for a loader.
    fn is_training(&self, piece: &Piece) -> bool {
        match piece.chain.pool {
            Some(pool) => pool == Pool::Training,
            None => {
                self.roles.of(piece.chain.thread) == Role::Trainer
                    && piece.code.task != Some(Task::Loading)
            }
        }
    }

    /// Whether the time went to making a batch. A thread whose role is not known gives no such sign.
    fn is_loading(&self, piece: &Piece) -> bool {
        let mut roles = piece.chain.threads().map(|id| self.roles.of(id));
        let awaited = piece.chain.wait.and_then(|wait| wait.task);
        [piece.code.task, awaited].contains(&Some(Task::Loading))
            || piece.chain.pool == Some(Pool::Loading)
            || roles.any(|role| matches!(role, Role::Loader | Role::Relay))
    }

    /// Whatever holds up a program that the trainer runs, the fix is not to wait for it.
    fn program(&self, piece: &Piece) -> Option<Blame> {
        let (chain, threads) = (&piece.chain, &self.timeline.threads);
        match chain.wait?.task {
            Some(Task::Compile) if !chain.holds_trainers_gil => Some(whole(Cause::TrainerCompile)),
            Some(Task::Program)
                if threads[chain.thread].process != threads[chain.root()].process =>
            {
                Some((Cause::TrainerWait, Subject::Program))
            }
            None if self.roles.is_program(chain.thread) => {
                Some((Cause::TrainerWait, Subject::Program))
            }
            _ => None,
        }
    }

    /// Gives nothing for the ordinary delay of a wake-up, which is part of the thread's own work.
    fn queued(&self, piece: &Piece, queue: &Queue) -> Option<Blame> {
        let Timeline { threads, host, .. } = self.timeline;
        let (thread, moment) = (piece.chain.thread, piece.span.start);
        let quota = || host.limits(threads, thread, moment)?.cpu.as_ref();
        let seems_throttled =
            quota().is_some_and(|quota| host.was_throttled(&quota.cgroup, moment));
        if queue.throttled || seems_throttled || queue.left_cpu_idle && quota().is_some() {
            return Some(whole(Cause::CpuQuota));
        }
        if queue.left_cpu_idle {
            return Some(unexplained("kept off an idle CPU"));
        }
        let is_ordinary = match queue.behind {
            Other::Idle => queue.duration < WAKE_UP_LATENCY && !queue.preempted,
            Other::Thread(_) => queue.duration < TAKING_TURNS,
            _ => false,
        };
        if is_ordinary {
            return None;
        }
        let mask = host.mask(threads, thread, moment);
        let outside = mask.map(|mask| {
            host.beyond(threads, thread, moment, |cpu| {
                mask.binary_search(&cpu).is_ok()
            })
        });
        let is_worth_having = mask.zip(outside).is_some_and(|(mask, outside)| {
            let count = outside.len() as f64;
            let least = (SPARE_CPU * count.min(mask.len() as f64)).max(LEFTOVER * count);
            !outside.is_empty()
                && host.idle_cpus(piece.span, |cpu| outside.binary_search(&cpu).is_ok())
                    >= Some(least)
        });
        Some(if is_worth_having {
            whole(Cause::CpuAffinity)
        } else {
            (Cause::CpuContention, Subject::Contender(queue.behind))
        })
    }

    /// Tasks that take in everything done on their behalf, computing and waiting alike.
    fn task(&self, piece: &Piece, segment: &Segment, gap: &Gap) -> Option<Blame> {
        let (thread, task) = (piece.chain.thread, piece.code.task);
        let is_between_epochs = |id| {
            self.roles
                .is_starting_or_stopping(self.timeline.threads[id].process, piece.span.start)
        };
        let is_behind_restart = matches!(segment.activity, Activity::Queued(Queue { behind: Other::Thread(other), .. }) if is_between_epochs(other));
        if task == Some(Task::Restart)
            || is_behind_restart
            || is_between_epochs(thread) && task != Some(Task::Loading)
        {
            return Some(whole(Cause::PipelineRestart));
        }
        if task == Some(Task::Compile) && self.is_training(piece) {
            return Some(whole(Cause::TrainerCompile));
        }
        let is_output = |operation| matches!(operation, Operation::Write | Operation::Sync);
        let writes_a_file = match segment.activity {
            Activity::Blocked(block) => is_output(block.operation) && block.target == Target::File,
            _ => piece
                .code
                .cpu
                .is_some_and(|sample| is_output(sample.operation()) && sample.file != 0),
        };
        let written = || {
            // The gap may be only the end of the stall, or a slice of it.
            let flushed = match segment.activity {
                Activity::Blocked(block) => block.flush_bytes,
                _ => 0,
            };
            self.timeline.threads[thread]
                .bytes_written_around(gap.span)
                .max(flushed)
        };
        let saves = writes_a_file && self.is_training(piece) && written() >= CHECKPOINT_BYTES;
        let has_file = || {
            let around = Span::new(gap.span.start - SAVE_REACH, gap.span.end + SAVE_REACH);
            !self.timeline.observed.switches
                || self.timeline.threads[thread].bytes_written_around(around) > 0
        };
        let is_saving = (task == Some(Task::Checkpoint)
            || task == Some(Task::Serialise) && has_file())
            && !piece.chain.holds_trainers_gil;
        let is_on_network = matches!(segment.activity, Activity::Blocked(block) if block.target == Target::NetworkSocket);
        if task == Some(Task::Output) && self.is_training(piece) && !is_on_network {
            return Some(whole(Cause::TrainerOutput));
        }
        (saves || is_saving).then_some(whole(Cause::TrainerCheckpoint))
    }

    fn working(&self, piece: &Piece, segment: &Segment, gap: &Gap) -> Blame {
        let role = self.roles.of(piece.chain.thread);
        let holds_up_trainer = role == Role::Trainer || piece.chain.holds_trainers_gil;
        let code = |cause| (cause, Subject::Code);
        let waiting = |on| (Cause::TrainerWait, Subject::Wait(on, None));
        match (role, segment.in_driver, piece.code.task) {
            (Role::Trainer, Some(_), _) if gap.after_sync => whole(Cause::TrainerSync),
            (Role::Trainer, _, Some(Task::Sync)) => whole(Cause::TrainerSync),
            (_, Some(InDriver::Copying), _) => code(Cause::TrainerTransfer),
            (Role::Trainer, Some(InDriver::Allocating), None) => waiting("the CUDA allocator"),
            (Role::Trainer, Some(InDriver::LoadingModule), None) => waiting("loading CUDA code"),
            _ if holds_up_trainer && self.is_collecting(piece) => code(Cause::TrainerGc),
            _ if piece.chain.holds_trainers_gil => code(Cause::TrainerGil),
            (Role::Trainer, ..) if gap.after_sync => whole(Cause::TrainerSync),
            (Role::Trainer, ..) if gap.within_burst => (Cause::TrainerLaunch, Subject::Launches),
            (_, Some(InDriver::Waiting), _) => unexplained("in a CUDA wait while no kernel ran"),
            (Role::Trainer, _, Some(Task::Program)) => code(Cause::TrainerWait),
            (Role::Trainer, _, Some(Task::Polling | Task::Receiving))
                if piece.span.meets(self.roles.polling(piece.chain.thread)) =>
            {
                waiting("spinning")
            }
            (_, _, Some(Task::Handoff)) if !self.timeline.observed.thread_states => (
                Cause::PipelineWait,
                Subject::Wait("a batch from the workers", None),
            ),
            (_, _, Some(Task::Handoff)) | (Role::Relay, _, None) => whole(Cause::PipelineHandoff),
            (Role::Trainer, ..) if self.is_mid_conversation(piece, segment) => {
                whole(Cause::PipelineHandoff)
            }
            _ => self.reading(piece, segment).unwrap_or_else(|| {
                code(if self.is_training(piece) {
                    Cause::TrainerCompute
                } else if self.is_loading(piece) {
                    Cause::PipelinePreprocess
                } else {
                    Cause::TrainerWait
                })
            }),
        }
    }

    /// The moments between two messages from a relay are too brief for samples to find.
    fn is_mid_conversation(&self, piece: &Piece, segment: &Segment) -> bool {
        let thread = &self.timeline.threads[piece.chain.thread];
        let is_message = |segment: &Segment| match segment.activity {
            Activity::Blocked(block) => {
                matches!(block.waker, Other::Thread(waker) if self.roles.of(waker) == Role::Relay)
            }
            _ => false,
        };
        let Span { start, end } = segment.span;
        let around = [
            Span::new(end - MILLISECOND, start),
            Span::new(end, start + MILLISECOND),
        ];
        around
            .iter()
            .all(|&span| !span.is_empty() && thread.segments_in(span).iter().any(is_message))
    }

    fn is_collecting(&self, piece: &Piece) -> bool {
        let symbol = piece
            .code
            .cpu
            .and_then(|sample| self.timeline.catalog.symbols.get(&sample.symbol));
        piece.code.python.is_some_and(|sample| sample.collecting)
            || symbol.is_some_and(|symbol| frameworks::is_garbage_collector(symbol))
    }

    /// CPU time inside a read or look-up: the cache's doing, unless the data had to be fetched.
    fn reading(&self, piece: &Piece, segment: &Segment) -> Option<Blame> {
        let catalog = &self.timeline.catalog;
        if let Activity::Running {
            copies: true,
            fetches,
        } = segment.activity
        {
            let tier = if fetches {
                Cause::StorageDisk
            } else {
                Cause::StorageCache
            };
            return Some((
                tier,
                Subject::Storage(Place::of_file(None, Operation::Read)),
            ));
        }
        let sample = piece.code.cpu?;
        let file = catalog.files.get(&sample.file)?;
        let file_system = catalog
            .mount_of(file)
            .map_or("", |mount| &mount.file_system);
        let is_input = matches!(sample.operation(), Operation::Read | Operation::Lookup);
        if !is_input || ["proc", "sysfs"].contains(&file_system) {
            return None;
        }
        let remote = storage::remote_tier(file, catalog).map(cause_of);
        let tier = match segment.activity {
            Activity::Running { fetches: true, .. } => remote.unwrap_or(Cause::StorageDisk),
            _ if sample.operation() == Operation::Lookup => remote.unwrap_or(Cause::StorageCache),
            _ => Cause::StorageCache,
        };
        Some((
            tier,
            Subject::Storage(Place::of_file(Some(file), sample.operation())),
        ))
    }

    fn blocked(&self, piece: &Piece, block: &Block) -> Blame {
        let catalog = &self.timeline.catalog;
        let is_training = self.is_training(piece);
        let (wait, on_network) = if !is_training && self.is_loading(piece) {
            (Cause::PipelineWait, Cause::StorageObject)
        } else {
            (Cause::TrainerWait, Cause::TrainerWait)
        };
        if let Some(tier) = storage::tier(block, catalog) {
            let is_output = matches!(block.operation, Operation::Write | Operation::Sync);
            let cause = if is_training && is_output {
                wait
            } else {
                cause_of(tier)
            };
            return (
                cause,
                Subject::Storage(Place::of_block(block, catalog, tier)),
            );
        }
        if matches!(block.target, Target::NetworkSocket | Target::Clients) {
            return (on_network, Subject::Peer(block.key));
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
            _ if block.waker == Other::Unknown && block.target != Target::Device => {
                return unexplained("the waker was not seen");
            }
            _ if block
                .timeout()
                .is_some_and(|timeout| block.duration >= timeout) =>
            {
                "a time-out"
            }
            (_, _, Target::Futex) => "a lock",
            (_, _, Target::Pipe) => "a pipe",
            (_, _, Target::LocalSocket) => "a local socket",
            (_, _, Target::File) => "a file lock",
            (_, _, Target::Device) => "a device",
            (_, _, Target::Terminal) => "a terminal",
            _ => return unexplained("blocked on something that was not identified"),
        };
        (wait, Subject::Wait(on, outsider))
    }
}
