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
    pub launches: usize,
    pub verdict: Verdict,
    /// Largest first. They add up to `idle_s`.
    pub causes: Vec<CauseReport>,
    /// From the trainer to what it waited for, along the costliest chain of the largest cause.
    pub path: Vec<String>,
    pub forecasts: Vec<Forecast>,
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
}

#[derive(Debug, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Facts {
    Code {
        thread: String,
        threads: usize,
    },
    Launches {
        per_second: f64,
    },
    Storage {
        mount: Option<String>,
        file_system: Option<String>,
        operation: &'static str,
        files: Vec<Share>,
        disk: Option<DiskFacts>,
    },
    Peer {
        address: String,
    },
    Rival {
        name: String,
        own: bool,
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
    /// Every request that the disk served during the window.
    pub requests: Option<Latencies>,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Latencies {
    pub count: u64,
    pub p50_s: f64,
    pub p99_s: f64,
    pub max_s: f64,
}

#[derive(Debug, Serialize)]
pub struct Forecast {
    pub fix: String,
    pub speedup: f64,
}

#[derive(Debug, Default, Serialize)]
pub struct Throttled {
    pub thermal: f64,
    pub power: f64,
}
