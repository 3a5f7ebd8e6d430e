//! The lives of threads, and their turns on a CPU.

use prost::{Enumeration, Message};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum Change {
    Unknown = 0,
    Fork = 1,
    Exec = 2,
    Rename = 3,
    Exit = 4,
    /// It was already running.
    Found = 5,
    /// The same, but outside the job, which kept waiting for it.
    FoundOutsider = 6,
}

impl Change {
    pub fn is_arrival(self) -> bool {
        matches!(self, Self::Fork | Self::Found | Self::FoundOutsider)
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct TaskChange {
    #[prost(enumeration = "Change", tag = "1")]
    pub change: i32,
    #[prost(uint64, tag = "2")]
    pub time: u64,
    #[prost(uint32, tag = "3")]
    pub tid: u32,
    #[prost(uint32, tag = "4")]
    pub pid: u32,
    /// The process id in the initial namespace, which is the one that older drivers report.
    #[prost(uint32, tag = "5")]
    pub host_pid: u32,
    /// The thread that forked this one, or a found process's parent; 0 for the job's first.
    #[prost(uint32, tag = "6")]
    pub parent: u32,
    #[prost(string, tag = "7")]
    pub name: String,
    /// What `pthread_self` gives in a new thread, which is how Python knows it.
    #[prost(uint64, tag = "8")]
    pub thread_pointer: u64,
    /// It exited by a signal, or with a status other than 0.
    #[prost(bool, tag = "9")]
    pub failed: bool,
    /// By SIGHUP, SIGINT or SIGTERM.
    #[prost(bool, tag = "10")]
    pub stopped: bool,
}

/// Why a thread left the CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum State {
    Unknown = 0,
    Preempted = 1,
    Sleeping = 2,
    Uninterruptible = 3,
    IoWait = 4,
    Stopped = 5,
    Exited = 6,
}

/// What a thread had asked the kernel for when it blocked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Enumeration)]
pub enum Operation {
    Other = 0,
    Read = 1,
    Write = 2,
    Sync = 3,
    Lookup = 4,
    Fault = 5,
    Futex = 6,
    Sleep = 7,
    Poll = 8,
    Connect = 9,
    WaitForChild = 10,
    AsyncIo = 11,
    Close = 12,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Enumeration)]
pub enum Target {
    Unknown = 0,
    File = 1,
    Pipe = 2,
    LocalSocket = 3,
    NetworkSocket = 4,
    Futex = 5,
    Timer = 6,
    Device = 7,
    /// Network sockets that listen or were accepted.
    Clients = 8,
    Terminal = 9,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Enumeration)]
pub enum Party {
    Nobody = 0,
    Job = 1,
    Outside = 2,
    Kernel = 3,
    Idle = 4,
    Interrupt = 5,
}

/// One stretch on a CPU and the wait after it: running, then blocked, then queued for a CPU.
///
/// In a sampled recording it sums up the time between two samples, and names no waker.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Turn {
    #[prost(uint32, tag = "1")]
    pub tid: u32,
    #[prost(uint32, tag = "2")]
    pub pid: u32,
    #[prost(uint32, tag = "3")]
    pub cpu: u32,
    #[prost(uint64, tag = "4")]
    pub start: u64,
    #[prost(uint64, tag = "5")]
    pub running_ns: u64,
    #[prost(uint64, tag = "6")]
    pub blocked_ns: u64,
    #[prost(uint64, tag = "7")]
    pub queued_ns: u64,
    #[prost(enumeration = "State", tag = "8")]
    pub state: i32,
    #[prost(enumeration = "Operation", tag = "9")]
    pub operation: i32,
    #[prost(enumeration = "Target", tag = "10")]
    pub target: i32,
    /// The key of a file or peer, or a futex's address.
    #[prost(uint64, tag = "11")]
    pub target_key: u64,
    /// In microseconds; 0 without a time-out, and the largest value where its length is not known.
    #[prost(uint32, tag = "12")]
    pub timeout_us: u32,
    /// The id of a [`KernelStack`], or 0.
    #[prost(uint32, tag = "13")]
    pub stack: u32,
    #[prost(enumeration = "Party", tag = "14")]
    pub waker: i32,
    /// A thread of the job, or an [`Outsider`].
    #[prost(uint32, tag = "15")]
    pub waker_id: u32,
    /// Who had the CPU just before the thread got it back.
    #[prost(enumeration = "Party", tag = "16")]
    pub contender: i32,
    #[prost(uint32, tag = "17")]
    pub contender_id: u32,
    /// Who got the CPU when the thread left it: the job, somebody outside, or nobody.
    #[prost(enumeration = "Party", tag = "18")]
    pub successor: i32,
    /// The part of `queued_ns` during which a cgroup's CPU limit was in force.
    #[prost(uint64, tag = "19")]
    pub throttled_ns: u64,
    /// What read and write calls moved during `running_ns`, and what was asked of storage.
    #[prost(uint64, tag = "20")]
    pub bytes_read: u64,
    #[prost(uint64, tag = "21")]
    pub bytes_written: u64,
    #[prost(uint64, tag = "22")]
    pub bytes_fetched: u64,
    /// The file under an overlay's, or the one that an asynchronous read was for.
    #[prost(uint64, tag = "23")]
    pub backing_key: u64,
    /// In an I/O wait, the disk to which the thread last sent a request.
    #[prost(uint32, tag = "24")]
    pub last_disk: u32,
    /// It blocked while freeing or compacting memory.
    #[prost(bool, tag = "25")]
    pub reclaiming: bool,
    /// It was still going on. A later turn with the same start replaces it.
    #[prost(bool, tag = "26")]
    pub unfinished: bool,
    /// In a storm: `running_ns` may hold many turns, and of the wait only who ended it is known.
    #[prost(bool, tag = "27")]
    pub shed: bool,
}

/// Where a process belongs, by its cgroup and a few variables of its environment.
#[derive(Clone, PartialEq, Message)]
pub struct Identity {
    #[prost(uint32, tag = "1")]
    pub pid: u32,
    #[prost(uint64, tag = "2")]
    pub time: u64,
    #[prost(uint32, optional, tag = "3")]
    pub rank: Option<u32>,
    /// `CUDA_VISIBLE_DEVICES`
    #[prost(string, optional, tag = "4")]
    pub visible_devices: Option<String>,
    #[prost(string, optional, tag = "5")]
    pub slurm_job: Option<String>,
    /// Of Kubernetes: the UID that is in the cgroup's name, and the pod's host name.
    #[prost(string, optional, tag = "6")]
    pub pod_uid: Option<String>,
    #[prost(string, optional, tag = "7")]
    pub pod: Option<String>,
    #[prost(uint32, tag = "8")]
    pub uid: u32,
}

/// A process outside the job that woke one of its threads or held a CPU that one waited for.
#[derive(Clone, PartialEq, Message)]
pub struct Outsider {
    /// In the initial namespace.
    #[prost(uint32, tag = "1")]
    pub pid: u32,
    #[prost(string, tag = "2")]
    pub name: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct KernelStack {
    #[prost(uint32, tag = "1")]
    pub id: u32,
    /// Innermost first.
    #[prost(string, repeated, tag = "2")]
    pub functions: Vec<String>,
}
