//! The totals of one device.

use std::collections::{BTreeMap, BTreeSet};

use super::causes::CauseTotals;
use super::counts::Sums;
use super::idle_time::IdleTime;
use super::intervals::Intervals;
use super::keep::Keep;
use super::loader_totals::LoaderTotals;
use super::loaders;
use super::savings::{Run, Savings};
use super::stalls::{self, StallTotals};
use super::step_spans::StepSpans;
use super::steps::StepTotals;
use super::usage::Throttling;
use crate::analysis::classify::{self, Classified, Classifier};
use crate::analysis::idle::{Gap, LONGEST_TRIVIAL_WORK, Measured, Method, busy_within};
use crate::analysis::steps::Stage;
use crate::analysis::topology::{Limits, Placed, cpus_of};
use crate::timeline::{Nanos, Span, ThreadId, Timeline, seconds};

/// Of the window. Less idle time than this is not worth a forecast.
const NEGLIGIBLE: f64 = 0.01;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Device {
    Gpu {
        index: u32,
        mig_index: Option<u32>,
        uuid: String,
        name: String,
    },
    Unidentified,
    /// A trainer's own computing.
    Cpu(ThreadId),
}

impl Device {
    fn of(measured: &Measured) -> Self {
        match measured.placed.placement.gpu {
            Some(gpu) => Self::Gpu {
                index: gpu.index,
                mig_index: gpu.mig_index,
                uuid: gpu.uuid.clone(),
                name: gpu.name.clone(),
            },
            None if !measured.placed.topology.timeline.observed.gpus => Self::Cpu(measured.trainer),
            None => Self::Unidentified,
        }
    }

    /// `number` stands for the index of a device that is no GPU.
    pub fn label(&self, number: usize) -> String {
        match *self {
            Self::Gpu {
                index,
                mig_index: Some(instance),
                ..
            } => format!("GPU {index}.{instance}"),
            Self::Gpu { index, .. } => format!("GPU {index}"),
            Self::Unidentified => format!("GPU {number}"),
            Self::Cpu(_) => format!("Trainer {number}"),
        }
    }

    pub fn uuid(&self) -> Option<&str> {
        match self {
            Self::Gpu { uuid, .. } => Some(uuid),
            Self::Unidentified | Self::Cpu(_) => None,
        }
    }
}

pub struct DeviceTotals {
    pub device: Device,
    pub processes: BTreeSet<ThreadId>,
    /// From each process's first launch to its last.
    pub launching: BTreeMap<ThreadId, Span>,
    pub method: Method,
    pub window: Span,
    pub sums: Sums,
    /// Seconds, in order of time.
    pub calibrations: Vec<f32>,
    pub throttling: Throttling,
    pub causes: CauseTotals,
    pub intervals: Intervals,
    /// Where no launch was watched, so that idle time is inferred. Only a picture needs it.
    pub unprobed: Vec<Span>,
    pub stalls: Vec<StallTotals>,
    pub steps: StepTotals,
    /// The window opens with the job's first step.
    opens_with_step: bool,
    /// The latest process to mark steps.
    trainer: Option<ThreadId>,
    pub last_progress: Nanos,
    pub loaders: BTreeMap<Stage, LoaderTotals>,
    pub savings: Savings,
    pub limits: Limits,
    pub startup: CauseTotals,
    pub startup_busy_s: f64,
}

impl DeviceTotals {
    /// Gives nothing if the work lies in other excerpts.
    pub fn of(measured: &Measured, keep: Keep) -> Option<Self> {
        let Placed {
            topology,
            placement,
        } = measured.placed;
        let (timeline, roles) = (topology.timeline, &topology.roles);
        let (idle, focus) = (&measured.idle, timeline.focus);
        if idle.window.end < focus.start || idle.window.start >= focus.end {
            return None;
        }
        let window = idle.window.clip(focus);
        let mut kept = IdleTime::default();
        classify::idle_time(measured, window, |classified| {
            kept.add(topology, classified);
        });
        kept.close(timeline, window);
        let workers = roles.workers(timeline, &placement.processes, window);
        let own_workers = workers
            .iter()
            .filter(|&&id| !timeline.threads[id].is_outsider);
        let threads: BTreeSet<_> = own_workers.chain(&placement.processes).copied().collect();
        let middle = window.start.midpoint(window.end);
        let cpus = cpus_of(timeline, threads.iter().copied(), middle);
        let stolen = timeline.host.stolen(window, &cpus).unwrap_or(0);
        let loaders = loaders::find(measured, &workers, &kept.causes, window);
        let mut totals = Self {
            loaders: loaders
                .iter()
                .map(|loader| {
                    (
                        loader.stage,
                        LoaderTotals::of(measured, loader, &kept.intervals, window),
                    )
                })
                .collect(),
            device: Device::of(measured),
            processes: placement.processes.clone(),
            launching: launching(measured),
            method: idle.method,
            window,
            sums: Sums::of(measured, &kept.intervals, window, stolen),
            calibrations: timeline
                .host
                .calibrations(window)
                .map(|nanos| seconds(nanos) as f32)
                .collect(),
            throttling: placement
                .gpu
                .map(|gpu| Throttling::of(gpu, window))
                .unwrap_or_default(),
            steps: StepTotals::of(timeline, &measured.schedule, &kept.intervals, window),
            opens_with_step: measured.schedule.opens == Some(window.start),
            trainer: measured
                .schedule
                .thread
                .map(|id| timeline.threads[id].process),
            last_progress: measured.last_progress,
            causes: kept.causes,
            intervals: kept.intervals,
            unprobed: Vec::new(),
            stalls: kept
                .stalls
                .iter()
                .map(|gap| StallTotals::of(topology, &workers, gap))
                .collect(),
            savings: Savings::default(),
            limits: Limits::of(timeline, &threads, middle).beside(placement.gpu, &cpus),
            startup: CauseTotals::default(),
            startup_busy_s: 0.0,
        };
        if keep == Keep::Pieces {
            let unprobed = idle.unprobed.iter().map(|each| each.span.clip(window));
            totals.unprobed = Span::union(unprobed.filter(|span| !span.is_empty()));
            totals.steps.spans =
                StepSpans::of(&measured.schedule, &totals.intervals, focus, window);
        }
        if idle.window.start > focus.start {
            let span = totals.startup_span(timeline);
            totals.startup = startup(measured, span);
            if totals.opens_with_step {
                totals.startup_busy_s = seconds(busy_within(placement.windows(), span));
            }
        }
        if keep >= Keep::Report
            && totals.intervals.idle_s(window) >= NEGLIGIBLE * seconds(window.len())
        {
            let run = Run {
                topology,
                intervals: &totals.intervals,
                window,
                steps: &measured.schedule.spans(),
                trainer: measured.trainer,
                processes: &placement.processes,
                loaders: &loaders,
            };
            totals.savings = match totals.method {
                Method::Unmeasured => Savings::of_pause(&totals.causes),
                _ => Savings::of(&run, &totals.causes),
            };
        }
        Some(totals)
    }

