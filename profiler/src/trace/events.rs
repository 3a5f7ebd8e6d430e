//! The little that is kept of a trace's events, which come in no order.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use anyhow::{Result, ensure};
use indexmap::IndexSet;

use crate::recording::{Call, DeviceWork, Mark, MarkKind, Traced};

const SECOND: u64 = 1_000_000_000;
const LONGEST: u64 = 86_400 * SECOND;
const MOST_DEVICES: u32 = 256;

pub struct Event<'a> {
    /// In lower case.
    pub category: &'a str,
    pub name: &'a str,
    pub pid: u32,
    pub tid: u32,
    pub start: u64,
    pub duration_ns: u64,
    pub correlation: Option<u64>,
    pub stream: u32,
    pub device: u32,
    pub bytes: u64,
}

/// Something that a host thread was in.
#[derive(Clone, Copy)]
pub struct Timed {
    pub start: u64,
    pub end: u64,
    pub tid: u32,
    /// Among the trace's names.
    pub name: u32,
}

#[derive(Clone, Copy)]
pub struct HostCall {
    pub at: Timed,
    pub correlation: u64,
}

/// A kernel or a copy.
#[derive(Clone, Copy)]
pub struct Work {
    pub start: u64,
    pub duration_ns: u64,
    pub correlation: u64,
    pub bytes: u64,
    pub name: u32,
    pub stream: u32,
    pub device: u32,
    pub is_copy: bool,
}

/// Once it is finished, its times start at one second, and each list is in order of time.
#[derive(Default)]
pub struct Trace {
    pub(super) is_pytorchs: bool,
    pub(super) pid: u32,
    /// Whether another process made calls too.
    is_merged: bool,
    pub(super) rank: Option<u32>,
    pub(super) host: String,
    /// Since 1970, of time 0.
    pub(super) base_ns: i64,
    pub(super) device_names: BTreeMap<u32, String>,
    pub(super) thread_names: BTreeMap<u32, String>,
    pub(super) names: IndexSet<String>,
    pub(super) calls: Vec<HostCall>,
    /// In order of their correlation.
    work: Vec<Work>,
    pub(super) ranges: Vec<Timed>,
    /// The autograd engine's operators, and in the end its passes.
    pub(super) backward: Vec<Timed>,
    pub(super) frames: Vec<Timed>,
    pub(super) device_work: Vec<DeviceWork>,
    pub(super) traced: Vec<Traced>,
}

/// Of the runtime or the driver, CUDA's or HIP's. A call is also a launch if a kernel came of it.
fn kind_of(name: &str) -> Option<Call> {
    [
        ("LaunchHostFunc", None),
        ("Launch", Some(Call::Launch)),
        ("INVALID", Some(Call::Unknown)),
        ("Memcpy", Some(Call::Copy)),
        ("StreamSynchronize", Some(Call::WaitForStream)),
        ("EventSynchronize", Some(Call::WaitForEvent)),
        ("Synchronize", Some(Call::WaitForContext)),
        ("Malloc", Some(Call::Allocate)),
        ("Free", Some(Call::Allocate)),
        ("HostAlloc", Some(Call::Allocate)),
    ]
    .into_iter()
    .find_map(|(part, kind)| name.contains(part).then_some(kind))?
}

impl Trace {
    pub const MOST_EVENTS: usize = 20_000_000;

    pub(super) fn is_too_large(&self) -> bool {
        let timed = self.ranges.len() + self.backward.len() + self.frames.len();
        timed + self.calls.len() + self.work.len() + self.names.len() + self.thread_names.len()
            > Self::MOST_EVENTS
    }

    /// The profiler writes `thread 7 (name)`.
    pub(super) fn name_thread(&mut self, tid: u32, label: &str) {
        if let Some(name) = label
            .split_once(" (")
            .and_then(|(_, rest)| rest.strip_suffix(')'))
        {
            self.thread_names.insert(tid, name.to_owned());
        }
    }

    fn intern(&mut self, name: &str) -> u32 {
        let known = self.names.get_index_of(name);
        known.unwrap_or_else(|| self.names.insert_full(name.to_owned()).0) as u32
    }

