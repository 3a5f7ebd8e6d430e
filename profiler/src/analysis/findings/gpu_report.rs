//! All that is reported of one device.

use serde::{Deserialize, Serialize};

use super::advice::Advice;
use super::evidence::{CauseReport, Process};
use super::forecast::Forecast;
use super::hang::Hang;
use super::loaders::LoaderReport;
use super::phases::Phase;
use super::stalls::Stall;
use super::steps::{EvaluationReport, StageReport, Steps};
use super::utilization::Utilization;
use super::verdict::Verdict;
use crate::analysis::aggregate::Throttling;
use crate::analysis::classify::Cause;
use crate::analysis::idle::Method;
use crate::analysis::steps::Stage;
use crate::analysis::topology::Limits;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(!default))]
pub struct GpuReport {
    pub uuid: String,
    pub name: String,
    pub index: u32,
    pub mig_index: Option<u32>,
    pub host: String,
    /// The file that it comes from, if the report was given several.
    pub recording: Option<String>,
    pub slurm_job: Option<String>,
    /// The start of its window, in seconds since 1970.
    pub started_unix_s: Option<f64>,
    /// Numbers the jobs of a report. GPUs share one if they belong to one job and ran at the same time.
    pub job: usize,
    pub processes: Vec<Process>,
    pub method: Method,
    pub startup_s: f64,
    /// Since the start of the recording. Add it to a `start_s` for the time that people are shown.
    pub window_start_s: f64,
    pub window_s: f64,
    /// The part of `window_s` in which no launches were watched, so that causes are inferred.
    pub unprobed_s: f64,
    /// Absent when neither NVML nor the probes could measure it.
    pub idle_s: Option<f64>,
    /// The part of `idle_s` between launches less than 1 ms apart.
    pub idle_within_bursts_s: f64,
    /// Busy time spent waiting for a late rank. It is no part of `idle_s`.
    pub collective_wait_s: f64,
    pub launches: usize,
    pub verdict: Verdict,
    pub family: String,
    /// Largest first. They add up to `idle_s`.
    pub causes: Vec<CauseReport>,
    /// From the trainer to what it waited for, along the costliest chain of the largest cause.
    pub path: Vec<String>,
    pub forecasts: Vec<Forecast>,
    /// At most three things to try, best first, and then one that won't help.
    pub advice: Vec<Advice>,
    pub loaders: Vec<LoaderReport>,
    pub steps: Option<Steps>,
    /// Empty unless steps are marked. A report that was saved before marks lacks it.
    #[cfg_attr(test, schemars(with = "Vec<StageReport>"))]
    pub stages: Option<Vec<StageReport>>,
    pub evaluations: Option<EvaluationReport>,
    pub hang: Option<Hang>,
    /// Empty unless the verdict changed during the run.
    pub phases: Vec<Phase>,
    /// The longest gaps.
    pub stalls: Vec<Stall>,
    /// What the first step waited for. It is no part of `causes`.
    pub startup: Vec<CauseReport>,
    pub limits: Limits,
    pub throttled_s: Throttled,
    pub utilization: Utilization,
    /// Busy time whose results a crash then threw away.
    pub lost_work_s: f64,
    /// Half the width of the 95% interval of `idle_s / window_s`, from its spread within the run.
    pub idle_share_margin: f64,
    /// How much of `idle_s` may be due to a hypervisor that kept the job's CPUs from running.
    pub stolen_s: f64,
    /// The mean CPU time of a fixed piece of work during the window. It is longer on a slower machine.
    pub calibration_s: Option<f64>,
    /// Half the width of its 95% interval.
    pub calibration_margin_s: Option<f64>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Throttled {
    pub thermal: f64,
    pub power: f64,
}

impl Throttled {
    pub fn of(throttling: &Throttling) -> Self {
        Self {
            thermal: throttling.thermal_s,
            power: throttling.power_s,
        }
    }
}

impl GpuReport {
    /// `GPU 0`, or `GPU 0.1` for a MIG instance.
    pub fn label(&self) -> String {
        format!("{} {}", self.kind(), self.number())
    }

    pub fn kind(&self) -> &'static str {
        if self.is_cpu() { "Trainer" } else { "GPU" }
    }

    pub fn number(&self) -> String {
        number(self.index, self.mig_index)
    }

    pub fn is_cpu(&self) -> bool {
        self.method == Method::TrainersCpu
    }

    pub fn rank(&self) -> Option<u32> {
        self.processes.iter().find_map(|process| process.rank)
    }

    /// Of the window.
    pub fn share(&self, seconds: f64) -> f64 {
        seconds / self.window_s.max(f64::EPSILON)
    }

    pub fn idle_share(&self) -> f64 {
        self.share(self.idle_s.unwrap_or(0.0))
    }

    pub fn seconds_of(&self, cause: Cause) -> f64 {
        let found = self.causes.iter().find(|each| each.cause == cause);
        found.map_or(0.0, |each| each.seconds)
    }

    /// Idle or spinning.
    pub fn lost_to_peers_s(&self) -> f64 {
        self.seconds_of(Cause::PeerWait) + self.collective_wait_s
    }

    /// Its verdict comes from its time in collectives, and its idle time is too little to speak of.
    pub fn is_mostly_spinning(&self) -> bool {
        self.verdict == Verdict::Starved(Cause::PeerWait)
            && self.hang.is_none()
            && Verdict::is_healthy(self.idle_s.unwrap_or(0.0), self.window_s)
    }

    pub fn has_stages(&self) -> bool {
        self.stages
            .as_ref()
            .is_some_and(|stages| !stages.is_empty())
    }

    pub fn stage(&self, stage: Stage) -> Option<&StageReport> {
        self.stages
            .iter()
            .flatten()
            .find(|each| each.stage == stage)
    }

    pub fn evaluation_s(&self) -> f64 {
        self.stage(Stage::Eval).map_or(0.0, |stage| stage.seconds)
    }

    /// The window, without evaluations and a hang.
    pub fn training_s(&self) -> f64 {
        let hung_s = self.hang.as_ref().map_or(0.0, |hang| hang.seconds);
        (self.window_s - self.evaluation_s() - hung_s).max(0.0)
    }
}

pub fn number(index: u32, mig_index: Option<u32>) -> String {
    mig_index.map_or(index.to_string(), |instance| format!("{index}.{instance}"))
}
