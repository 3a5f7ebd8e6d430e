//! Is idle time placed as on real GPUs?
//!
//! A PyTorch profiler trace has both the host's CUDA calls and the true kernel times. `tests/replay` makes
//! the calls again under `whyidle run`, and NVML shows only the busy share of each 200 ms window. The
//! total is fitted to that, so the measure is where the idle time is put.

use std::collections::{BTreeSet, HashMap};
use std::fmt::Write;
use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::BufReader;
use std::path::Path;

use serde_json::Value;
use whyidle_tests::{Rig, must_run, python};

use crate::{Section, headline, table};

const SILENCE: u64 = 1_000_000;
/// Long enough for the duty cycle to begin.
const LOOPED: u64 = 8_000_000_000;
/// Where NVML's windows fall is chance.
const TRIES: usize = 2;

#[derive(Clone, Copy)]
struct Call {
    name: &'static str,
    thread: u64,
    span: (u64, u64),
    arguments: [u64; 5],
}

#[derive(Default)]
struct Trace {
    calls: Vec<Call>,
    /// Sorted and disjoint.
    busy: Vec<(u64, u64)>,
    fetches: Vec<(u64, u64)>,
}

fn hash(value: &Value) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.to_string().hash(&mut hasher);
    hasher.finish()
}

fn category(event: &Value) -> String {
    event["cat"].as_str().unwrap_or_default().to_lowercase()
}

/// `device` is the event that came of the call. A trace does not say which event or stream a wait is for.
fn driver_call(name: &str, device: &Value, stream: u64) -> Option<(&'static str, [u64; 5])> {
    let copy = [
        0,
        0,
        device["args"]["bytes"].as_u64().unwrap_or(0),
        stream,
        0,
    ];
    Some(match name {
        _ if name.contains("Launch") || category(device) == "kernel" => {
            ("cuLaunchKernel", [hash(&device["name"]), 0, 0, 0, stream])
        }
        "cudaMemcpyAsync" if device["name"].to_string().contains("DtoD") => {
            ("cuMemcpyDtoDAsync_v2", copy)
        }
        "cudaMemcpyAsync" => ("cuMemcpyAsync", copy),
        "cudaMemsetAsync" => ("cuMemsetD8Async", copy),
        "cudaStreamSynchronize" => ("cuStreamSynchronize", [stream, 0, 0, 0, 0]),
        "cudaEventSynchronize" => ("cuEventSynchronize", [0; 5]),
        "cudaDeviceSynchronize" => ("cuCtxSynchronize", [0; 5]),
        "cudaEventQuery" => ("cuEventQuery", [1, 0, 0, 0, 0]),
        "cudaEventRecord" => ("cuEventRecord", [2, stream, 0, 0, 0]),
        "cudaStreamWaitEvent" => ("cuStreamWaitEvent", [stream, 3, 0, 0, 0]),
        _ => return None,
    })
}

impl Trace {
    fn read(path: &Path) -> Self {
        let file = BufReader::new(flate2::read::GzDecoder::new(File::open(path).unwrap()));
        let document: Value = serde_json::from_reader(file).unwrap();
        let events = document["traceEvents"].as_array().unwrap().iter();
        let mut events: Vec<_> = events
            .filter(|event| event["dur"].is_number() && category(event) != "trace")
            .collect();
        events.sort_by(|a, b| a["ts"].as_f64().partial_cmp(&b["ts"].as_f64()).unwrap());
        let origin = events[0]["ts"].as_f64().unwrap();
        let span = |event: &Value| {
            let start = event["ts"].as_f64().unwrap() - origin;
            (
                (start * 1e3) as u64,
                ((start + event["dur"].as_f64().unwrap()) * 1e3) as u64,
            )
        };
        let of = |categories: &'static [&str]| {
            events
                .iter()
                .copied()
                .filter(move |event| categories.contains(&&*category(event)))
        };

