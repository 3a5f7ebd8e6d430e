//! Arranges a recording's records by thread and by GPU. It does no I/O and draws no conclusions
//! about blame, and it accepts any records, however absurd.

mod captures;
mod catalog;
mod contenders;
mod cuda;
mod disks;
mod duty_cycle;
mod host;
mod marks;
mod observed;
mod samples;
mod segment;
mod span;
mod stays;
pub mod storage;
mod threads;
mod timed_waits;
mod utilization;

pub use catalog::Catalog;
pub use cuda::{DriverWait, Lane, Launch, Order, Ordering, Scope, Submissions};
pub use duty_cycle::ProbesOff;
pub use marks::Marked;
pub use samples::Series;
pub use segment::{Activity, Block, InDriver, Other, Queue, Segment, ThreadId};
pub use span::{MICROSECOND, MILLISECOND, Nanos, SECOND, Span, seconds, time};
pub use threads::{Threads, Wake};
pub use utilization::{Gpu, Source, Window};

use std::collections::BTreeSet;

use crate::recording::{Batch, COLLECTOR_STOPPED, Cost, CudaCall, Excerpt};
use disks::Requests;
use host::Host;
use marks::Marks;
use observed::{Job, Observed};
use samples::Samples;

/// Events reach the file up to this long after they happen.
const DELIVERY_DELAY: Nanos = 300 * MILLISECOND;
/// By then whyidle has found every process that was at work when it attached.
const FIRST_SEARCH: Nanos = 5 * SECOND;

pub struct Timeline<'a> {
    pub records: &'a Batch,
    pub observed: Observed,
    pub job: Job,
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
    /// Of the time that all the excerpts answer for. Only a delay or a range puts it after the recording's start.
    pub asked_from: Nanos,
    /// No excerpt comes after it.
    pub is_last: bool,
    pub off_periods: Vec<ProbesOff>,
    /// Where some events were dropped.
    pub lossy: Vec<Span>,
    /// Where whole chunks are gone, NVML's readings with them.
    pub missing: Vec<Span>,
    pub skipped_bytes: u64,
}

impl<'a> Timeline<'a> {
    pub fn new(excerpt: &'a Excerpt) -> Self {
        let records = &excerpt.records;
        let (observed, job) = observed::of(records);
        let mut threads = Threads::new(records, observed, &job);
        let off_periods = duty_cycle::of(records, &threads);
        let submissions = Submissions::new(records, &off_periods, &mut threads);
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
        let left_out = excerpt.left_out.iter();
        let catalog = Catalog::new(records);
        Self {
            records,
            observed,
            job,
            samples: Samples::new(records, &threads, &catalog),
            host: Host::new(records, &threads, observed),
            disk_requests: Requests::new(records),
            marks: Marks::new(records, &threads),
            threads,
            catalog,
            submissions,
            gpus: utilization::gpus(records),
            extent: Span::new(start, end.unwrap_or(start)),
            known: Span::new(start.max(time(excerpt.known_from)), end.unwrap_or(start)),
            left_out: Span::union(left_out.map(|each| Span::new(time(each.start), time(each.end)))),
            focus: Span::new(
                time(excerpt.focus.start),
                if excerpt.focus.end == u64::MAX {
                    Nanos::MAX
                } else {
                    time(excerpt.focus.end)
                },
            ),
            asked_from: start.max(time(excerpt.part.start)),
            is_last: excerpt.is_last() || !records.ends.is_empty(),
            off_periods,
            lossy: Span::union(losses.map(|loss| Span::new(time(loss.from), time(loss.to)))),
            missing: Span::union(holes.map(|(from, to)| Span::new(from - DELIVERY_DELAY, to))),
            skipped_bytes: excerpt.skipped_bytes,
        }
    }

    /// From the start of the job, or of the part that is asked about, to its end.
    pub fn recorded(&self) -> Span {
        Span::new(self.asked_from, self.job.end.unwrap_or(self.extent.end))
    }

    pub fn is_truncated(&self) -> bool {
        let mut warnings = self.records.warnings.iter();
        self.job.end.is_none()
            || self.skipped_bytes > 0
            || warnings.any(|said| said == COLLECTOR_STOPPED)
    }

    pub fn lost_events(&self) -> u64 {
        let losses = self.records.losses.iter();
        let losses = losses.filter(|loss| {
            time(loss.to) >= self.asked_from || self.asked_from == self.extent.start
        });
        losses.fold(0, |sum, loss| sum.saturating_add(loss.events))
    }

    /// Absent if whyidle's own cost was not recorded.
    pub fn own_cost_s(&self, nanos: fn(&Cost) -> u64) -> Option<f64> {
        let costs = self.records.costs.iter();
        costs
            .map(|cost| seconds(time(nanos(cost))))
            .reduce(|a, b| a + b)
    }

    /// Whether the thread was at work before the recording began.
    pub fn predates_recording(&self, thread: ThreadId) -> bool {
        self.threads[thread].was_found && !self.observed.job_start
    }

    /// When whyidle began to follow these processes, if they took up their work after it had attached.
    /// Their start-up is then in the recording.
    pub fn arrival(&self, processes: &BTreeSet<ThreadId>) -> Option<Nanos> {
        let first = processes.iter().map(|&id| self.threads[id].born).min();
        first.filter(|&born| !self.observed.job_start && born > self.extent.start + FIRST_SEARCH)
    }

    pub fn is_whyidle(&self, other: Other) -> bool {
        matches!(other, Other::Outsider(_)) && self.name_of(other).starts_with("whyidle")
    }

    pub fn name_of(&self, other: Other) -> String {
        match other {
            Other::Thread(id) => self.threads[id].name.clone(),
            Other::Outsider(pid) | Other::Kernel(pid) => {
                let outsider = self.catalog.outsiders.get(&pid);
                outsider.map_or_else(|| format!("process {pid}"), |found| found.name.clone())
            }
            Other::Interrupt | Other::Idle | Other::Unknown => String::new(),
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
