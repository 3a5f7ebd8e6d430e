//! Chooses the fixes that are worth a forecast, and turns their savings into speed-ups.

use serde::{Deserialize, Serialize};

use super::evidence::CauseReport;
use crate::analysis::aggregate::{DeviceTotals, Fix, MOST_WORKERS, SIZEABLE};
use crate::analysis::classify::Cause;
use crate::analysis::idle::Method;
use crate::analysis::steps::Stage;

/// Further workers have to bring at least this much to be worth advising.
const WORTHWHILE: f64 = 1.05;
/// Of the gain that one more worker would bring if workers were the only limit.
const LEAST_RETURN: f64 = 0.4;
/// Beyond this, the GPU's work is within the error of measuring it.
const LARGEST_SPEEDUP: f64 = 100.0;

#[derive(Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Forecast {
    pub fix: Fix,
    pub speedup: f64,
}

pub fn ceiling(window_s: f64, idle_s: f64) -> Option<Forecast> {
    let speedup = window_s / (window_s - idle_s);
    (1.0..=LARGEST_SPEEDUP)
        .contains(&speedup)
        .then_some(Forecast {
            fix: Fix::Ceiling,
            speedup,
        })
}

#[derive(Clone, Copy)]
pub struct Forecaster<'a>(pub &'a DeviceTotals);

impl Forecaster<'_> {
    fn speedup(self, saved: f64) -> f64 {
        let window_s = self.0.window_s();
        window_s / (window_s - saved).max(window_s / LARGEST_SPEEDUP)
    }

    /// From removing a share of a cause.
    pub fn without(self, cause: Cause, share: f64) -> Option<f64> {
        // Without launches, the trainer's computing cannot be told from its launching and its waits for the GPU.
        let is_known = cause != Cause::TrainerCompute || self.0.method != Method::NvmlAlone;
        Some(self.speedup(self.0.savings.without(cause, share).filter(|_| is_known)?))
    }

    pub fn with_workers(self, stage: Stage, count: usize) -> Option<f64> {
        Some(self.speedup(self.0.savings.with_workers(stage, count)?))
    }

    pub fn is_sizeable(self, seconds: f64) -> bool {
        seconds >= SIZEABLE * self.0.window_s()
    }

    /// The largest cause in a loader's stage that more workers could share out.
    pub fn cause_for_workers(self, stage: Stage) -> Option<Cause> {
        let idle = self.0.loaders.get(&stage)?.idle.iter();
        let shared = idle.filter(|(cause, _)| cause.declared().more_workers.is_some());
        let (&cause, &seconds) = shared.max_by(|a, b| a.1.total_cmp(b.1))?;
        self.is_sizeable(seconds).then_some(cause)
    }

    /// As many as pay, or twice as many as now if none does.
    pub fn workers(self, stage: Stage) -> Option<(usize, f64)> {
        self.cause_for_workers(stage)?;
        let now = self.0.loaders.get(&stage)?.workers;
        let speedup = |count| self.with_workers(stage, count).unwrap_or(1.0);
        let pays = |&count: &usize| {
            let least = (LEAST_RETURN / count as f64).min(WORTHWHILE - 1.0);
            speedup(count + 1) >= speedup(count) * (1.0 + least)
        };
        let enough = (now.max(1)..MOST_WORKERS).find(|count| !pays(count));
        let enough = enough
            .or(Some(MOST_WORKERS))
            .filter(|&count| speedup(count) >= WORTHWHILE);
        let count = enough.unwrap_or((2 * now).max(1));
        Some((count, self.with_workers(stage, count)?))
    }

    /// One for each cause, and one for the loader whose workers matter most.
    pub fn forecasts(self, causes: &[CauseReport]) -> Vec<Forecast> {
        let advised = causes.iter().filter(|each| {
            self.is_sizeable(each.seconds) && !each.cause.declared().advice.is_empty()
        });
        let removing = advised
            .filter_map(|each| Some((Fix::Remove(each.cause), self.without(each.cause, 1.0)?)));
        let workers = self
            .0
            .loaders
            .keys()
            .filter_map(|&stage| self.workers(stage));
        let best = workers.max_by(|a, b| a.1.total_cmp(&b.1));
        removing
            .chain(best.map(|(count, speedup)| (Fix::Workers(count), speedup)))
            .map(|(fix, speedup)| Forecast { fix, speedup })
            .collect()
    }
}
