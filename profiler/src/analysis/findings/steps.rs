//! The figures for a device's steps, and the stages of its run.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::evidence::CauseReport;
use super::spread;
use crate::analysis::aggregate::{DeviceTotals, Distribution, Latencies, StepTotals, Timed};
use crate::analysis::classify::Cause;
use crate::analysis::steps::{Part, Stage, StepSource, median};
use crate::recording::StepHints;
use crate::timeline::{Nanos, SECOND, Timeline, seconds};

const MOST_WARM_UP_STEPS: usize = 20;

/// Times are the mean for one step.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct PartReport {
    pub part: Part,
    pub seconds: f64,
    pub idle_s: f64,
}

/// Evaluation is no part of any step.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(!default))]
pub struct Steps {
    pub source: StepSource,
    #[serde(flatten)]
    pub times: Latencies,
    pub mean_s: f64,
    /// The mean without the first few steps, which warm up.
    pub settled_mean_s: f64,
    /// Half the width of its 95% interval. Absent with too few steps.
    pub settled_margin_s: Option<f64>,
    pub idle_share_of_slowest_tenth: f64,
    /// The commonest number.
    pub batches_per_step: Option<usize>,
    /// From the host to the GPU.
    pub copied_bytes_per_step: Option<f64>,
    /// As the user gave it, or the mean of what the job gave `whyidle.step()`.
    pub samples_per_step: Option<u64>,
    pub samples_per_s: Option<f64>,
    /// They add up to `mean_s`. A part that has no marks is left out.
    pub parts: Vec<PartReport>,
}

/// `train` and `eval` add up to the window.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct StageReport {
    pub stage: Stage,
    pub seconds: f64,
    pub idle_s: f64,
    /// Idle seconds by cause. Those of start-up are in the GPU's `startup`.
    pub causes: BTreeMap<Cause, f64>,
}

/// Times are those of one whole evaluation.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct EvaluationReport {
    pub count: usize,
    /// Fetches in each, with any that only found the loader exhausted.
    pub batches: usize,
    pub settled_mean_s: f64,
    pub settled_margin_s: Option<f64>,
}

pub fn summarise(totals: &StepTotals, hints: &StepHints) -> Option<Steps> {
    // The samples are those of the step that the user meant.
    let is_meant = hints.name.is_none() || totals.source == Some(StepSource::Mark);
    let marked = (totals.samples.1 > 0).then(|| totals.samples.0 / totals.samples.1 as f64);
    let samples = hints
        .samples
        .filter(|_| is_meant)
        .map(|given| given as f64)
        .or(marked);
    let steps = &totals.steps;
    let lengths: Vec<_> = steps.iter().map(|step| f64::from(step.seconds)).collect();
    let nanos = lengths.iter().map(|each| (each * SECOND as f64) as Nanos);
    let times: Distribution = nanos.collect();
    let mut slowest_first = steps.clone();
    slowest_first.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    let idle = |steps: &[Timed]| steps.iter().map(|step| f64::from(step.idle_s)).sum::<f64>();
    let (mean_s, settled) = (spread::mean(&lengths), settled(&lengths));
    let usual_batches = totals.batches.iter().max_by_key(|&(_, steps)| steps);
    Some(Steps {
        source: totals.source?,
        times: times.summary()?,
        mean_s,
        settled_mean_s: spread::mean(settled),
        settled_margin_s: spread::margin(settled),
        idle_share_of_slowest_tenth: idle(&slowest_first[..steps.len().div_ceil(10)])
            / idle(steps).max(f64::EPSILON),
        batches_per_step: usual_batches
            .map(|(&count, _)| count)
            .filter(|&count| count > 0),
        copied_bytes_per_step: (totals.copied.1 > 0)
            .then(|| totals.copied.0 / totals.copied.1 as f64),
        samples_per_step: samples.map(|samples| samples.round() as u64),
        samples_per_s: samples.map(|samples| samples / mean_s),
        parts: parts(totals),
    })
}

/// Steps that were watched during a flood were slowed by it, and so cannot stand for the others.
fn parts(totals: &StepTotals) -> Vec<PartReport> {
    let divided: usize = totals.batches.values().sum();
    if divided * 10 < totals.steps.len() * 9 {
        return Vec::new();
    }
    let describe = |(&part, seconds): (&Part, &f64)| PartReport {
        part,
        seconds: seconds / divided.max(1) as f64,
        idle_s: totals.part_idle_s[&part] / divided.max(1) as f64,
    };
    totals.part_s.iter().map(describe).collect()
}

pub fn evaluations(totals: &StepTotals) -> Option<EvaluationReport> {
    let whole = || {
        totals
            .evaluations
            .values()
            .filter_map(|&(seconds, batches)| Some((seconds, batches?)))
    };
    let lengths: Vec<_> = whole().map(|each| each.0).collect();
    let settled = settled(&lengths);
    Some(EvaluationReport {
        count: lengths.len(),
        batches: median(whole().map(|each| each.1))?,
        settled_mean_s: spread::mean(settled),
        settled_margin_s: spread::margin(settled),
    })
}

pub fn stages(
    device: &DeviceTotals,
    timeline: &Timeline,
    causes: &[CauseReport],
) -> Vec<StageReport> {
    if device
        .steps
        .source
        .is_none_or(|source| source == StepSource::Launches)
    {
        return Vec::new();
    }
    let stage = |stage, seconds: f64, causes: BTreeMap<Cause, f64>| StageReport {
        stage,
        seconds: seconds.max(0.0),
        idle_s: causes.values().fold(0.0, |sum, idle| sum + idle),
        causes,
    };
    let (evaluation_s, in_evaluation) =
        (device.steps.evaluation_s(), &device.steps.evaluation_idle_s);
    let in_training = causes.iter().map(|each| {
        (
            each.cause,
            (each.seconds - in_evaluation.get(&each.cause).unwrap_or(&0.0)).max(0.0),
        )
    });
    let startup_s = seconds(device.startup_span(timeline).len());
    let mut stages = vec![
        StageReport {
            idle_s: (startup_s - device.startup_busy_s).max(0.0),
            ..stage(Stage::Startup, startup_s, BTreeMap::new())
        },
        stage(
            Stage::Train,
            device.window_s() - evaluation_s,
            in_training.collect(),
        ),
        stage(Stage::Eval, evaluation_s, in_evaluation.clone()),
    ];
    stages.retain(|stage| stage.seconds > 0.0);
    stages
}

/// Without the first few, which warm up.
fn settled(lengths: &[f64]) -> &[f64] {
    let fewest = usize::from(lengths.len() > 2);
    &lengths[(lengths.len() / 10).clamp(fewest, MOST_WARM_UP_STEPS)..]
}
