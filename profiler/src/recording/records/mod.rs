//! The records of a recording, as Protocol Buffers messages.
//!
//! A tag or enumeration value, once released, keeps its meaning for ever. Times are nanoseconds on
//! `CLOCK_MONOTONIC`. Thread and process ids are those of the recorder's PID namespace.

mod code;
mod gpu;
mod host;
mod marks;
mod storage;
mod threads;

use std::mem::take;

use prost::Message;

pub use code::*;
pub use gpu::*;
pub use host::*;
pub use marks::*;
pub use storage::*;
pub use threads::*;

/// The warning that tells a recording whose collector died from a whole one. Its words are part of the format.
pub const COLLECTOR_STOPPED: &str =
    "the collector stopped before the job did, so later events are missing";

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

            pub fn reserve_for<'a>(&mut self, others: impl Iterator<Item = &'a Self> + Clone) {
                $(self.$field.reserve_exact(others.clone().map(|other| other.$field.len()).sum());)*
            }

            pub fn len(&self) -> usize {
                0 $(+ self.$field.len())*
            }

            /// In memory, leaving out what records point to.
            pub fn bytes(&self) -> usize {
                0 $(+ size_of_val(&self.$field[..]))*
            }

            pub fn is_empty(&self) -> bool {
                self.len() == 0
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
    #[prost(message, repeated, tag = "18")] cpu_samples: CpuSample,
    #[prost(message, repeated, tag = "19")] native_symbols: NativeSymbol,
    #[prost(message, repeated, tag = "20")] python_samples: PythonSample,
    #[prost(message, repeated, tag = "21")] python_stacks: PythonStack,
    #[prost(message, repeated, tag = "22")] python_frames: PythonFrame,
    #[prost(message, repeated, tag = "23")] affinities: Affinity,
    #[prost(message, repeated, tag = "24")] limits: Limits,
    #[prost(message, repeated, tag = "25")] cpu_idleness: CpuIdleness,
    #[prost(message, repeated, tag = "26")] identities: Identity,
    #[prost(message, repeated, tag = "27")] throttlings: Throttling,
    #[prost(message, repeated, tag = "28")] off_periods: OffPeriod,
    #[prost(message, repeated, tag = "29")] costs: Cost,
    #[prost(message, repeated, tag = "30")] marks: Mark,
    #[prost(message, repeated, tag = "31")] thread_names: ThreadName,
    #[prost(message, repeated, tag = "32")] source_files: SourceFile,
    #[prost(message, repeated, tag = "33")] open_files: OpenFile,
    #[prost(message, repeated, tag = "34")] memory: Memory,
    #[prost(message, repeated, tag = "35")] device_work: DeviceWork,
    #[prost(message, repeated, tag = "36")] traced: Traced,
}

impl Batch {
    /// Takes out the records that speak of one moment only. What is left stays true until the end.
    pub fn take_fleeting(&mut self) -> Self {
        Self {
            turns: take(&mut self.turns),
            disk_requests: take(&mut self.disk_requests),
            cuda_calls: take(&mut self.cuda_calls),
            marks: take(&mut self.marks),
            off_periods: take(&mut self.off_periods),
            gpus: take(&mut self.gpus),
            cpu_samples: take(&mut self.cpu_samples),
            python_samples: take(&mut self.python_samples),
            cpu_idleness: take(&mut self.cpu_idleness),
            throttlings: take(&mut self.throttlings),
            open_files: take(&mut self.open_files),
            memory: take(&mut self.memory),
            device_work: take(&mut self.device_work),
            ..Self::default()
        }
    }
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
#[allow(clippy::struct_excessive_bools, reason = "each has a tag of its own")]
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
    /// Threads were sampled through `/proc`, without probes.
    #[prost(bool, tag = "7")]
    pub sampled: bool,
    /// The job was running before the recording began.
    #[prost(bool, tag = "8")]
    pub attached: bool,
    /// The trainer's own computing stands for the device.
    #[prost(bool, tag = "9")]
    pub on_cpu: bool,
    #[prost(message, required, tag = "10")]
    pub steps: StepHints,
    /// Beside sampling, a library in the job saw its CUDA calls, its marks and its slow calls.
    #[prost(bool, tag = "11")]
    pub preloaded: bool,
    /// For this long, only what stays true was kept.
    #[prost(uint64, tag = "12")]
    pub delay_ns: u64,
    /// The records come from a profiler's trace, which does not say when a thread ran.
    #[prost(bool, tag = "13")]
    pub is_trace: bool,
}

/// What the user said about the job's steps.
#[derive(Clone, PartialEq, Message)]
pub struct StepHints {
    /// Of the range that is a step.
    #[prost(string, optional, tag = "1")]
    pub name: Option<String>,
    #[prost(uint64, optional, tag = "2")]
    pub samples: Option<u64>,
}

impl StepHints {
    /// The recorded number of samples belongs to the recorded step, and not to another.
    pub fn overrule(&mut self, given: &Self) {
        if given.name.is_some() && given.name != self.name {
            (self.name, self.samples) = (given.name.clone(), None);
        }
        self.samples = given.samples.or(self.samples);
    }
}

/// Missing from a recording that was cut short.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct End {
    #[prost(uint64, tag = "1")]
    pub time: u64,
    /// As a shell would give it. It means nothing after attaching.
    #[prost(uint32, tag = "2")]
    pub exit_status: u32,
    /// The CPU time of whyidle's own processes. It leaves out the time spent in probes.
    #[prost(uint64, tag = "3")]
    pub own_cpu_ns: u64,
    /// A signal asked the job to stop.
    #[prost(bool, tag = "4")]
    pub stopped: bool,
    /// The job had not ended, so it has no exit status.
    #[prost(bool, tag = "5")]
    pub goes_on: bool,
}

/// What one of whyidle's processes used since its last such record.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Cost {
    #[prost(uint64, tag = "1")]
    pub time: u64,
    #[prost(bool, tag = "2")]
    pub is_collectors: bool,
    #[prost(uint64, tag = "3")]
    pub cpu_ns: u64,
    /// In the probes and the traps that lead to them, mostly on the job's own threads.
    #[prost(uint64, tag = "4")]
    pub probes_ns: u64,
    /// At `time`: its own pages and the kernel's maps, without the page cache.
    #[prost(uint64, tag = "5")]
    pub memory_bytes: u64,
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
