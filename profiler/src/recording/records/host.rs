//! What the job was allowed to use, and what was free. Each record holds until the next.

use prost::Message;

/// The CPUs on which a thread may run.
#[derive(Clone, PartialEq, Message)]
pub struct Affinity {
    #[prost(uint32, tag = "1")]
    pub tid: u32,
    #[prost(uint64, tag = "2")]
    pub time: u64,
    #[prost(uint32, repeated, tag = "3")]
    pub cpus: Vec<u32>,
}

/// The tightest limits that a process's cgroups and their ancestors set.
#[derive(Clone, PartialEq, Message)]
pub struct Limits {
    #[prost(uint32, tag = "1")]
    pub pid: u32,
    #[prost(uint64, tag = "2")]
    pub time: u64,
    /// In thousandths of a CPU.
    #[prost(message, optional, tag = "3")]
    pub cpu: Option<Limit>,
    /// In bytes.
    #[prost(message, optional, tag = "4")]
    pub memory: Option<Limit>,
    #[prost(message, repeated, tag = "5")]
    pub disks: Vec<DiskLimit>,
    /// The CPUs of its cpuset, to which no mask can add; empty if that is not known.
    #[prost(uint32, repeated, tag = "6")]
    pub cpuset: Vec<u32>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Limit {
    #[prost(string, tag = "1")]
    pub cgroup: String,
    #[prost(uint64, tag = "2")]
    pub value: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct DiskLimit {
    #[prost(string, tag = "1")]
    pub cgroup: String,
    #[prost(uint32, tag = "2")]
    pub disk: u32,
    /// As version 2 of cgroups spells it: `rbps`, `wbps`, `riops` or `wiops`.
    #[prost(string, tag = "3")]
    pub setting: String,
    #[prost(uint64, tag = "4")]
    pub value: u64,
}

/// How long each online CPU of the node had been idle since it was booted.
#[derive(Clone, PartialEq, Message)]
pub struct CpuIdleness {
    #[prost(uint64, tag = "1")]
    pub time: u64,
    #[prost(uint32, repeated, tag = "2")]
    pub cpus: Vec<u32>,
    #[prost(uint64, repeated, tag = "3")]
    pub idle_ms: Vec<u64>,
    /// For how long a hypervisor had kept each from running.
    #[prost(uint64, repeated, tag = "4")]
    pub stolen_ms: Vec<u64>,
    /// The CPU time of a fixed piece of work; 0 if it was not timed.
    #[prost(uint64, tag = "5")]
    pub calibration_ns: u64,
}

/// In how many periods a cgroup's CPU limit has been reached, since it was made.
#[derive(Clone, PartialEq, Message)]
pub struct Throttling {
    #[prost(uint64, tag = "1")]
    pub time: u64,
    #[prost(string, tag = "2")]
    pub cgroup: String,
    #[prost(uint64, tag = "3")]
    pub periods: u64,
}

/// The room that one process had for more workers, in bytes.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Memory {
    #[prost(uint32, tag = "1")]
    pub pid: u32,
    #[prost(uint64, tag = "2")]
    pub time: u64,
    /// On the node, or under its cgroup's limit if that leaves less.
    #[prost(uint64, tag = "3")]
    pub available: u64,
    /// Of its own `/dev/shm`.
    #[prost(uint64, optional, tag = "4")]
    pub shm_size: Option<u64>,
    #[prost(uint64, tag = "5")]
    pub shm_free: u64,
    /// What it has written to and shares with no other process.
    #[prost(uint64, optional, tag = "6")]
    pub private: Option<u64>,
}
