//! The part of a report that says how well the GPUs were used, and where the money went.

use serde::Serialize;

/// From flattering to honest. Each is a share of the whole recording, start-up included.
#[derive(Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Ladder {
    /// A process held the GPU.
    pub allocated: Rung,
    /// A kernel ran.
    pub busy: Rung,
    /// The multiprocessors were at work.
    pub sm_activity: Rung,
    pub tensor_activity: Rung,
    /// The model's arithmetic, against the GPU's peak.
    pub model_flops: Rung,
    /// Busy, less spinning in collectives and work lost to a crash.
    pub goodput: Rung,
}

/// Exactly one of the two is present.
#[derive(Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Rung {
    pub share: Option<f64>,
    /// Why it could not be measured.
    pub unavailable: Option<&'static str>,
}

impl Rung {
    pub fn or(share: Option<f64>, reason: &'static str) -> Self {
        Self {
            share,
            unavailable: share.is_none().then_some(reason),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum LeakKind {
    Starvation,
    Startup,
    Unallocated,
    Throttling,
    Stragglers,
    Restarts,
    Demand,
}

#[derive(Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Leak {
    #[allow(clippy::struct_field_names, reason = "it is a JSON key")]
    pub leak: LeakKind,
    /// Summed over the GPUs.
    pub gpu_seconds: f64,
    /// The true loss may be far smaller.
    pub is_upper_bound: bool,
    pub cost: Option<f64>,
    /// If such runs followed each other all month.
    pub cost_per_month: Option<f64>,
}
