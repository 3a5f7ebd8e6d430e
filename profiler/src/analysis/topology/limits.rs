//! The CPUs and memory that some threads could really use, which may be far less than the node has.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::recording::{self, Limit};
use crate::timeline::{Gpu, Nanos, ThreadId, Timeline};

/// What the job may use, beside what the node has.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Limits {
    pub node_cpus: usize,
    pub cpu_mask: String,
    pub usable_cpus: f64,
    pub cpu_quota: Option<f64>,
    pub cpu_cgroup: Option<String>,
    pub memory_limit_bytes: Option<u64>,
    pub memory_cgroup: Option<String>,
    /// The CPUs on the GPU's own NUMA node, if the job has none of them.
    pub missed_near_cpus: Option<String>,
}

pub fn cpus_of(
    timeline: &Timeline,
    threads: impl IntoIterator<Item = ThreadId>,
    moment: Nanos,
) -> BTreeSet<u32> {
    let masks = threads
        .into_iter()
        .filter_map(|id| timeline.host.mask(&timeline.threads, id, moment));
    masks.flatten().copied().collect()
}

impl Limits {
    pub fn of(timeline: &Timeline, threads: &BTreeSet<ThreadId>, moment: Nanos) -> Self {
        let tightest = |pick: fn(&recording::Limits) -> Option<&Limit>| {
            let limits = threads
                .iter()
                .filter_map(|&id| timeline.host.limits(&timeline.threads, id, moment));
            limits.filter_map(pick).min_by_key(|limit| limit.value)
        };
        let (cpu, memory) = (
            tightest(|limits| limits.cpu.as_ref()),
            tightest(|limits| limits.memory.as_ref()),
        );
        let mask = cpus_of(timeline, threads.iter().copied(), moment);
        let cpu_quota = cpu.map(|limit| limit.value as f64 / 1000.0);
        Self {
            node_cpus: timeline.host.online_cpus().len(),
            cpu_mask: ranges(&mask),
            usable_cpus: cpu_quota.unwrap_or(f64::MAX).min(mask.len() as f64),
            cpu_quota,
            cpu_cgroup: cpu.map(|limit| limit.cgroup.clone()),
            memory_limit_bytes: memory.map(|limit| limit.value),
            memory_cgroup: memory.map(|limit| limit.cgroup.clone()),
            missed_near_cpus: None,
        }
    }

    /// `cpus` are the job's.
    pub fn beside(self, gpu: Option<&Gpu>, cpus: &BTreeSet<u32>) -> Self {
        let near = gpu.map(|gpu| &gpu.near_cpus);
        let missed =
            near.filter(|near| !near.is_empty() && !cpus.is_empty() && near.is_disjoint(cpus));
        Self {
            missed_near_cpus: missed.map(ranges),
            ..self
        }
    }
}

/// As `taskset` writes a list: `0-3,8`.
fn ranges(cpus: &BTreeSet<u32>) -> String {
    let cpus: Vec<_> = cpus.iter().copied().collect();
    let runs = cpus.chunk_by(|a, b| b - a == 1).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(",")
}
