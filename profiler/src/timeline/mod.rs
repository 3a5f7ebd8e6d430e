//! Arranges a recording's records by thread and by GPU. It does no I/O and draws no conclusions
//! about blame, and it accepts any records, however absurd.

mod catalog;
mod cuda;
mod disks;
mod host;
mod marks;
mod rests;
mod rivals;
mod samples;
mod segment;
mod span;
mod threads;
mod timed_waits;
mod utilization;

pub use catalog::{Catalog, Subsystem};
pub use cuda::{DriverWait, Lane, Launch, Scope, Submissions};
pub use marks::Marked;
pub use rests::Resting;
pub use samples::Series;
pub use segment::{Activity, Block, InDriver, Other, Queue, Segment};
pub use span::{MICROSECOND, MILLISECOND, Nanos, SECOND, Span, seconds, time};
pub use threads::{ThreadId, Threads, Wake};
pub use utilization::{Gpu, Source, Window};

use std::collections::BTreeSet;

use crate::recording::{Batch, CudaCall, Recording, Start};
use disks::Requests;
use host::Host;
use marks::Marks;
use samples::Samples;

/// Events reach the file up to this long after they happen.
const DELIVERY_DELAY: Nanos = 300 * MILLISECOND;

pub struct Timeline<'a> {
    pub records: &'a Batch,
    pub start: Start,
    pub threads: Threads,
    pub catalog: Catalog<'a>,
    pub samples: Samples,
    pub host: Host<'a>,
    pub disk_requests: Requests,
    pub submissions: Submissions,
    pub marks: Marks<'a>,
    pub gpus: Vec<Gpu>,
    /// From the start of the job to the last moment that was recorded.
    pub extent: Span,
    /// The part of `extent` that has all its records.
    pub known: Span,
    /// In order: stretches without the threads' turns, which nothing in the focus depends on.
    pub left_out: Vec<Span>,
    /// The time to be answered for, which has no bounds in a whole recording.
    pub focus: Span,
    /// No part comes after it.
    pub is_last: bool,
    pub rests: Vec<Resting>,
    /// Where some events were dropped.
    pub lossy: Vec<Span>,
    /// Where whole chunks are gone, NVML's readings with them.
    pub missing: Vec<Span>,
    pub skipped_bytes: u64,
}

impl<'a> Timeline<'a> {
    pub fn new(recording: &'a Recording) -> Self {
        let records = &recording.records;
        let mut threads = Threads::new(records);
        let rests = rests::of(records, &threads);
        let submissions = Submissions::new(records, &rests, &mut threads);
        timed_waits::resolve(&mut threads, &submissions);

        let covered = records.coverage.iter();
        let covered = Span::union(covered.map(|chunk| Span::new(time(chunk.from), time(chunk.to))));
        let start = records.starts.first().map(|start| time(start.time));
        let start = start
            .or(covered.first().map(|first| first.start))
            .unwrap_or(0);
        let end = covered
            .last()
            .map(|last| last.end)
            .max(submissions.last_launch());
        let holes = covered.windows(2).map(|pair| (pair[0].end, pair[1].start));
        let losses = records.losses.iter();
        let left_out = recording.left_out.iter();
        Self {
            records,
            start: records.starts.first().cloned().unwrap_or_default(),
            samples: Samples::new(records, &threads),
            host: Host::new(records, &threads),
            disk_requests: Requests::new(records),
            marks: Marks::new(records, &threads),
            threads,
            catalog: Catalog::new(records),
            submissions,
            gpus: utilization::gpus(records),
            extent: Span::new(start, end.unwrap_or(start)),
            known: Span::new(start.max(time(recording.known_from)), end.unwrap_or(start)),
            left_out: Span::union(left_out.map(|each| Span::new(time(each.start), time(each.end)))),
            focus: Span::new(
                time(recording.focus.start),
                if recording.is_last() {
                    Nanos::MAX
                } else {
                    time(recording.focus.end)
                },
            ),
            is_last: recording.is_last() || !records.ends.is_empty(),
            rests,
            lossy: Span::union(losses.map(|loss| Span::new(time(loss.from), time(loss.to)))),
            missing: Span::union(holes.map(|(from, to)| Span::new(from - DELIVERY_DELAY, to))),
            skipped_bytes: recording.skipped_bytes,
        }
    }

    /// The records of calls to, and returns from, the driver's functions whose names are wanted.
    pub fn calls_to(&self, is_wanted: fn(&str) -> bool) -> impl Iterator<Item = &'a CudaCall> {
        let probes = self.records.cuda_probes.iter();
        let wanted = probes.filter(|probe| is_wanted(&probe.name));
        let symbols: BTreeSet<_> = wanted.map(|probe| probe.symbol).collect();
        let calls = self.records.cuda_calls.iter();
        calls.filter(move |call| symbols.contains(&call.symbol))
    }
}
