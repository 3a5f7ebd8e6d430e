//! What a report says about the job, and about its own recording.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::analysis::aggregate::Totals;
use crate::analysis::frameworks;
use crate::timeline::{Timeline, seconds, time};

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(!default))]
pub struct Job {
    pub command: Vec<String>,
    pub host: String,
    pub attached: bool,
    /// How much of the recording's beginning the report leaves out, by `--delay`, `--from` or `--steps`.
    pub skipped_s: f64,
    pub duration_s: f64,
    pub exit_status: Option<u32>,
    /// By its exit status, or by how its trainer ended.
    pub failed: bool,
    /// A signal asked it to stop, whatever its exit status then was.
    pub stopped: bool,
    /// The libraries that whyidle knows and that were seen running, not merely imported.
    pub frameworks: BTreeSet<String>,
}

impl Job {
    pub fn of(timeline: &Timeline, totals: &Totals) -> Self {
        let (job, mut devices) = (&timeline.job, totals.devices.values());
        Self {
            command: job.command.clone(),
            host: job.host.clone(),
            attached: !timeline.observed.job_start,
            skipped_s: seconds(timeline.asked_from - timeline.extent.start),
            duration_s: seconds(timeline.recorded().len()),
            exit_status: job.exit_status,
            failed: job.has_failed() || devices.any(|device| device.has_failed(timeline)),
            stopped: job.was_stopped,
            frameworks: frameworks_in(timeline),
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.duration_s = self.duration_s.max(other.duration_s);
        self.exit_status = self.exit_status.max(other.exit_status);
        self.stopped |= other.stopped;
        self.failed |= other.failed;
        self.frameworks.extend(other.frameworks.iter().cloned());
    }
}

fn frameworks_in(timeline: &Timeline) -> BTreeSet<String> {
    let catalog = &timeline.catalog;
    let stacks = catalog
        .python_stacks()
        .map(|stack| catalog.python_frames(stack));
    let running = stacks.filter(|frames| {
        !frames
            .iter()
            .any(|frame| frameworks::is_import(&frame.file))
    });
    let files: BTreeSet<_> = running.flatten().map(|frame| &frame.file).collect();
    files
        .into_iter()
        .filter_map(|file| frameworks::package_of(file))
        .map(|package| package.replace('/', "."))
        .collect()
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(!default))]
pub struct Capture {
    pub mode: Mode,
    /// In `procfs` mode, a library in the job saw its launches, marks and slow calls.
    pub preload: bool,
    pub device: String,
    pub lost_events: u64,
    /// The threads' time in storms of events that were not recorded one by one.
    pub shed_s: f64,
    pub truncated: bool,
    pub warnings: Vec<String>,
    pub probes: Vec<ProbeHits>,
    /// The CPU time of whyidle's own processes.
    pub profiler_cpu_s: Option<f64>,
    /// The CPU time in its probes, most of it on the job's threads.
    pub probes_cpu_s: Option<f64>,
    /// The most that its processes and kernel maps held on one node, without the page cache.
    pub profiler_memory_bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    #[default]
    Ebpf,
    Procfs,
    /// A profiler's trace, with no recording beside it.
    Trace,
}

#[derive(Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ProbeHits {
    pub symbol: String,
    pub hits: u64,
}

impl Capture {
    pub fn of(timeline: &Timeline, totals: &Totals, warnings: Vec<String>) -> Self {
        let (records, observed) = (timeline.records, timeline.observed);
        let probes = records.cuda_probes.iter();
        let symbols: BTreeMap<_, _> = probes.map(|probe| (&probe.name, probe.symbol)).collect();
        let hits = |(name, symbol): (&String, u32)| ProbeHits {
            symbol: name.clone(),
            hits: totals.probe_hits.get(&symbol).copied().unwrap_or(0),
        };
        let peaks = [true, false].map(|of_collector| {
            let costs = records
                .costs
                .iter()
                .filter(|cost| cost.is_collectors == of_collector);
            costs.map(|cost| cost.memory_bytes).max()
        });
        let at_end = records
            .ends
            .first()
            .map(|end| seconds(time(end.own_cpu_ns)));
        let mode = match (observed.switches, observed.thread_states) {
            (true, _) => Mode::Ebpf,
            (false, true) => Mode::Procfs,
            (false, false) => Mode::Trace,
        };
        Self {
            mode,
            preload: mode == Mode::Procfs && observed.marks,
            device: if observed.gpus { "gpu" } else { "cpu" }.to_owned(),
            lost_events: timeline.lost_events(),
            shed_s: seconds(totals.shed),
            truncated: timeline.is_truncated(),
            warnings,
            probes: symbols.into_iter().map(hits).collect(),
            profiler_cpu_s: timeline
                .own_cost_s(|cost| cost.cpu_ns)
                .or(at_end.filter(|&cpu_s| cpu_s > 0.0)),
            probes_cpu_s: timeline.own_cost_s(|cost| cost.probes_ns),
            profiler_memory_bytes: peaks.into_iter().flatten().reduce(u64::saturating_add),
        }
    }

    /// The whole is as weak as its weakest part.
    pub fn add(&mut self, other: Self) {
        let is_only_sampled = |it: &Self| it.mode == Mode::Procfs && !it.preload;
        self.preload =
            (self.preload || other.preload) && !is_only_sampled(self) && !is_only_sampled(&other);
        self.mode = self.mode.max(other.mode);
        self.lost_events = self.lost_events.saturating_add(other.lost_events);
        self.truncated |= other.truncated;
        self.warnings.extend(other.warnings);
        self.shed_s += other.shed_s;
        let sum = |own: Option<f64>, theirs: Option<f64>| Some(own? + theirs?);
        self.profiler_cpu_s = sum(self.profiler_cpu_s, other.profiler_cpu_s);
        self.probes_cpu_s = sum(self.probes_cpu_s, other.probes_cpu_s);
        self.profiler_memory_bytes = self.profiler_memory_bytes.max(other.profiler_memory_bytes);
        for probe in other.probes {
            match self
                .probes
                .iter_mut()
                .find(|own| own.symbol == probe.symbol)
            {
                Some(own) => own.hits += probe.hits,
                None => self.probes.push(probe),
            }
        }
    }
}
