//! Is idle time found on real GPUs?
//!
//! A PyTorch profiler trace has both the host's CUDA calls and the true kernel times. It is turned
//! into the recording that whyidle would have made: the calls, and busy time averaged over 200 ms
//! windows in whole percent. The kernel times themselves are kept back as the truth.

use std::collections::HashMap;
use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::BufReader;
use std::path::Path;

use serde_json::Value;
use whyidle_tests::Rig;

use crate::{Section, headline, table};
use whyidle_tests::recording::{
    Batch, Call, Coverage, CudaCall, End, GpuReadings, Reading, State, Turn, Writer,
};

const WINDOW: u64 = 200_000_000;
const SILENCE: u64 = 1_000_000;
/// Where NVML's windows fall is chance, so each trace is tried with this many offsets.
const OFFSETS: u64 = 4;
const PID: u32 = 1;

struct Trace {
    calls: Vec<CudaCall>,
    /// Sorted and disjoint.
    busy: Vec<(u64, u64)>,
    launches: Vec<u64>,
}

fn hash(value: &Value) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.to_string().hash(&mut hasher);
    hasher.finish()
}

impl Trace {
    fn read(path: &Path) -> Self {
        let file = BufReader::new(flate2::read::GzDecoder::new(File::open(path).unwrap()));
        let document: Value = serde_json::from_reader(file).unwrap();
        let category = |event: &Value| event["cat"].as_str().unwrap_or_default().to_lowercase();
        let mut events: Vec<_> = document["traceEvents"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|event| event["dur"].is_number())
            .collect();
        events.sort_by(|a, b| a["ts"].as_f64().partial_cmp(&b["ts"].as_f64()).unwrap());
        let origin = events[0]["ts"].as_f64().unwrap() - 1e6;
        let span = |event: &Value| {
            let start = event["ts"].as_f64().unwrap() - origin;
            (
                (start * 1e3) as u64,
                ((start + event["dur"].as_f64().unwrap()) * 1e3) as u64,
            )
        };

        // A host call's stream, function and size are on the device event that it caused.
        let mut caused = HashMap::new();
        let mut busy: Vec<(u64, u64)> = Vec::new();
        for &event in events
            .iter()
            .filter(|event| ["kernel", "memcpy", "gpu_memcpy"].contains(&&*category(event)))
        {
            caused
                .entry(event["args"]["correlation"].as_u64())
                .or_insert(event);
            match (category(event) == "kernel", span(event), busy.last_mut()) {
                (true, (start, end), Some(last)) if start <= last.1 => last.1 = last.1.max(end),
                (true, kernel, _) => busy.push(kernel),
                (false, ..) => {}
            }
        }

        let mut calls = Vec::new();
        let mut last_stream: HashMap<u32, u64> = HashMap::new();
        for &event in events
            .iter()
            .filter(|event| ["runtime", "cuda_runtime", "cuda_driver"].contains(&&*category(event)))
        {
            let device = caused
                .get(&event["args"]["correlation"].as_u64())
                .map_or(&Value::Null, |event| event);
            let kind = match event["name"].as_str().unwrap_or_default() {
                name if name.contains("Launch") || category(device) == "kernel" => Call::Launch,
                // The driver has a function for each direction.
                "cudaMemcpyAsync" if device["name"].to_string().contains("DtoD") => {
                    Call::CopyOnDevice
                }
                "cudaMemcpyAsync" => Call::Copy,
                "cudaStreamSynchronize" => Call::WaitForStream,
                "cudaEventSynchronize" => Call::WaitForEvent,
                "cudaDeviceSynchronize" => Call::WaitForContext,
                _ => continue,
            };
            let tid = hash(&event["tid"]) as u32;
            // A trace does not say which stream was waited for; it is taken to be the last one used.
            let stream = last_stream.entry(tid).or_default();
            *stream = device["args"]["stream"].as_u64().unwrap_or(*stream);
            let (entered, returned) = span(event);
            let call = CudaCall {
                tid,
                pid: PID,
                time: entered,
                call: kind.into(),
                symbol: kind as u32,
                stream: *stream,
                function: hash(&device["name"]),
                bytes: device["args"]["bytes"].as_u64().unwrap_or(0),
            };
            calls.push(call);
            if !matches!(kind, Call::Launch | Call::CopyOnDevice) {
                calls.push(CudaCall {
                    time: returned,
                    call: Call::Return.into(),
                    ..call
                });
            }
        }
        let launches = calls
            .iter()
            .filter(|call| call.call() == Call::Launch)
            .map(|call| call.time)
            .collect();
        Self {
            calls,
            busy,
            launches,
        }
    }

