//! A trace as the chunks of a recording, in which every thread runs all the time.

use std::collections::{BTreeMap, BTreeSet};

use super::events::{HostCall, Trace};
use super::stacks;
use crate::recording::{
    Batch, Call, Change, Coverage, CudaCall, CudaProbe, End, GpuReadings, Identity, MarkKind,
    PythonSample, Source, Start, State, StepHints, TaskChange, Turn,
};

const CHUNK_NS: u64 = 1_000_000_000;
/// Those that make the first calls.
const MOST_THREADS: usize = 256;
/// Analysis tells these from other launches and copies by their names.
const SYMBOLS: [&str; 3] = ["", "cuGraphLaunch", "cuMemcpyHtoDAsync_v2"];

pub struct Records<'a> {
    trace: &'a Trace,
    first: Option<Batch>,
    samples: Vec<PythonSample>,
    /// Each thread's device and stream. A trace does not say which stream a wait is for, so it is the last one used.
    threads: BTreeMap<u32, (Option<u32>, u32)>,
    time: u64,
    end: u64,
}

/// Of a list in order of time.
pub(super) fn between<T>(items: &[T], from: u64, to: u64, time: fn(&T) -> u64) -> &[T] {
    let before = |moment| items.partition_point(|item| time(item) < moment);
    &items[before(from)..before(to.max(from))]
}

impl<'a> Records<'a> {
    pub fn of(trace: &'a Trace) -> Self {
        let mut tids = BTreeSet::from([trace.pid, trace.trainer()]);
        for call in &trace.calls {
            if tids.len() < MOST_THREADS {
                tids.insert(call.at.tid);
            }
        }
        let last_launch = trace.traced.iter().map(|each| each.to).max().unwrap_or(0);
        let begun = between(&trace.ranges, 0, last_launch, |range| range.start).iter();
        let end = begun.map(|range| range.end).fold(last_launch, u64::max) + 1;
        let mut first = lasting(trace, &tids);
        Self {
            trace,
            samples: stacks::sample(trace, &tids, end, &mut first),
            first: Some(first),
            threads: tids.into_iter().map(|tid| (tid, (None, 0))).collect(),
            time: CHUNK_NS,
            end,
        }
    }

    fn add_call(&mut self, host: &HostCall, calls: &mut Vec<CudaCall>) {
        let (trace, at) = (self.trace, host.at);
        let Some((device, stream)) = self.threads.get_mut(&at.tid) else {
            return;
        };
        let record = |call: Call, time, function| CudaCall {
            tid: at.tid,
            pid: trace.pid,
            time,
            call: call.into(),
            function,
            ..CudaCall::default()
        };
        let (kind, work) = (trace.kind(host), trace.work_of(host));
        if let Some(work) = work {
            *stream = work.stream;
            if device.replace(work.device) != Some(work.device) {
                calls.push(record(Call::RetainDevice, at.start, work.device.into()));
                calls.push(record(
                    Call::SetContext,
                    at.start,
                    u64::from(work.device) + 1,
                ));
            }
        }
        let is_upload =
            work.is_some_and(|work| work.is_copy && trace.name(work.name).contains("HtoD"));
        let symbol = if is_upload {
            2
        } else {
            trace.name(at.name).contains("GraphLaunch").into()
        };
        let function = work
            .filter(|_| kind == Call::Launch)
            .map_or(0, |work| work.name.into());
        calls.push(CudaCall {
            symbol,
            stream: (*stream).into(),
            bytes: work.map_or(0, |work| work.bytes),
            ..record(kind, at.start, function)
        });
        calls.extend(kind.may_block().then_some(CudaCall {
            symbol,
            ..record(Call::Return, at.end, 0)
        }));
    }
}

fn lasting(trace: &Trace, tids: &BTreeSet<u32>) -> Batch {
    let (pid, time) = (trace.pid, CHUNK_NS);
    let has_range = |start| {
        trace
            .ranges
            .iter()
            .any(|range| trace.name(range.name).starts_with(start))
    };
    let has_only_profilers_steps = has_range("ProfilerStep#") && !has_range("Optimizer.step#");
    let uuid = |device| format!("trace-{}-{device:03}", trace.rank.unwrap_or(pid));
    let devices = || trace.traced.iter().map(|each| each.device);
    let ordinals = (0..=devices().max().unwrap_or(0)).map(uuid);
    let task = |&tid: &u32| TaskChange {
        change: Change::Found.into(),
        time,
        tid,
        pid,
        host_pid: pid,
        name: trace
            .thread_names
            .get(&tid)
            .cloned()
            .unwrap_or(format!("thread {tid}")),
        ..TaskChange::default()
    };
    let gpu = |index| GpuReadings {
        uuid: uuid(index),
        name: trace
            .device_names
            .get(&index)
            .map_or("unnamed GPU", |name| name)
            .to_owned(),
        index,
        pids: vec![pid],
        ..GpuReadings::default()
    };
    let symbol = |(name, symbol): (&&str, u32)| CudaProbe {
        pid,
        time,
        symbol,
        name: (*name).to_owned(),
    };
    Batch {
        starts: vec![Start {
            time,
            unix_seconds: (trace.base_ns / CHUNK_NS as i64 + 1).max(0) as u64,
            host: trace.host.clone(),
            attached: true,
            is_trace: true,
            steps: StepHints {
                name: has_only_profilers_steps.then(|| "ProfilerStep".to_owned()),
                samples: None,
            },
            ..Start::default()
        }],
        tasks: tids.iter().map(task).collect(),
        identities: vec![Identity {
            pid,
            time,
            rank: trace.rank,
            visible_devices: Some(ordinals.collect::<Vec<_>>().join(",")),
            ..Identity::default()
        }],
        gpus: devices().map(gpu).collect(),
        cuda_probes: SYMBOLS.iter().zip(0..).skip(1).map(symbol).collect(),
        traced: trace.traced.clone(),
        ..Batch::default()
    }
}

impl Source for Records<'_> {}

impl Iterator for Records<'_> {
    type Item = Batch;

    fn next(&mut self) -> Option<Batch> {
        let (trace, from) = (self.trace, Some(self.time).filter(|&time| time < self.end)?);
        let to = (from + CHUNK_NS).min(self.end);
        self.time = to;
        let mut chunk = self.first.take().unwrap_or_default();
        chunk.coverage.push(Coverage { from, to });
        for call in between(&trace.calls, from, to, |call| call.at.start) {
            self.add_call(call, &mut chunk.cuda_calls);
        }
        for (list, kind) in [
            (&trace.ranges, MarkKind::Range),
            (&trace.backward, MarkKind::Backward),
        ] {
            let begun = between(list, from, to, |each| each.start).iter();
            chunk.marks.extend(begun.map(|each| trace.mark(each, kind)));
        }
        // The gap before the last launch may end at a kernel that starts much later.
        let reach = if to == self.end { u64::MAX } else { to };
        chunk.device_work = between(&trace.device_work, from, reach, |work| work.start).to_vec();
        chunk.python_samples = between(&self.samples, from, to, |sample| sample.time).to_vec();
        chunk.turns.extend(self.threads.keys().map(|&tid| Turn {
            tid,
            pid: trace.pid,
            cpu: tid,
            start: from,
            running_ns: to - from,
            state: State::Preempted.into(),
            ..Turn::default()
        }));
        chunk.ends.extend((to == self.end).then_some(End {
            time: to,
            goes_on: true,
            ..End::default()
        }));
        Some(chunk)
    }
}