    pub(super) fn name(&self, index: u32) -> &str {
        &self.names[index as usize]
    }

    fn timed(&mut self, event: &Event, name: &str) -> Timed {
        Timed {
            start: event.start,
            end: event.start + event.duration_ns,
            tid: event.tid,
            name: self.intern(name),
        }
    }

    pub(super) fn add(&mut self, event: &Event) {
        let name = event.name;
        let is_backward = name.starts_with("autograd::engine::evaluate_function")
            || name
                .trim_end_matches(char::is_numeric)
                .ends_with("Backward");
        // Before there was a category for ranges, only their names told them from operators.
        let is_range = name.contains('#') || name == "DistributedDataParallel.forward";
        match (event.category, event.correlation) {
            ("cuda_runtime" | "cuda_driver" | "runtime", Some(correlation)) => {
                if kind_of(name).is_some() {
                    self.is_merged |= !self.calls.is_empty() && self.pid != event.pid;
                    self.pid = event.pid;
                    let at = self.timed(event, name);
                    self.calls.push(HostCall { at, correlation });
                }
            }
            ("kernel" | "gpu_memcpy" | "memcpy" | "gpu_memset" | "memset", Some(correlation)) => {
                let name = self.intern(name);
                self.work.push(Work {
                    start: event.start,
                    duration_ns: event.duration_ns,
                    correlation,
                    bytes: event.bytes,
                    name,
                    stream: event.stream,
                    device: event.device.min(MOST_DEVICES - 1),
                    is_copy: event.category != "kernel",
                });
            }
            ("cpu_op" | "operator", _) if is_backward => {
                let operator = self.timed(event, "");
                self.backward.push(operator);
            }
            ("cpu_op" | "operator", _) if !is_range => {}
            ("cpu_op" | "operator" | "user_annotation", _) => {
                let range =
                    self.timed(event, &name[..name.floor_char_boundary(Mark::LONGEST_NAME)]);
                self.ranges.push(range);
            }
            ("python_function", _) if name.contains("): ") => {
                let frame = self.timed(event, name);
                self.frames.push(frame);
            }
            _ => return,
        }
        self.is_pytorchs = true;
    }

    pub(super) fn finish(mut self) -> Result<Self> {
        let kernels = || {
            self.work
                .iter()
                .filter(|work| !work.is_copy)
                .map(|work| work.start)
        };
        let (first, last) = (kernels().min().unwrap_or(0), kernels().max());
        ensure!(
            last.is_some() && !self.calls.is_empty(),
            "the trace has no GPU work. Profile steps that use the GPU, with `activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]`"
        );
        ensure!(
            !self.is_merged,
            "the trace was merged from several processes. Give each rank's own file"
        );
        ensure!(
            last < Some(first + LONGEST),
            "the trace's kernels span more than a day, so its clock is broken. Export it again"
        );
        // A stray time, which CUPTI gives to a record that it could not finish, must not stretch it.
        let calls = self.calls.iter().map(|call| call.at.start);
        let starts = calls.chain(self.ranges.iter().map(|range| range.start));
        let origin = starts
            .filter(|start| start + 3600 * SECOND > first)
            .fold(first, u64::min);
        let rebase = |time: u64| (time.saturating_sub(origin) + SECOND).min(2 * LONGEST);
        self.base_ns = self.base_ns.saturating_add(origin as i64 - SECOND as i64);
        let calls = self.calls.iter_mut().map(|call| &mut call.at);
        for each in calls
            .chain(&mut self.ranges)
            .chain(&mut self.backward)
            .chain(&mut self.frames)
        {
            (each.start, each.end) = (rebase(each.start), rebase(each.end));
        }
        for work in &mut self.work {
            (work.start, work.duration_ns) = (rebase(work.start), work.duration_ns.min(LONGEST));
        }
        self.work
            .sort_unstable_by_key(|work| (work.correlation, work.is_copy, work.start));
        self.calls.sort_unstable_by_key(|call| call.correlation);
        self.link_work_to_calls();
        ensure!(
            !self.traced.is_empty(),
            "none of the trace's kernels has its launch in it. Profile whole steps"
        );
        self.calls.sort_unstable_by_key(|call| call.at.start);
        for list in [&mut self.ranges, &mut self.backward, &mut self.frames] {
            list.sort_unstable_by_key(|each| (each.start, std::cmp::Reverse(each.end)));
        }
        self.join_backward_passes();
        Ok(self)
    }

