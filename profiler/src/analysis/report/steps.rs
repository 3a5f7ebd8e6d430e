//! A device's steps, the stages of its run, and how it hung if it did.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Latencies;
use crate::analysis::Cause;

/// What a step is, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum StepSource {
    /// The range that `--step` names.
    Mark,
    /// One round of the optimizers.
    Optimizer,
    /// One fetch, where nothing is optimised.
    Loader,
    /// A period in the launches.
    Launches,
}

impl StepSource {
    /// What a step then is, in the plural.
    pub fn noun(self) -> &'static str {
        match self {
            Self::Mark => "marked steps",
            Self::Optimizer => "optimizer steps",
            Self::Loader => "batches",
            Self::Launches => "repeats of the launches",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Part {
    Data,
    Forward,
    Backward,
    Optimizer,
    Other,
}

impl Part {
    pub const ALL: [Self; 5] = [
        Self::Data,
        Self::Forward,
        Self::Backward,
        Self::Optimizer,
        Self::Other,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Data => "data",
            Self::Forward => "forward",
            Self::Backward => "backward",
            Self::Optimizer => "optimizer",
            Self::Other => "other",
        }
    }
}

/// Times are the mean for one step.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct PartReport {
    pub part: Part,
    pub seconds: f64,
    pub idle_s: f64,
}

/// Evaluation is no part of any step.
#[derive(Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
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
    /// As the user gave it.
    pub samples_per_step: Option<u64>,
    pub samples_per_s: Option<f64>,
    /// They add up to `mean_s`. A part that has no marks is left out.
    pub parts: Vec<PartReport>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    Startup,
    Train,
    Eval,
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

/// The job stopped making progress, and never resumed.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Hang {
    /// From the start of the window.
    pub start_s: f64,
    pub seconds: f64,
    pub cause: Cause,
    pub summary: String,
    pub chain: Vec<String>,
}