        let (mut trace, mut caused) = (Self::default(), HashMap::new());
        for event in of(&["kernel", "memcpy", "gpu_memcpy"]) {
            caused
                .entry(event["args"]["correlation"].as_u64())
                .or_insert(event);
            match (
                category(event) == "kernel",
                span(event),
                trace.busy.last_mut(),
            ) {
                (true, (start, end), Some(last)) if start <= last.1 => last.1 = last.1.max(end),
                (true, kernel, _) => trace.busy.push(kernel),
                (false, ..) => {}
            }
        }
        let mut last_stream: HashMap<u64, u64> = HashMap::new();
        for event in of(&["runtime", "cuda_runtime", "cuda_driver"]) {
            let device = caused
                .get(&event["args"]["correlation"].as_u64())
                .map_or(&Value::Null, |event| event);
            let thread = hash(&event["tid"]);
            let stream = last_stream.entry(thread).or_default();
            *stream = device["args"]["stream"].as_u64().unwrap_or(*stream);
            let found = driver_call(event["name"].as_str().unwrap_or_default(), device, *stream);
            trace.calls.extend(found.map(|(name, arguments)| Call {
                name,
                thread,
                span: span(event),
                arguments,
            }));
        }
        // Two CPUs have no room for a watchdog that spins beside the threads that launch.
        let launchers: BTreeSet<_> = trace.launches().map(|call| call.thread).collect();
        trace.calls.retain(|call| launchers.contains(&call.thread));
        let ranges = of(&["operator", "user_annotation"]);
        let fetches =
            ranges.filter(|event| event["name"].to_string().contains("enumerate(DataLoader)"));
        trace.fetches = fetches.map(span).collect();
        trace
    }

    fn launches(&self) -> impl DoubleEndedIterator<Item = &Call> {
        self.calls
            .iter()
            .filter(|call| call.name == "cuLaunchKernel")
    }

    fn looped(&self) -> Self {
        let period = self
            .busy
            .last()
            .unwrap()
            .1
            .max(self.calls.last().unwrap().span.1);
        let mut looped = Self::default();
        for offset in (0..LOOPED).step_by(period as usize) {
            let later = |(start, end)| (start + offset, end + offset);
            looped.calls.extend(self.calls.iter().map(|&call| Call {
                span: later(call.span),
                ..call
            }));
            looped.busy.extend(self.busy.iter().copied().map(later));
        }
        looped
    }

    fn idle_between(&self, from: u64, to: u64) -> u64 {
        let later = &self.busy[self.busy.partition_point(|&(_, end)| end <= from)..];
        let inside = later.iter().take_while(|&&(start, _)| start < to);
        to - from
            - inside
                .map(|&(start, end)| end.min(to) - start.max(from))
                .sum::<u64>()
    }

    fn window(&self) -> (u64, u64) {
        (
            self.launches().next().unwrap().span.0,
            self.launches().next_back().unwrap().span.0,
        )
    }

    /// In percent of the window.
    fn true_idle(&self, spans: impl IntoIterator<Item = (u64, u64)>) -> f64 {
        let (first, last) = self.window();
        let each = |(from, to): (u64, u64)| {
            self.idle_between(from.clamp(first, last), to.clamp(first, last))
        };
        100.0 * spans.into_iter().map(each).sum::<u64>() as f64 / (last - first) as f64
    }

    fn true_idle_in_silences(&self) -> f64 {
        let times = || self.launches().map(|call| call.span.0);
        self.true_idle(
            times()
                .zip(times().skip(1))
                .filter(|(from, to)| to - from >= SILENCE),
        )
    }

    fn replayed_idle_in_silences(&self) -> f64 {
        let (rig, mut script) = (Rig::default(), String::new());
        rig.replace_driver("replay");
        let kernels = self.busy.iter().map(|&span| Call {
            name: "kernel",
            thread: 0,
            span,
            arguments: [0; 5],
        });
        let mut lines: Vec<_> = kernels.chain(self.calls.iter().copied()).collect();
        lines.sort_by_key(|line| line.thread);
        for Call {
            name,
            thread,
            span: (from, to),
            arguments,
        } in lines
        {
            let arguments = arguments.map(|word| word.to_string()).join(" ");
            writeln!(script, "{name} {thread} {from} {to} {arguments}").unwrap();
        }
        std::fs::write(rig.path("script"), script).unwrap();
        must_run(
            rig.run()
                .arg(python())
                .args(["-c", "import ctypes; ctypes.CDLL('libcuda.so.1').replay()"]),
        );
        let gpu = &rig.report()["gpus"][0];
        let [idle, in_bursts, window] =
            ["idle_s", "idle_within_bursts_s", "window_s"].map(|key| gpu[key].as_f64().unwrap());
        100.0 * (idle - in_bursts) / window
    }
}

/// In all and for the loader, in percent of the window.
fn exact_idle(path: &Path) -> [f64; 2] {
    let json = must_run(
        Rig::default()
            .whyidle(&["report", "--format=json"])
            .arg(path),
    );
    let gpu = &serde_json::from_str::<Value>(&json).unwrap()["gpus"][0];
    let causes = gpu["causes"].as_array().unwrap().iter();
    let loaders = causes.filter(|each| each["cause"].as_str().unwrap().starts_with("pipeline"));
    let loaders = loaders.fold(0.0, |sum, each| sum + each["seconds"].as_f64().unwrap());
    [gpu["idle_s"].as_f64().unwrap(), loaders]
        .map(|seconds| 100.0 * seconds / gpu["window_s"].as_f64().unwrap())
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
    let (mut rows, mut worst) = (Vec::new(), [0.0_f64; 3]);
    let mut cell = |measure: usize, truth: f64, found: &[f64]| {
        worst[measure] = found
            .iter()
            .map(|each| (each - truth).abs())
            .fold(worst[measure], f64::max);
        let found: Vec<_> = found.iter().map(|each| format!("{each:.1}")).collect();
        format!("{} for {truth:.1}", found.join(", "))
    };
    for name in names {
        let path = folder.join(&name).canonicalize().unwrap();
        let (trace, [idle, loaders]) = (Trace::read(&path), exact_idle(&path));
        let looped = trace.looped();
        let row = [
            name.trim_end_matches(".json.gz").to_owned(),
            cell(
                0,
                trace.true_idle_in_silences(),
                &[(); TRIES].map(|()| trace.replayed_idle_in_silences()),
            ),
            cell(
                1,
                looped.true_idle_in_silences(),
                &[looped.replayed_idle_in_silences()],
            ),
            cell(2, trace.true_idle([trace.window()]), &[idle]),
            cell(2, trace.true_idle(trace.fetches.clone()), &[loaders]),
        ];
        eprintln!("{}", row.join(" | "));
        rows.push(row);
    }
    let measures = [
        (
            "Placement error of idle time (traces of real GPUs, replayed)",
            3.0,
        ),
        ("The same, looped into the duty cycle", 3.0),
        (
            "Idle time and the loader's share, from the trace itself",
            0.5,
        ),
    ];
    let headlines = measures
        .iter()
        .zip(worst)
        .map(|(&(measure, target), worst)| {
            let result = format!("{worst:.1} points at worst, in {}", rows.len());
            headline(
                measure,
                &format!("{target} points"),
                &result,
                worst <= target,
            )
        });
    let heading = [
        "Trace",
        "Idle in silences, %",
        "Looped",
        "`report TRACE`: idle, %",
        "In the loader, %",
    ];
    (!rows.is_empty()).then(|| Section {
        headlines: headlines.collect(),
        details: format!("### Traces of real GPUs\n\n{}", table(heading, &rows)),
    })
}
