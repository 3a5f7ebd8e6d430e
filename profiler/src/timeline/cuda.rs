//! When the job gave the GPU work, and when it waited for it.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use super::captures::Captures;
use super::duty_cycle::ProbesOff;
use super::segment::{InDriver, ThreadId};
use super::span::{Nanos, Span, time};
use super::stays::{self, CALL_OVERHEAD};
use super::threads::{Thread, Threads};
use crate::recording::{Batch, Call, CudaCall};

/// No thread id is reused within this.
const BURST_NS: u64 = 1_000_000;
/// Pessimistic: pageable memory over a narrow link.
const COPY_NANOS_PER_BYTE: Nanos = 1;
const LARGEST_RESULT: Nanos = 64 << 10;

/// Calls that are sure to have gone to one GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Lane {
    /// Of a process.
    Context(ThreadId, u64),
    /// Until it is seen to choose a context.
    Thread(ThreadId),
}

impl Lane {
    pub fn thread(self) -> ThreadId {
        let (Self::Context(thread, _) | Self::Thread(thread)) = self;
        thread
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Launch {
    pub time: Nanos,
    pub thread: ThreadId,
    pub stream: u64,
    pub function: u64,
}

/// Whose work a wait covers, within its process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Stream(u64),
    Context,
    /// What its stream had been given when it was recorded. The handle is 0 if it was not seen.
    Event(u64),
}

/// A call that says how work is ordered, and waits for nothing.
#[derive(Clone, Copy, Debug)]
pub struct Ordering {
    pub time: Nanos,
    pub thread: ThreadId,
    pub lane: Lane,
    pub order: Order,
}

#[derive(Clone, Copy, Debug)]
pub enum Order {
    Record {
        event: u64,
        stream: u64,
    },
    Await {
        event: u64,
        stream: u64,
    },
    /// By a query.
    Finished(Scope),
}

#[derive(Clone, Copy, Debug)]
pub struct DriverWait {
    pub thread: ThreadId,
    pub lane: Lane,
    pub scope: Scope,
    pub entered: Nanos,
    /// If the call waited longer than any copy explains: the last moment that it was seen waiting.
    pub waited_until: Option<Nanos>,
    /// If the call proves that the work in its scope was finished: by when.
    pub finished_by: Option<Nanos>,
    /// It waits for kernels, and copies no more than a result, as `.item()` does.
    pub is_sync: bool,
}

/// Each list is sorted by the time of the call.
#[derive(Default)]
pub struct Submissions {
    pub by_lane: BTreeMap<Lane, Vec<Launch>>,
    pub waits: Vec<DriverWait>,
    pub orderings: Vec<Ordering>,
    /// The device of a context, by CUDA's numbering within the process.
    pub ordinals: HashMap<Lane, u64>,
}

impl Submissions {
    pub(super) fn new(records: &Batch, off_periods: &[ProbesOff], threads: &mut Threads) -> Self {
        let mut by_thread: HashMap<ThreadId, Vec<&CudaCall>> = HashMap::default();
        for burst in records
            .cuda_calls
            .chunk_by(|a, b| a.tid == b.tid && a.time.abs_diff(b.time) < BURST_NS)
        {
            let id = threads.find_or_add(burst[0].tid, burst[0].pid, time(burst[0].time));
            by_thread.entry(id).or_default().extend(burst);
        }
        let (mut submissions, captures) = (Self::default(), Captures::of(&records.cuda_calls));
        for id in threads.ids() {
            let mut calls = by_thread.remove(&id).unwrap_or_default();
            calls.sort_by_key(|call| call.time);
            let thread = &mut threads[id];
            let last_call = calls.last().map(|call| time(call.time));
            if let Some(seen) = last_call.max(thread.wakes.last().map(|wake| wake.time))
                && records.losses.is_empty()
            {
                thread.was_running_at(seen);
            }
            calls.retain(|call| !captures.hold(call));
            let unwatched = off_periods
                .iter()
                .filter(|off| off.of_waits && off.process == thread.process && !calls.is_empty());
            let unwatched = Span::union(unwatched.map(|off| off.span));
            let mut caller = Caller {
                submissions: &mut submissions,
                id,
                thread,
                unwatched: &unwatched,
                lane: Lane::Thread(id),
                retained: None,
                copied_bytes: None,
                stays: Vec::new(),
            };
            let mut rest = &calls[..];
            while !rest.is_empty() {
                rest = &rest[caller.add_first(rest)..];
            }
            let found = caller.stays;
            stays::mark(thread, &found);
        }
        for launches in submissions.by_lane.values_mut() {
            launches.sort_by_key(|launch| launch.time);
        }
        submissions.waits.sort_by_key(|wait| wait.entered);
        submissions.orderings.sort_by_key(|ordering| ordering.time);
        submissions
    }

