//! The result of an analysis. Serialised, it is the JSON report: see `docs/report.md`.

use serde::Serialize;

use super::Cause;

pub const SCHEMA: u32 = 1;

#[derive(Debug, Serialize)]
pub struct Report {
    pub schema: u32,
    pub job: Job,
    pub capture: Capture,
    /// The GPUs that the job used.
    pub gpus: Vec<GpuReport>,
}

#[derive(Debug, Serialize)]
pub struct Job {
    pub command: Vec<String>,
    pub host: String,
    pub duration_s: f64,
    pub exit_status: Option<u32>,
}

#[derive(Debug, Serialize)]
pub struct Capture {
    pub mode: &'static str,
    pub lost_events: u64,
    pub truncated: bool,
    pub warnings: Vec<String>,
    pub probes: Vec<ProbeHits>,
    pub profiler_cpu_s: Option<f64>,
}

#[derive(Debug, Serialize)]
pub struct ProbeHits {
    pub symbol: String,
    pub hits: u64,
}

#[derive(Debug, Serialize)]
pub struct GpuReport {
    pub uuid: String,
    pub name: String,
    pub index: u32,
    pub method: Method,
    pub startup_s: f64,
    pub window_s: f64,
    /// Absent when neither NVML nor the probes could measure it.
    pub idle_s: Option<f64>,
    /// The part of `idle_s` between launches less than 1 ms apart.
    pub idle_within_bursts_s: f64,
    pub launches: usize,
    pub verdict: Verdict,
    /// Largest first. They add up to `idle_s`.
    pub causes: Vec<CauseReport>,
    /// From the trainer to what it waited for, along the costliest chain of the largest cause.
    pub path: Vec<String>,
    pub forecasts: Vec<Forecast>,
    /// Best first.
    pub advice: Vec<Advice>,
    pub steps: Option<Steps>,
    /// Empty unless the verdict changed during the run.
    pub phases: Vec<Phase>,
    /// The longest gaps.
    pub stalls: Vec<Stall>,
    /// What the first kernel waited for. It is no part of `causes`.
    pub startup: Vec<CauseReport>,
    pub limits: Allowance,
    pub throttled_s: Throttled,
}

/// How idle time was measured.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Method {
    #[serde(rename = "queue+nvml")]
    QueueFittedToNvml,
    #[serde(rename = "probes")]
    ProbesAlone,
    #[serde(rename = "nvml")]
    NvmlAlone,
    #[serde(rename = "none")]
    Unmeasured,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Healthy,
    #[serde(untagged)]
    Starved(Cause),
}

impl Verdict {
    /// From the idle seconds of each cause.
    pub fn of(causes: impl Iterator<Item = (Cause, f64)> + Clone, window_s: f64) -> Self {
        /// The pass mark of the MLPerf Storage benchmark.
        const HEALTHY_IDLE_SHARE: f64 = 0.10;
        let idle_s: f64 = causes.clone().map(|(_, seconds)| seconds).sum();
        match causes.max_by(|a, b| a.1.total_cmp(&b.1)) {
            Some((largest, _)) if idle_s >= HEALTHY_IDLE_SHARE * window_s => Self::Starved(largest),
            _ => Self::Healthy,
        }
    }
}

#[derive(Debug, Serialize)]
pub struct CauseReport {
    pub cause: Cause,
    pub seconds: f64,
    /// Largest first.
    pub evidence: Vec<Evidence>,
}

#[derive(Debug, Serialize)]
pub struct Evidence {
    /// For people. Scripts should read the other keys.
    pub summary: String,
    pub seconds: f64,
    #[serde(flatten)]
    pub facts: Facts,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waits: Option<Latencies>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub functions: Vec<Function>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub native: Vec<Native>,
}

