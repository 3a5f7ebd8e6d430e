//! The records of a recording, as Protocol Buffers messages.
//!
//! A tag or enumeration value, once released, keeps its meaning for ever. Times are nanoseconds on
//! `CLOCK_MONOTONIC`. Thread and process ids are those of the recorder's PID namespace.

use prost::{Enumeration, Message};

macro_rules! batch {
    ($($(#[$attribute:meta])* $field:ident: $record:ty,)*) => {
        /// Any number of records. A chunk holds one batch, and a recording is their sum.
        #[derive(Clone, PartialEq, Message)]
        pub struct Batch {
            $($(#[$attribute])* pub $field: Vec<$record>,)*
        }

        impl Batch {
            pub fn append(&mut self, mut other: Self) {
                $(self.$field.append(&mut other.$field);)*
            }

            /// Moves the later half of each kind of record into a new batch.
            pub fn split_off_half(&mut self) -> Self {
                Self { $($field: self.$field.split_off(self.$field.len().div_ceil(2)),)* }
            }
        }
    };
}

batch! {
    #[prost(message, repeated, tag = "1")] coverage: Coverage,
    #[prost(message, repeated, tag = "2")] starts: Start,
    #[prost(message, repeated, tag = "3")] ends: End,
    #[prost(string, repeated, tag = "4")] warnings: String,
    #[prost(message, repeated, tag = "5")] losses: Loss,
    #[prost(message, repeated, tag = "6")] tasks: TaskChange,
    #[prost(message, repeated, tag = "7")] turns: Turn,
    #[prost(message, repeated, tag = "8")] outsiders: Outsider,
    #[prost(message, repeated, tag = "9")] kernel_stacks: KernelStack,
    #[prost(message, repeated, tag = "10")] files: File,
    #[prost(message, repeated, tag = "11")] mounts: Mount,
    #[prost(message, repeated, tag = "12")] disks: Disk,
    #[prost(message, repeated, tag = "13")] disk_requests: DiskRequest,
    #[prost(message, repeated, tag = "14")] peers: Peer,
    #[prost(message, repeated, tag = "15")] cuda_probes: CudaProbe,
    #[prost(message, repeated, tag = "16")] cuda_calls: CudaCall,
    #[prost(message, repeated, tag = "17")] gpus: GpuReadings,
}

/// The time during which one chunk was collected. A hole between two means a lost chunk.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Coverage {
    #[prost(uint64, tag = "1")]
    pub from: u64,
    #[prost(uint64, tag = "2")]
    pub to: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Start {
    #[prost(uint64, tag = "1")]
    pub time: u64,
    #[prost(uint64, tag = "2")]
    pub unix_seconds: u64,
    #[prost(string, repeated, tag = "3")]
    pub command: Vec<String>,
    #[prost(string, tag = "4")]
    pub host: String,
    #[prost(string, tag = "5")]
    pub kernel: String,
    #[prost(string, tag = "6")]
    pub whyidle_version: String,
}

/// Missing from a recording that was cut short.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct End {
    #[prost(uint64, tag = "1")]
    pub time: u64,
    /// As a shell would give it.
    #[prost(uint32, tag = "2")]
    pub exit_status: u32,
    /// The CPU time of whyidle's own processes. It leaves out the time spent in probes.
    #[prost(uint64, tag = "3")]
    pub own_cpu_ns: u64,
}

/// Events that were dropped at some time between `from` and `to`.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Loss {
    #[prost(uint64, tag = "1")]
    pub from: u64,
    #[prost(uint64, tag = "2")]
    pub to: u64,
    #[prost(uint64, tag = "3")]
    pub events: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum Change {
    Unknown = 0,
    Fork = 1,
    Exec = 2,
    Rename = 3,
    Exit = 4,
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
    /// The thread that forked this one; 0 for the job's first.
    #[prost(uint32, tag = "6")]
    pub parent: u32,
    #[prost(string, tag = "7")]
    pub name: String,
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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum Target {
    Unknown = 0,
    File = 1,
    Pipe = 2,
    LocalSocket = 3,
    NetworkSocket = 4,
    Futex = 5,
    Timer = 6,
    Device = 7,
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
    /// The key of a [`File`] or [`Peer`], or a futex's address.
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
    pub rival: i32,
    #[prost(uint32, tag = "17")]
    pub rival_id: u32,
    /// Who got the CPU when the thread left it: the job, somebody outside, or nobody.
    #[prost(enumeration = "Party", tag = "18")]
    pub successor: i32,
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

#[derive(Clone, PartialEq, Message)]
pub struct File {
    #[prost(uint64, tag = "1")]
    pub key: u64,
    /// As the job sees it. It starts with `…` where the beginning is not known.
    #[prost(string, tag = "2")]
    pub path: String,
    /// The id of a [`Mount`], or 0.
    #[prost(uint32, tag = "3")]
    pub mount: u32,
    /// The device number of a [`Disk`], or 0.
    #[prost(uint32, tag = "4")]
    pub disk: u32,
}

#[derive(Clone, PartialEq, Message)]
pub struct Mount {
    #[prost(uint32, tag = "1")]
    pub id: u32,
    #[prost(string, tag = "2")]
    pub path: String,
    #[prost(string, tag = "3")]
    pub file_system: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Disk {
    /// Major number times 2^20, plus minor number.
    #[prost(uint32, tag = "1")]
    pub device: u32,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(bool, tag = "3")]
    pub rotational: bool,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct DiskRequest {
    #[prost(uint32, tag = "1")]
    pub disk: u32,
    #[prost(uint64, tag = "2")]
    pub issued: u64,
    #[prost(uint64, tag = "3")]
    pub latency_ns: u64,
    #[prost(uint32, tag = "4")]
    pub bytes: u32,
    #[prost(enumeration = "Operation", tag = "5")]
    pub operation: i32,
    #[prost(enumeration = "Party", tag = "6")]
    pub issuer: i32,
}

/// The far end of a network socket.
#[derive(Clone, PartialEq, Message)]
pub struct Peer {
    #[prost(uint64, tag = "1")]
    pub key: u64,
    #[prost(string, tag = "2")]
    pub address: String,
}

/// A driver function that was being watched in one process from `time` on.
#[derive(Clone, PartialEq, Message)]
pub struct CudaProbe {
    #[prost(uint32, tag = "1")]
    pub pid: u32,
    #[prost(uint64, tag = "2")]
    pub time: u64,
    #[prost(uint32, tag = "3")]
    pub symbol: u32,
    #[prost(string, tag = "4")]
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum Call {
    Unknown = 0,
    Launch = 1,
    /// May return before earlier work is done.
    Copy = 2,
    /// Returns only when the earlier work of its stream is done.
    BlockingCopy = 3,
    WaitForStream = 4,
    WaitForEvent = 5,
    WaitForContext = 6,
    /// The return of the thread's latest call to the same symbol.
    Return = 7,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct CudaCall {
    #[prost(uint32, tag = "1")]
    pub tid: u32,
    #[prost(uint32, tag = "2")]
    pub pid: u32,
    #[prost(uint64, tag = "3")]
    pub time: u64,
    #[prost(enumeration = "Call", tag = "4")]
    pub call: i32,
    /// See [`CudaProbe`].
    #[prost(uint32, tag = "5")]
    pub symbol: u32,
    /// 0 for the default stream. A thread's own default stream is numbered by the thread.
    #[prost(uint64, tag = "6")]
    pub stream: u64,
    /// The handle of the kernel or graph that was launched.
    #[prost(uint64, tag = "7")]
    pub function: u64,
    #[prost(uint64, tag = "8")]
    pub bytes: u64,
}

/// What NVML said about one GPU since the last such record.
#[derive(Clone, PartialEq, Message)]
pub struct GpuReadings {
    #[prost(string, tag = "1")]
    pub uuid: String,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(uint32, tag = "3")]
    pub index: u32,
    /// From the driver's sample ring: each is stamped with the end of the window that it averages.
    #[prost(message, repeated, tag = "4")]
    pub samples: Vec<Reading>,
    /// The utilisation of the latest finished window, stamped with the time of asking.
    #[prost(message, repeated, tag = "5")]
    pub polls: Vec<Reading>,
    /// NVML's bit mask of reasons for lowered clocks.
    #[prost(message, repeated, tag = "6")]
    pub clock_events: Vec<Reading>,
    #[prost(uint32, repeated, tag = "7")]
    pub pids: Vec<u32>,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Reading {
    #[prost(uint64, tag = "1")]
    pub time: u64,
    #[prost(uint64, tag = "2")]
    pub value: u64,
}
