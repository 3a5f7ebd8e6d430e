//! How well a GPU was used.

use serde::{Deserialize, Serialize};

use crate::analysis::aggregate::Usage;
use crate::analysis::idle::Method;
use crate::timeline::{Timeline, seconds};

const NOT_A_GPU: &str = "the device is no GPU";
pub const NO_IDLE_TIME: &str = "idle time could not be measured";

/// From flattering to honest. Each is a share of the whole recording, start-up included.
#[derive(Debug, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Utilization {
    /// A process held the GPU.
    pub allocated: Level,
    /// A kernel ran.
    pub busy: Level,
    /// The multiprocessors were at work.
    pub sm_activity: Level,
    pub tensor_activity: Level,
    /// The model's arithmetic, against the GPU's peak.
    pub model_flops: Level,
    /// Busy, less spinning in collectives and work lost to a crash.
    pub goodput: Level,
}

/// Exactly one of the two is present.
#[derive(Debug, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Level {
    pub share: Option<f64>,
    /// Why it could not be measured.
    pub unavailable: Option<String>,
}

impl Level {
    pub fn or(share: Option<f64>, reason: &str) -> Self {
        Self {
            share,
            unavailable: share.is_none().then(|| reason.to_owned()),
        }
    }
}

/// Goodput waits for the ranks to be compared, and model FLOPs for what the user says.
pub fn of(
    timeline: &Timeline,
    method: Method,
    usage: Option<&Usage>,
    busy_s: Option<f64>,
) -> Utilization {
    let (usage, whole) = (
        usage.copied().unwrap_or_default(),
        seconds(timeline.recorded().len().max(1)),
    );
    let share = |time: f64| (time / whole).clamp(0.0, 1.0);
    let reason = |otherwise| {
        if method == Method::TrainersCpu {
            NOT_A_GPU
        } else {
            otherwise
        }
    };
    let no_monitor =
        reason("NVML offers no performance monitor (GPM) here; it needs Hopper or later");
    let held = usage.unheld.map(|unheld| whole - unheld);
    Utilization {
        // Launches may show work for which NVML gave no utilisation.
        allocated: Level::or(
            held.map(|held| share(held.max(busy_s.unwrap_or(0.0)))),
            reason("NVML gave no list of processes"),
        ),
        busy: Level::or(busy_s.map(share), NO_IDLE_TIME),
        sm_activity: Level::or(usage.multiprocessors.map(share), no_monitor),
        tensor_activity: Level::or(usage.tensor_cores.map(share), no_monitor),
        model_flops: Level::or(None, "give --flops-per-step and --peak-flops"),
        goodput: Level::or(None, NO_IDLE_TIME),
    }
}
