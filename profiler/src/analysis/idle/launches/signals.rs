//! What the driver calls prove about the GPU's queues, in order of time.

use foldhash::HashMap;

use super::inputs::Inputs;
use crate::timeline::{DriverWait, Nanos, Order, Ordering, SECOND, Scope, Span, ThreadId};

/// Streams and functions are numbered as they appear.
#[derive(Clone, Copy, Debug)]
pub enum Signal {
    Launch {
        stream: u32,
        function: u32,
        index: u32,
    },
    /// The stream waits for the work in another, but for its last `later` launches.
    Await {
        stream: u32,
        on: u32,
        later: u32,
    },
    Drained(Drained),
}

/// What a process had launched by a given time is finished, but for the last `later` launches.
#[derive(Clone, Copy, Debug)]
pub struct Drained {
    pub process: ThreadId,
    /// Absent for all of them.
    pub stream: Option<u32>,
    pub launched_by: Nanos,
    pub later: u32,
    /// So the work ended just now, and no sooner.
    pub has_waited: bool,
}

#[derive(Default)]
pub struct Signals {
    pub timed: Vec<(Nanos, Signal)>,
    /// From a launch to the end of a wait that had to wait for it: busy throughout.
    pub holds: Vec<Span>,
    /// The launches of each function.
    pub counts: Vec<usize>,
    /// Of each stream.
    processes: Vec<ThreadId>,
    launches: usize,
    held_launches: usize,
}

impl Signals {
    pub fn new(inputs: &Inputs) -> Self {
        let process_of = |thread: ThreadId| inputs.threads[thread].process;
        let mut reader = Reader::default();
        let calls = inputs.launches.len() + inputs.waits.len();
        reader.signals.timed.reserve(calls);
        let mut functions: HashMap<u64, u32> = HashMap::default();
        let (mut waits, mut orderings) = (
            inputs.waits.iter().peekable(),
            inputs.orderings.iter().peekable(),
        );
        let mut read_until = |reader: &mut Reader, moment: Nanos| loop {
            let next_wait = waits.peek().map_or(moment, |wait| wait.entered.min(moment));
            if let Some(ordering) = orderings.next_if(|each| each.time < next_wait) {
                reader.add_ordering(ordering, process_of(ordering.thread));
            } else if let Some(wait) = waits.next_if(|wait| wait.entered < moment) {
                reader.add_wait(wait, process_of(wait.thread));
            } else {
                break;
            }
        };
        for (index, launch) in inputs.launches.iter().enumerate() {
            read_until(&mut reader, launch.time);
            let stream = reader.number(process_of(launch.thread), launch.stream);
            let counts = &mut reader.signals.counts;
            let function = *functions.entry(launch.function).or_insert_with(|| {
                counts.push(0);
                counts.len() as u32 - 1
            });
            counts[function as usize] += 1;
            let index = index as u32;
            reader.signals.timed.push((
                launch.time,
                Signal::Launch {
                    stream,
                    function,
                    index,
                },
            ));
            reader.streams[stream as usize].launches += 1;
            reader.extend(stream, launch.time).count += 1;
        }
        read_until(&mut reader, Nanos::MAX);
        let mut signals = reader.signals;
        signals.launches = inputs.launches.len();
        signals.timed.sort_by_key(|&(time, _)| time);
        signals.holds = Span::union(signals.holds);
        signals
    }

    pub fn covers(&self, drained: &Drained, stream: u32) -> bool {
        drained
            .stream
            .map_or(self.processes[stream as usize] == drained.process, |its| {
                its == stream
            })
    }

    pub fn held_until(&self) -> Nanos {
        self.holds.last().map_or(0, |hold| hold.end)
    }

    /// The work per launch, if the job waits for most of what it launches.
    pub fn cost_by_waits(&self) -> Option<f64> {
        let enough = self.held_launches * 5 >= self.launches * 4;
        enough.then(|| Span::total(&self.holds) as f64 / self.held_launches as f64)
    }
}

/// Launches that no wait has covered yet.
#[derive(Clone, Copy)]
struct Pending {
    count: u32,
    earliest: Nanos,
    latest: Nanos,
}

#[derive(Default)]
struct Stream {
    launches: u32,
    pending: Option<Pending>,
}

/// How a stream stood when an event was recorded in it.
#[derive(Clone, Copy)]
struct Recorded {
    stream: u32,
    launches: u32,
    latest: Option<Nanos>,
}

#[derive(Default)]
struct Reader {
    signals: Signals,
    numbers: HashMap<(ThreadId, u64), u32>,
    streams: Vec<Stream>,
    /// Those with pending launches.
    open: Vec<u32>,
    events: HashMap<(ThreadId, u64), Recorded>,
}

impl Reader {
    fn number(&mut self, process: ThreadId, handle: u64) -> u32 {
        *self.numbers.entry((process, handle)).or_insert_with(|| {
            self.signals.processes.push(process);
            self.streams.push(Stream::default());
            self.streams.len() as u32 - 1
        })
    }

