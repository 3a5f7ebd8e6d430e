//! What else went on while a cause held the GPU up: on the CPUs and in the queues.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::sums::add_up;
use crate::analysis::topology::cpus_of;
use crate::recording::{Operation, Target};
use crate::timeline::{Activity, Nanos, Span, ThreadId, Timeline, time};

/// Only what the cause calls for is filled in.
#[derive(Default)]
pub struct Surroundings {
    pub length: f64,
    /// Nanoseconds of the job's threads, and of the CPUs outside the blamed threads' masks.
    pub runnable: f64,
    pub spare_cpu: f64,
    pub handoffs: usize,
    /// How often a file in each was found open.
    pub folders: BTreeMap<String, f64>,
}

impl Surroundings {
    pub fn merge(&mut self, other: Self) {
        self.length += other.length;
        self.runnable += other.runnable;
        self.spare_cpu += other.spare_cpu;
        self.handoffs += other.handoffs;
        add_up(&mut self.folders, other.folders);
    }

    pub fn runnable_threads(&self) -> f64 {
        self.runnable / self.length.max(1.0)
    }

    pub fn spare_cpus(&self) -> f64 {
        self.spare_cpu / self.length.max(1.0)
    }
}

pub fn runnable(timeline: &Timeline, span: Span) -> f64 {
    let threads = &timeline.threads;
    let own = threads.ids().filter(|&id| !threads[id].is_outsider);
    let segments = own.flat_map(|id| threads[id].segments_in(span));
    let runnable = segments.filter(|segment| !matches!(segment.activity, Activity::Blocked(_)));
    runnable
        .map(|segment| segment.span.clip(span).len() as f64)
        .sum()
}

pub fn spare_cpu(
    timeline: &Timeline,
    threads: BTreeSet<ThreadId>,
    moment: Nanos,
    span: Span,
) -> f64 {
    let (host, last) = (&timeline.host, threads.last().copied());
    let mask = cpus_of(timeline, threads, moment);
    let outside =
        last.map(|id| host.beyond(&timeline.threads, id, moment, |cpu| mask.contains(&cpu)));
    let idle_cpus =
        outside.and_then(|outside| host.idle_cpus(span, |cpu| outside.binary_search(&cpu).is_ok()));
    idle_cpus.unwrap_or(0.0) * span.len() as f64
}

/// Each tensor's shared memory is fetched over a connection of its own.
pub fn handoffs(timeline: &Timeline, span: Span) -> usize {
    let threads = &timeline.threads;
    let wakes = threads.ids().flat_map(|id| &threads[id].wakes);
    let connections = wakes.filter(|wake| {
        (wake.operation, wake.target) == (Operation::Connect, Target::LocalSocket)
            && span.contains(wake.time)
    });
    connections.count()
}

pub fn folders(
    timeline: &Timeline,
    threads: &BTreeSet<ThreadId>,
    span: Span,
) -> BTreeMap<String, f64> {
    let all = &timeline.threads;
    let pids: BTreeSet<_> = threads.iter().map(|&id| all[all[id].process].tid).collect();
    let files = timeline.records.open_files.iter();
    let own = files.filter(|file| pids.contains(&file.pid) && span.contains(time(file.time)));
    let mut folders = BTreeMap::new();
    for folder in own.filter_map(|file| Path::new(&file.path).parent()) {
        *folders
            .entry(folder.to_string_lossy().into_owned())
            .or_default() += 1.0;
    }
    folders
}