    pub fn launches_in(&self, lanes: &BTreeSet<Lane>) -> Vec<Launch> {
        let chosen: Vec<_> = lanes
            .iter()
            .filter_map(|lane| Some(&self.by_lane.get(lane)?[..]))
            .collect();
        let mut launches = chosen.concat();
        launches.sort_by_key(|launch| launch.time);
        launches
    }

    /// Runs of launches, each from one thread.
    pub fn runs(&self) -> impl Iterator<Item = &[Launch]> {
        let lanes = self.by_lane.values();
        lanes.flat_map(|launches| launches.chunk_by(|a, b| a.thread == b.thread))
    }

    pub fn first_launch(&self) -> Option<Nanos> {
        self.by_lane
            .values()
            .filter_map(|launches| Some(launches.first()?.time))
            .min()
    }

    pub fn last_launch(&self) -> Option<Nanos> {
        self.by_lane
            .values()
            .filter_map(|launches| Some(launches.last()?.time))
            .max()
    }
}

/// One thread, as its calls are gone through.
struct Caller<'a> {
    submissions: &'a mut Submissions,
    id: ThreadId,
    thread: &'a Thread,
    unwatched: &'a [Span],
    lane: Lane,
    /// The context that is chosen next after a device was asked for is that device's.
    retained: Option<u64>,
    /// Since the last launch or finished wait: a wait may be for these, not for a kernel.
    copied_bytes: Option<Nanos>,
    stays: Vec<(Span, InDriver)>,
}

