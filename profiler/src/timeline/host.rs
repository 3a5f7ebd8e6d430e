//! What each thread was allowed to use at each moment, and which CPUs were free.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::observed::Observed;
use super::segment::ThreadId;
use super::span::{MILLISECOND, Nanos, Span, time};
use super::threads::Threads;
use crate::recording::{Batch, CpuIdleness, Identity, Limits, Throttling};

type History<'a, T> = HashMap<ThreadId, Vec<(Nanos, &'a T)>>;

pub struct Host<'a> {
    masks: History<'a, [u32]>,
    limits: History<'a, Limits>,
    identities: History<'a, Identity>,
    idleness: Vec<&'a CpuIdleness>,
    throttlings: HashMap<&'a str, Vec<&'a Throttling>>,
}

impl<'a> Host<'a> {
    pub(super) fn new(records: &'a Batch, threads: &Threads, observed: Observed) -> Self {
        let mut idleness: Vec<_> = records.cpu_idleness.iter().collect();
        idleness.sort_by_key(|reading| reading.time);
        let mut throttlings: HashMap<&str, Vec<_>> = HashMap::default();
        // Switches time throttling exactly, and these counters only roughly.
        for reading in records.throttlings.iter().filter(|_| !observed.switches) {
            throttlings
                .entry(&reading.cgroup)
                .or_default()
                .push(reading);
        }
        Self {
            throttlings,
            identities: history(
                threads,
                records
                    .identities
                    .iter()
                    .map(|each| (each.pid, each.time, each)),
            ),
            masks: history(
                threads,
                records
                    .affinities
                    .iter()
                    .map(|each| (each.tid, each.time, &each.cpus[..])),
            ),
            limits: history(
                threads,
                records
                    .limits
                    .iter()
                    .map(|each| (each.pid, each.time, each)),
            ),
            idleness,
        }
    }

    pub fn online_cpus(&self) -> &'a [u32] {
        self.idleness.first().map_or(&[], |reading| &reading.cpus)
    }

    pub fn mask(&self, threads: &Threads, thread: ThreadId, moment: Nanos) -> Option<&'a [u32]> {
        inherited(&self.masks, threads, thread, moment)
    }

    pub fn limits(&self, threads: &Threads, thread: ThreadId, moment: Nanos) -> Option<&'a Limits> {
        inherited(&self.limits, threads, thread, moment)
    }

    /// The CPUs that the thread's cpuset allows, and that it does not have.
    pub fn beyond(
        &self,
        threads: &Threads,
        thread: ThreadId,
        moment: Nanos,
        has: impl Fn(u32) -> bool,
    ) -> Vec<u32> {
        let cpuset = self
            .limits(threads, thread, moment)
            .map(|limits| &limits.cpuset[..]);
        let allowed = cpuset
            .filter(|cpus| !cpus.is_empty())
            .unwrap_or(self.online_cpus());
        allowed.iter().copied().filter(|&cpu| !has(cpu)).collect()
    }

    pub fn identity(&self, process: ThreadId) -> Option<&'a Identity> {
        Some(self.identities.get(&process)?.last()?.1)
    }

    pub fn rank(&self, process: ThreadId) -> Option<u32> {
        self.identity(process)?.rank
    }

    /// Whether the cgroup reached its CPU limit around `moment`, in a way that no segment shows.
    pub fn was_throttled(&self, cgroup: &str, moment: Nanos) -> bool {
        let readings = self.throttlings.get(cgroup).map_or(&[][..], Vec::as_slice);
        let later = readings.partition_point(|reading| time(reading.time) <= moment);
        matches!(readings[later.saturating_sub(1)..], [before, after, ..] if after.periods > before.periods)
    }

    /// How many of the chosen CPUs were idle, on average over the readings around `span`.
    pub fn idle_cpus(&self, span: Span, chosen: impl Fn(u32) -> bool) -> Option<f64> {
        self.mean_cpus(span, chosen, |reading| &reading.idle_ms)
    }

    /// The most of `span` that a hypervisor can have taken from a thread on these CPUs, if it took
    /// alike from all their work.
    pub fn stolen(&self, span: Span, cpus: &BTreeSet<u32>) -> Option<Nanos> {
        let chosen = |cpu| cpus.contains(&cpu);
        let stolen = self.mean_cpus(span, chosen, |reading| &reading.stolen_ms)?;
        let working = cpus.len() as f64 - self.idle_cpus(span, chosen)?;
        Some(((stolen / working.max(1.0)).min(1.0) * span.len() as f64) as Nanos)
    }

    /// The times of the fixed piece of work during `span`.
    pub fn calibrations(&self, span: Span) -> impl Iterator<Item = Nanos> {
        let inside = span.overlapping(&self.idleness, |reading| Span::at(time(reading.time)));
        let times = self.idleness[inside].iter();
        times
            .map(|reading| time(reading.calibration_ns))
            .filter(|&nanos| nanos > 0)
    }

    fn mean_cpus(
        &self,
        span: Span,
        chosen: impl Fn(u32) -> bool,
        counters: fn(&CpuIdleness) -> &[u64],
    ) -> Option<f64> {
        let after = |moment| {
            self.idleness
                .partition_point(|reading| time(reading.time) <= moment)
        };
        let first = self.idleness.get(after(span.start).saturating_sub(1))?;
        let last = self
            .idleness
            .get(after(span.end))
            .or(self.idleness.last())?;
        let total_ms = |reading: &CpuIdleness| -> f64 {
            let each = reading.cpus.iter().zip(counters(reading));
            each.filter(|&(&cpu, _)| chosen(cpu))
                .map(|(_, &ms)| ms as f64)
                .sum()
        };
        let elapsed = time(last.time) - time(first.time);
        (elapsed > 0).then(|| {
            (total_ms(last) - total_ms(first)).max(0.0) * MILLISECOND as f64 / elapsed as f64
        })
    }
}

fn history<'a, T: ?Sized>(
    threads: &Threads,
    records: impl Iterator<Item = (u32, u64, &'a T)>,
) -> History<'a, T> {
    let mut history = History::default();
    for (tid, moment, value) in records {
        if let Some(id) = threads.find(tid, time(moment)) {
            history.entry(id).or_default().push((time(moment), value));
        }
    }
    history
}

/// A thread that was never looked at has what its parent had.
fn inherited<'a, T: ?Sized>(
    history: &History<'a, T>,
    threads: &Threads,
    thread: ThreadId,
    moment: Nanos,
) -> Option<&'a T> {
    const MOST_GENERATIONS: usize = 32;
    let lineage = std::iter::successors(Some(thread), |&id| threads[id].parent);
    let changes = lineage
        .take(MOST_GENERATIONS)
        .find_map(|id| history.get(&id))?;
    let later = changes.partition_point(|&(since, _)| since <= moment);
    Some(changes[later.saturating_sub(1)].1)
}