    fn extend(&mut self, stream: u32, launched: Nanos) -> &mut Pending {
        let pending = self.streams[stream as usize]
            .pending
            .get_or_insert_with(|| {
                self.open.push(stream);
                Pending {
                    count: 0,
                    earliest: launched,
                    latest: launched,
                }
            });
        pending.latest = pending.latest.max(launched);
        pending
    }

    /// The event's stream, the launches that it has had since, and the last one before if that is pending.
    fn event(&self, process: ThreadId, handle: u64) -> Option<(u32, u32, Option<Nanos>)> {
        let recorded = self.events.get(&(process, handle))?;
        let stream = &self.streams[recorded.stream as usize];
        let is_pending = |&latest: &Nanos| stream.pending.is_some_and(|its| its.earliest <= latest);
        Some((
            recorded.stream,
            stream.launches - recorded.launches,
            recorded.latest.filter(is_pending),
        ))
    }

    fn add_ordering(&mut self, ordering: &Ordering, process: ThreadId) {
        match ordering.order {
            Order::Record { event, stream } => {
                let stream = self.number(process, stream);
                let Stream { launches, pending } = self.streams[stream as usize];
                let latest = pending.map(|pending| pending.latest);
                self.events.insert(
                    (process, event),
                    Recorded {
                        stream,
                        launches,
                        latest,
                    },
                );
            }
            Order::Await { event, stream } => {
                if let Some((on, later, Some(latest))) = self.event(process, event) {
                    let stream = self.number(process, stream);
                    // A wait for this stream is now a wait for those launches too.
                    let awaited = self.streams[on as usize].pending.as_mut();
                    let moved = awaited.map_or(0, |its| {
                        let kept = its.count.min(later);
                        std::mem::replace(&mut its.count, kept) - kept
                    });
                    self.extend(stream, latest).count += moved;
                    self.signals
                        .timed
                        .push((ordering.time, Signal::Await { stream, on, later }));
                }
            }
            Order::Finished(scope) => {
                let wait = DriverWait {
                    thread: ordering.thread,
                    lane: ordering.lane,
                    scope,
                    entered: ordering.time,
                    waited_until: None,
                    finished_by: Some(ordering.time),
                    is_sync: false,
                };
                self.add_wait(&wait, process);
            }
        }
    }

    fn add_wait(&mut self, wait: &DriverWait, process: ThreadId) {
        let (stream, later, last, finished_by) = match wait.scope {
            Scope::Stream(handle) => (
                Some(self.number(process, handle)),
                0,
                None,
                wait.finished_by,
            ),
            Scope::Context => (None, 0, None, wait.finished_by),
            Scope::Event(handle) => match self.event(process, handle) {
                Some((stream, later, Some(last))) => {
                    (Some(stream), later, Some(last), wait.finished_by)
                }
                Some(_) => return,
                // It may have been recorded anywhere.
                None => (None, 0, None, None),
            },
        };
        if wait.waited_until.is_none() && finished_by.is_none() {
            return;
        }
        let drained = Drained {
            process,
            stream,
            launched_by: wait.entered,
            later,
            has_waited: wait.waited_until.is_some(),
        };
        let covered = self.cover(&drained, last);
        if let Some(until) = wait.waited_until {
            self.hold(&covered, Span::new(wait.entered, until));
        }
        let timed = &mut self.signals.timed;
        timed.extend(finished_by.map(|time| (time, Signal::Drained(drained))));
    }

    /// Takes the pending launches that a wait is for. `last` is the last of them, if others follow.
    fn cover(&mut self, drained: &Drained, last: Option<Nanos>) -> Vec<Pending> {
        let mut covered = Vec::new();
        self.open.retain(|&stream| {
            let place = &mut self.streams[stream as usize].pending;
            if let Some(pending) = place.take_if(|_| self.signals.covers(drained, stream)) {
                let latest = last.unwrap_or(pending.latest);
                let count = pending.count.saturating_sub(drained.later);
                covered.push(Pending {
                    count,
                    latest,
                    ..pending
                });
                *place = (drained.later > 0).then_some(Pending {
                    count: pending.count - count,
                    earliest: latest + 1,
                    ..pending
                });
            }
            place.is_some()
        });
        covered
    }

    fn hold(&mut self, covered: &[Pending], waiting: Span) {
        let Some(latest) = covered.iter().map(|pending| pending.latest).max() else {
            // Its stream was behind another, in a way that was not seen.
            let is_any_pending = !self.open.is_empty();
            return self.signals.holds.extend(is_any_pending.then_some(waiting));
        };
        self.signals.holds.push(Span::new(latest, waiting.end));
        // One wait at the end of a run says nothing of the gaps between its launches.
        let recent = covered
            .iter()
            .filter(|pending| latest - pending.earliest <= SECOND.max(waiting.end - latest));
        self.signals.held_launches += recent.map(|pending| pending.count as usize).sum::<usize>();
    }
}