    pub fn merge(&mut self, later: Self) {
        // Before its first launch or its first step, a job only sets the GPU up.
        let is_start_up = later.opens_with_step
            && self
                .steps
                .source
                .is_none_or(|source| Some(source) > later.steps.source)
            && self.busy_s() <= later.busy_s().max(seconds(LONGEST_TRIVIAL_WORK));
        if is_start_up || self.launching.is_empty() && !later.launching.is_empty() {
            *self = later;
            return;
        }
        self.processes.extend(later.processes);
        for (process, span) in later.launching {
            self.launching.entry(process).or_insert(span).end = span.end;
        }
        self.method = self.method.min(later.method);
        if later.window.len() * 2 >= self.window.len() {
            self.limits = later.limits;
        }
        self.window.end = later.window.end.max(self.window.end);
        self.sums.merge(later.sums);
        self.calibrations.extend(later.calibrations);
        self.throttling.merge(later.throttling);
        self.causes.merge(later.causes);
        self.intervals.0.extend(later.intervals.0);
        self.unprobed = Span::union(self.unprobed.drain(..).chain(later.unprobed));
        stalls::merge(&mut self.stalls, later.stalls);
        self.steps.merge(later.steps);
        self.trainer = later.trainer.or(self.trainer);
        self.last_progress = self.last_progress.max(later.last_progress);
        self.savings.merge(&later.savings);
        for (stage, loader) in later.loaders {
            self.loaders.entry(stage).or_default().merge(loader);
        }
    }

    /// A pipe or a wrapper script may hide it from the exit status. Without marks, the process that was
    /// killed may be only a helper.
    pub fn has_failed(&self, timeline: &Timeline) -> bool {
        let last = self.trainer.or(self
            .processes
            .last()
            .copied()
            .filter(|_| !timeline.observed.job_start));
        last.is_some_and(|process| timeline.threads[process].failed)
    }

    pub fn slurm_job<'a>(&self, timeline: &Timeline<'a>) -> Option<&'a str> {
        let mut processes = self.processes.iter();
        processes.find_map(|&id| timeline.host.identity(id)?.slurm_job.as_deref())
    }

    fn busy_s(&self) -> f64 {
        seconds(self.sums.measured) - self.intervals.idle_s(self.window)
    }

    pub fn window_s(&self) -> f64 {
        seconds(match self.method {
            Method::Unmeasured => self.window.len(),
            _ => self.sums.measured,
        })
    }

    /// Whether each gap was seen, with the marks around it. Otherwise only a cause's family is sure.
    pub fn has_gaps(&self, timeline: &Timeline) -> bool {
        timeline.observed.marks && self.method != Method::NvmlAlone
    }

    pub fn startup_span(&self, timeline: &Timeline) -> Span {
        let start = if timeline.observed.job_start {
            timeline.asked_from
        } else {
            let arrival = timeline.arrival(&self.processes);
            arrival.map_or(self.window.start, |time| time.max(timeline.asked_from))
        };
        Span::new(start.min(self.window.start), self.window.start)
    }
}

fn launching(measured: &Measured) -> BTreeMap<ThreadId, Span> {
    let timeline = measured.placed.topology.timeline;
    let mut launching: BTreeMap<ThreadId, Span> = BTreeMap::new();
    for run in measured.launches.chunk_by(|a, b| a.thread == b.thread) {
        let span = Span::new(run[0].time, run[run.len() - 1].time);
        launching
            .entry(timeline.threads[run[0].thread].process)
            .or_insert(span)
            .end = span.end;
    }
    launching
}

/// Start-up is explained as one long gap.
fn startup(measured: &Measured, span: Span) -> CauseTotals {
    let topology = measured.placed.topology;
    let thread = measured
        .launches
        .first()
        .map_or(measured.trainer, |first| first.thread);
    let mut kept = IdleTime::default();
    let attributions = Classifier::new(topology).explain(&Gap::new(span, thread));
    kept.add(
        topology,
        Classified {
            span,
            attributions,
            is_one_gap: true,
        },
    );
    kept.close(topology.timeline, span);
    kept.causes
}
