//! The part of a report that backs up each cause.

use serde::Serialize;

use super::Process;
use crate::analysis::Cause;

#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct CauseReport {
    pub cause: Cause,
    pub seconds: f64,
    /// Largest first.
    pub evidence: Vec<Evidence>,
}

#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Evidence {
    /// For people. Scripts should read the other keys.
    pub summary: String,
    pub seconds: f64,
    #[serde(flatten)]
    pub facts: Facts,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waits: Option<Latencies>,
    #[serde(skip_serializing_if = "Vec::is_empty", default)]
    pub functions: Vec<Function>,
    #[serde(skip_serializing_if = "Vec::is_empty", default)]
    pub native: Vec<Native>,
}

#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Function {
    #[allow(clippy::struct_field_names, reason = "it is a JSON key")]
    pub function: String,
    pub file: String,
    pub line: u32,
    pub seconds: f64,
    /// The costliest stack through it, innermost first.
    pub stack: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Native {
    pub library: String,
    pub symbol: Option<String>,
    pub seconds: f64,
}

#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Facts {
    Code {
        thread: String,
        tids: Vec<u32>,
        on_trainer: bool,
        outside_job: bool,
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
        disk: Option<Box<DiskFacts>>,
    },
    Peer {
        address: String,
    },
    Rank {
        /// Absent for a rank on another node.
        process: Option<Process>,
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

#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Share {
    pub path: String,
    pub seconds: f64,
}

#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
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
#[cfg_attr(test, derive(schemars::JsonSchema))]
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
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Latencies {
    pub count: u64,
    pub p50_s: f64,
    pub p99_s: f64,
    pub max_s: f64,
}