    fn busy_between(&self, from: u64, to: u64) -> u64 {
        let later = &self.busy[self.busy.partition_point(|&(_, end)| end <= from)..];
        let inside = later.iter().take_while(|&&(start, _)| start < to);
        inside
            .map(|&(start, end)| end.min(to) - start.max(from))
            .sum()
    }

    /// In all, and inside silences.
    fn true_idle(&self) -> [u64; 2] {
        let gaps = || {
            self.launches
                .windows(2)
                .map(|pair| (pair[1] - pair[0], self.busy_between(pair[0], pair[1])))
        };
        let idle = |(length, busy)| length - busy;
        [
            gaps().map(idle).sum(),
            gaps()
                .filter(|&(length, _)| length >= SILENCE)
                .map(idle)
                .sum(),
        ]
    }

    fn recording(&self, offset: u64) -> Batch {
        let end = self.busy.last().unwrap().1 + 2 * WINDOW;
        let sample = |from| Reading {
            time: from + WINDOW,
            value: (100 * self.busy_between(from, from + WINDOW) + WINDOW / 2) / WINDOW,
        };
        let mut tids: Vec<_> = self.calls.iter().map(|call| call.tid).collect();
        tids.sort_unstable();
        tids.dedup();
        let always_running = |tid| Turn {
            tid,
            pid: PID,
            running_ns: end,
            state: State::Exited.into(),
            ..Turn::default()
        };
        Batch {
            cuda_calls: self.calls.clone(),
            turns: tids.into_iter().map(always_running).collect(),
            gpus: vec![GpuReadings {
                samples: (offset..end).step_by(WINDOW as usize).map(sample).collect(),
                ..GpuReadings::default()
            }],
            coverage: vec![Coverage { from: 0, to: end }],
            ends: vec![End::default()],
            ..Batch::default()
        }
    }

    fn estimated_idle(&self, offset: u64) -> [f64; 2] {
        let rig = Rig::default();
        let mut writer = Writer::new(File::create(rig.path("job.whyidle")).unwrap()).unwrap();
        writer.append(self.recording(offset)).unwrap();
        let gpu = &rig.report()["gpus"][0];
        let [idle, in_bursts] =
            ["idle_s", "idle_within_bursts_s"].map(|key| gpu[key].as_f64().unwrap() * 1e9);
        [idle, idle - in_bursts]
    }
}

pub fn run(folder: &Path, only: &str) -> Option<Section> {
    let entries = folder
        .read_dir()
        .unwrap_or_else(|error| panic!("{}: {error}", folder.display()));
    let names = entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    let mut names: Vec<_> = names
        .filter(|name| name.ends_with(".json.gz") && name.contains(only))
        .collect();
    names.sort();
    let mut rows = Vec::new();
    let mut worst = [0.0_f64; 2];
    for name in names {
        let trace = Trace::read(&folder.join(&name));
        let points = |nanos: f64| {
            100.0 * nanos / (trace.launches.last().unwrap() - trace.launches[0]) as f64
        };
        let truth = trace.true_idle().map(|nanos| points(nanos as f64));
        let estimates: Vec<_> = (0..OFFSETS)
            .map(|turn| trace.estimated_idle(turn * WINDOW / OFFSETS).map(points))
            .collect();
        let [total, silences] = [0, 1].map(|measure| {
            let each = || estimates.iter().map(|estimate| estimate[measure]);
            let (least, most) = (each().fold(f64::MAX, f64::min), each().fold(0.0, f64::max));
            worst[measure] = worst[measure]
                .max(most - truth[measure])
                .max(truth[measure] - least);
            [
                format!("{:.1}", truth[measure]),
                format!("{least:.1} to {most:.1}"),
            ]
        });
        let ([a, b], [c, d]) = (total, silences);
        rows.push([name.trim_end_matches(".json.gz").to_owned(), a, b, c, d]);
    }
    let result =
        |measure: usize| format!("{:.1} points at worst, in {}", worst[measure], rows.len());
    let heading = [
        "Trace",
        "True idle, %",
        "Reported",
        "True idle in silences, %",
        "Reported",
    ];
    (!rows.is_empty()).then(|| Section {
        headlines: vec![
            headline(
                "Total idle (traces of real GPUs)",
                "2 points",
                &result(0),
                worst[0] <= 2.0,
            ),
            headline(
                "Idle inside launch silences (traces of real GPUs)",
                "5 points; aim for 2",
                &result(1),
                worst[1] <= 5.0,
            ),
        ],
        details: format!("### Traces of real GPUs\n\n{}", table(heading, &rows)),
    })
}