    fn link_work_to_calls(&mut self) {
        let mut launching: BTreeMap<u32, Range<u64>> = BTreeMap::new();
        self.device_work.reserve_exact(self.work.len());
        for work in &self.work {
            let found = self
                .calls
                .binary_search_by_key(&work.correlation, |call| call.correlation);
            let call = found.ok().map(|index| self.calls[index].at);
            if let Some(call) = call.filter(|_| !work.is_copy) {
                let span = launching
                    .entry(work.device)
                    .or_insert(call.start..call.start);
                *span = span.start.min(call.start)..span.end.max(call.start);
            }
            self.device_work.push(DeviceWork {
                pid: self.pid,
                device: work.device,
                start: work.start,
                duration_ns: work.duration_ns,
                is_copy: work.is_copy,
                tid: call.map_or(self.pid, |call| call.tid),
                launched: call.map_or(work.start, |call| call.start),
                call_ns: call.map_or(0, |call| call.end - call.start),
            });
        }
        self.device_work.sort_unstable_by_key(|work| work.start);
        let traced = |(device, span): (u32, Range<u64>)| Traced {
            pid: self.pid,
            device,
            from: span.start,
            to: span.end,
        };
        self.traced = launching.into_iter().map(traced).collect();
    }

    /// The first kernel or copy that came of a call.
    pub(super) fn work_of(&self, call: &HostCall) -> Option<&Work> {
        let first = self
            .work
            .partition_point(|work| work.correlation < call.correlation);
        self.work
            .get(first)
            .filter(|work| work.correlation == call.correlation)
    }

    pub(super) fn kind(&self, call: &HostCall) -> Call {
        match (self.work_of(call), kind_of(self.name(call.at.name))) {
            (Some(work), _) if !work.is_copy => Call::Launch,
            (Some(work), Some(Call::Copy)) if self.name(work.name).contains("DtoD") => {
                Call::CopyOnDevice
            }
            (_, kind) => kind.unwrap_or(Call::Unknown),
        }
    }

    pub(super) fn launches(&self) -> impl Iterator<Item = u64> {
        let calls = self
            .calls
            .iter()
            .filter(|call| self.kind(call) == Call::Launch);
        calls.map(|call| call.at.start)
    }

    /// The thread that steps.
    pub(super) fn trainer(&self) -> u32 {
        let is_step = |range: &&Timed| {
            ["Optimizer.step#", "ProfilerStep#"]
                .iter()
                .any(|start| self.name(range.name).starts_with(start))
        };
        self.ranges
            .iter()
            .find(is_step)
            .map_or(self.pid, |range| range.tid)
    }

    /// The trainer waits for the engine, so a pass lasts until it launches something or opens a range.
    fn join_backward_passes(&mut self) {
        let trainer = self.trainer();
        let own = self.calls.iter().map(|call| &call.at).chain(&self.ranges);
        let own: BTreeSet<_> = own
            .filter(|each| each.tid == trainer)
            .map(|each| each.start)
            .collect();
        self.backward.dedup_by(|next, pass| {
            let goes_on =
                next.start <= pass.end || own.range(pass.end..next.start).next().is_none();
            if goes_on {
                pass.end = pass.end.max(next.end);
            }
            goes_on
        });
        for pass in &mut self.backward {
            pass.tid = trainer;
        }
    }

    pub(super) fn mark(&self, timed: &Timed, kind: MarkKind) -> Mark {
        Mark {
            tid: timed.tid,
            pid: self.pid,
            start: timed.start,
            duration_ns: timed.end - timed.start,
            kind: kind.into(),
            name: self.name(timed.name).to_owned(),
            ..Mark::default()
        }
    }
}
