//! CUDA calls and NVML readings.

use std::ops::Range;

use prost::{Enumeration, Message};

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

/// A process's launches were not watched, to keep the probes' cost down.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct OffPeriod {
    #[prost(uint32, tag = "1")]
    pub pid: u32,
    #[prost(uint64, tag = "2")]
    pub from: u64,
    #[prost(uint64, tag = "3")]
    pub to: u64,
    /// Nor were its waits and copies.
    #[prost(bool, tag = "4")]
    pub of_waits: bool,
    /// It was still going on. Another record of it follows within half a second.
    #[prost(bool, tag = "5")]
    pub unfinished: bool,
    /// For how long they were watched before it; about a second if this is 0.
    #[prost(uint64, tag = "6")]
    pub on_ns: u64,
}

impl OffPeriod {
    /// An off period is explained by the launches before it.
    pub fn on_period(&self) -> Range<u64> {
        const SHORTEST_NS: u64 = 1_500_000_000;
        self.from.saturating_sub(self.on_ns.max(SHORTEST_NS))..self.from
    }

    /// Gives the time from which records are needed to explain what comes after `moment`.
    pub fn needed_from<'a>(off_periods: impl Iterator<Item = &'a Self>, moment: u64) -> u64 {
        const FURTHEST_NS: u64 = 90_000_000_000;
        let starts = off_periods
            .filter(|off| off.to >= moment)
            .map(|off| off.on_period().start);
        starts
            .fold(moment, u64::min)
            .max(moment.saturating_sub(FURTHEST_NS))
    }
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
    /// The thread's later calls go to the context in `function`.
    SetContext = 8,
    /// The process asks for the context of the device whose CUDA ordinal is in `function`.
    RetainDevice = 9,
    /// Or any other work that is no kernel. It never waits for earlier work, though a full queue may hold it up.
    CopyOnDevice = 10,
    /// A copy whose arguments do not give its size.
    UnsizedCopy = 11,
    /// The event in `function` stands for the stream's work so far.
    RecordEvent = 12,
    /// The stream's later work waits for the event in `function`.
    AwaitEvent = 13,
    /// The answer to a query of the event in `function`, or else of the stream. It has no `Return`.
    Pending = 14,
    Finished = 15,
    /// Until the capture ends, the stream's work goes into a graph and does not run.
    BeginCapture = 16,
    EndCapture = 17,
    /// Allocates or frees device or pinned memory.
    Allocate = 18,
    /// Or instantiates a graph.
    LoadModule = 19,
}

impl Call {
    pub fn may_block(self) -> bool {
        matches!(
            self,
            Self::Copy
                | Self::BlockingCopy
                | Self::UnsizedCopy
                | Self::WaitForStream
                | Self::WaitForEvent
                | Self::WaitForContext
                | Self::Allocate
                | Self::LoadModule
        )
    }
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
    /// The handle of the kernel or graph that was launched, or as its [`Call`] says.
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
    /// Which MIG instance of the GPU at `index` this is.
    #[prost(uint32, optional, tag = "8")]
    pub mig_index: Option<u32>,
    #[prost(message, repeated, tag = "9")]
    pub activity: Vec<GpuActivity>,
    /// When `pids` was read; 0 if NVML gave no list.
    #[prost(uint64, tag = "10")]
    pub listed_at: u64,
    /// The multiprocessors' clock, in thousandths of its maximum. Read only while it is lowered.
    #[prost(message, repeated, tag = "11")]
    pub clock_speeds: Vec<Reading>,
    /// They are among `pids`.
    #[prost(bool, tag = "12")]
    pub has_mps_clients: bool,
    /// The CPUs of its own NUMA node, as a bit mask from CPU 0 up.
    #[prost(uint64, repeated, tag = "13")]
    pub near_cpus: Vec<u64>,
}

/// From the performance monitor of Hopper and later, in percent.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct GpuActivity {
    #[prost(uint64, tag = "1")]
    pub from: u64,
    #[prost(uint64, tag = "2")]
    pub to: u64,
    /// Any work at all.
    #[prost(float, optional, tag = "3")]
    pub busy: Option<f32>,
    #[prost(float, optional, tag = "4")]
    pub multiprocessors: Option<f32>,
    #[prost(float, optional, tag = "5")]
    pub tensor_cores: Option<f32>,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Reading {
    #[prost(uint64, tag = "1")]
    pub time: u64,
    #[prost(uint64, tag = "2")]
    pub value: u64,
}

/// A kernel or a copy, from a profiler's trace. It is read beside a recording, and never written to one.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct DeviceWork {
    #[prost(uint32, tag = "1")]
    pub pid: u32,
    /// CUDA's ordinal.
    #[prost(uint32, tag = "2")]
    pub device: u32,
    #[prost(uint64, tag = "3")]
    pub start: u64,
    #[prost(uint64, tag = "4")]
    pub duration_ns: u64,
    #[prost(bool, tag = "5")]
    pub is_copy: bool,
    /// Of the call that submitted it.
    #[prost(uint32, tag = "6")]
    pub tid: u32,
    #[prost(uint64, tag = "7")]
    pub launched: u64,
    #[prost(uint64, tag = "8")]
    pub call_ns: u64,
}

/// For this time, from its first launch to its last, a trace has all of a device's [`DeviceWork`].
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Traced {
    #[prost(uint32, tag = "1")]
    pub pid: u32,
    #[prost(uint32, tag = "2")]
    pub device: u32,
    #[prost(uint64, tag = "3")]
    pub from: u64,
    #[prost(uint64, tag = "4")]
    pub to: u64,
}