#[derive(Debug, Serialize)]
pub struct Function {
    #[allow(clippy::struct_field_names, reason = "it is a JSON key")]
    pub function: String,
    pub file: String,
    pub line: u32,
    pub seconds: f64,
    /// The costliest stack through it, innermost first.
    pub stack: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Native {
    pub library: String,
    pub symbol: Option<String>,
    pub seconds: f64,
}

#[derive(Debug, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Facts {
    Code {
        thread: String,
        tids: Vec<u32>,
        on_trainer: bool,
    },
    Launches {
        per_second: f64,
    },
    Storage {
        mount: Option<String>,
        file_system: Option<String>,
        operation: &'static str,
        bytes: u64,
        files: Vec<Share>,
        directories: Vec<Share>,
        disk: Option<DiskFacts>,
    },
    Peer {
        address: String,
    },
    Rival {
        name: String,
        own: bool,
        runnable_threads: f64,
        usable_cpus: f64,
    },
    Affinity {
        cpu_mask: String,
        idle_cpus: f64,
    },
    Quota {
        cpus: Option<f64>,
        cgroup: Option<String>,
    },
    Memory {
        limit_bytes: Option<u64>,
        cgroup: Option<String>,
    },
    Handoff {
        per_step: Option<f64>,
    },
    Restart {
        restarts: usize,
        seconds_each: f64,
    },
    Checkpoint {
        saves: usize,
        seconds_each: f64,
        files: Vec<Share>,
    },
    Wait {
        thread: String,
        on: String,
    },
    Unexplained,
}

#[derive(Debug, Serialize)]
pub struct Share {
    pub path: String,
    pub seconds: f64,
}

#[derive(Debug, Serialize)]
pub struct DiskFacts {
    pub name: String,
    pub medium: &'static str,
    /// The disks under a device-mapper or md device.
    pub members: Vec<String>,
    pub condition: DiskCondition,
    pub limit: Option<String>,
    pub limit_cgroup: Option<String>,
    /// Every request that the disk served during the window.
    pub requests: Option<Latencies>,
    pub bytes: u64,
    pub neighbours_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum DiskCondition {
    /// It was working on the job's requests while the job waited.
    Slow,
    Throttled,
    Neighbour,
    /// It had nothing in flight while the job waited, and no limit was seen.
    Unknown,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Latencies {
    pub count: u64,
    pub p50_s: f64,
    pub p99_s: f64,
    pub max_s: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fix {
    Remove(Cause),
    Workers(usize),
    /// No idle time at all.
    Ceiling,
}

impl Serialize for Fix {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Remove(cause) => serializer.collect_str(&format_args!("remove:{}", cause.name())),
            Self::Workers(count) => serializer.collect_str(&format_args!("workers:{count}")),
            Self::Ceiling => serializer.serialize_str("ceiling"),
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Forecast {
    pub fix: Fix,
    pub speedup: f64,
}

#[derive(Debug, Serialize)]
pub struct Advice {
    pub text: String,
    pub fix: Fix,
    pub speedup: f64,
    pub cause: Cause,
    /// The summary of the evidence that it rests on.
    pub evidence: String,
}

#[derive(Debug, Serialize)]
pub struct Steps {
    #[serde(flatten)]
    pub times: Latencies,
    pub mean_s: f64,
    pub idle_share_of_slowest_tenth: f64,
}

/// Times count from the start of the window, as in a [`Stall`].
#[derive(Debug, Serialize)]
pub struct Phase {
    pub start_s: f64,
    pub duration_s: f64,
    pub idle_s: f64,
    pub verdict: Verdict,
}

#[derive(Debug, Serialize)]
pub struct Stall {
    pub start_s: f64,
    pub seconds: f64,
    pub cause: Cause,
    pub summary: String,
    pub chain: Vec<String>,
    /// Workers that had nothing to do meanwhile.
    pub idle_workers: usize,
}

/// What the job may use, beside what the node has.
#[derive(Debug, Serialize)]
pub struct Allowance {
    pub node_cpus: usize,
    pub cpu_mask: String,
    pub usable_cpus: f64,
    pub cpu_quota: Option<f64>,
    pub cpu_cgroup: Option<String>,
    pub memory_limit_bytes: Option<u64>,
    pub memory_cgroup: Option<String>,
}

#[derive(Debug, Default, Serialize)]
pub struct Throttled {
    pub thermal: f64,
    pub power: f64,
}