impl Caller<'_> {
    /// Gives the number of calls that it took: one, or a loop of queries.
    fn add_first(&mut self, calls: &[&CudaCall]) -> usize {
        let call = calls[0];
        let (event, stream) = (call.function, call.stream);
        match call.call() {
            Call::Launch => {
                let launches = self.submissions.by_lane.entry(self.lane).or_default();
                launches.push(Launch {
                    time: time(call.time),
                    thread: self.id,
                    stream,
                    function: call.function,
                });
                self.copied_bytes = None;
            }
            kind @ (Call::Copy | Call::BlockingCopy | Call::UnsizedCopy) => {
                let bytes = time(if kind == Call::UnsizedCopy {
                    u64::MAX
                } else {
                    call.bytes
                });
                self.copied_bytes = Some(time((self.copied_bytes.unwrap_or(0) + bytes) as u64));
                self.add_wait(Scope::Stream(stream), calls);
            }
            Call::WaitForStream => self.add_wait(Scope::Stream(stream), calls),
            Call::WaitForContext => self.add_wait(Scope::Context, calls),
            Call::WaitForEvent => self.add_wait(Scope::Event(event), calls),
            Call::Pending | Call::Finished => return self.add_queries(stays::polling(calls)),
            Call::RecordEvent => self.add_ordering(call, Order::Record { event, stream }),
            Call::AwaitEvent => self.add_ordering(call, Order::Await { event, stream }),
            Call::Allocate => self.add_stay(self.stay_in(calls), InDriver::Allocating),
            Call::LoadModule => self.add_stay(self.stay_in(calls), InDriver::LoadingModule),
            Call::RetainDevice => self.retained = Some(call.function),
            Call::SetContext if call.function != 0 => {
                self.lane = Lane::Context(self.thread.process, call.function);
                if let Entry::Vacant(new) = self.submissions.ordinals.entry(self.lane)
                    && let Some(ordinal) = self.retained.take()
                {
                    new.insert(ordinal);
                }
            }
            _ => {}
        }
        1
    }

    fn stay_in(&self, calls: &[&CudaCall]) -> Option<Span> {
        let stay = Span::new(
            time(calls[0].time),
            stays::return_of(calls[0], &calls[1..])?,
        );
        (!stay.meets(self.unwatched)).then_some(stay)
    }

    fn add_stay(&mut self, stay: Option<Span>, doing: InDriver) {
        let is_outermost = |stay: &Span| {
            self.stays
                .last()
                .is_none_or(|last| last.0.end <= stay.start)
        };
        self.stays
            .extend(stay.filter(is_outermost).map(|stay| (stay, doing)));
    }

    /// Gives `until` if no copy explains so long a wait.
    fn beyond_copying(&self, entered: Nanos, until: Nanos) -> Option<Nanos> {
        let copying = CALL_OVERHEAD + self.copied_bytes.unwrap_or(0) * COPY_NANOS_PER_BYTE;
        (until - entered > copying).then_some(until)
    }

    fn add_wait(&mut self, scope: Scope, calls: &[&CudaCall]) {
        let (entered, stay) = (time(calls[0].time), self.stay_in(calls));
        let waited_until = stay.and_then(|stay| {
            self.beyond_copying(entered, stays::last_seen_waiting(self.thread, stay))
        });
        let is_copy = matches!(calls[0].call(), Call::Copy | Call::UnsizedCopy);
        let finishes = scope != Scope::Event(0) && (!is_copy || waited_until.is_some());
        // Without return probes, the thread's next call shows that this one had returned.
        let left = stay
            .map(|stay| stay.end)
            .or(calls.get(1).map(|next| time(next.time)));
        let wait = DriverWait {
            waited_until,
            finished_by: left.filter(|_| finishes),
            is_sync: !is_copy && self.copies_only_a_result(),
            ..self.wait(scope, entered)
        };
        self.push(wait, stay, finishes);
    }

    /// Only a loop is a wait. A lone query of a copy's event would pass for a long kernel.
    fn add_queries(&mut self, queries: &[&CudaCall]) -> usize {
        let (first, last) = (queries[0], queries[queries.len() - 1]);
        let scope = match first.function {
            0 => Scope::Stream(first.stream),
            event => Scope::Event(event),
        };
        let finishes = last.call() == Call::Finished;
        let pending = &queries[..queries.len() - usize::from(finishes)];
        if let [_, .., last_pending] = pending {
            let stay = Span::new(time(first.time), time(last.time));
            let wait = DriverWait {
                waited_until: self.beyond_copying(stay.start, time(last_pending.time)),
                finished_by: finishes.then_some(stay.end),
                is_sync: finishes && self.copies_only_a_result(),
                ..self.wait(scope, stay.start)
            };
            self.push(wait, Some(stay), finishes);
        } else if finishes {
            self.add_ordering(last, Order::Finished(scope));
        }
        queries.len()
    }

    fn copies_only_a_result(&self) -> bool {
        self.copied_bytes.unwrap_or(0) <= LARGEST_RESULT
    }

    fn wait(&self, scope: Scope, entered: Nanos) -> DriverWait {
        DriverWait {
            thread: self.id,
            lane: self.lane,
            scope,
            entered,
            waited_until: None,
            finished_by: None,
            is_sync: false,
        }
    }

    fn push(&mut self, wait: DriverWait, stay: Option<Span>, finishes: bool) {
        self.submissions.waits.push(wait);
        let is_copying = self.copied_bytes.is_some() && wait.waited_until.is_none();
        self.add_stay(
            stay,
            if is_copying {
                InDriver::Copying
            } else {
                InDriver::Waiting
            },
        );
        if finishes {
            self.copied_bytes = None;
        }
    }

    fn add_ordering(&mut self, call: &CudaCall, order: Order) {
        self.submissions.orderings.push(Ordering {
            time: time(call.time),
            thread: self.id,
            lane: self.lane,
            order,
        });
    }
}
