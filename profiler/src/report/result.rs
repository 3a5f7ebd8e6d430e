//! The report. Serialised, it is the JSON report: see `docs/report.md`.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::capture::{Capture, Job, Mode};
use crate::analysis::findings::ranks::{self, Node, Straggler};
use crate::analysis::findings::{GpuReport, Leak, LostTime};
use crate::analysis::idle::Method;

pub const SCHEMA: u32 = 1;

#[derive(Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Report {
    pub schema: u32,
    #[serde(default)]
    #[cfg_attr(test, schemars(!default))]
    pub job: Job,
    pub capture: Capture,
    /// Slowest first.
    #[serde(default)]
    #[cfg_attr(test, schemars(!default))]
    pub nodes: Vec<Node>,
    pub straggler: Option<Straggler>,
    /// Where GPU time went without work being done, largest first.
    #[serde(default)]
    #[cfg_attr(test, schemars(!default))]
    pub leaks: Vec<Leak>,
    /// The price of a GPU hour that `leaks` were costed at.
    pub gpu_hour_cost: Option<f64>,
    /// The GPUs that the job used.
    pub gpus: Vec<GpuReport>,
}

impl Report {
    pub(super) fn new(
        job: Job,
        mut capture: Capture,
        mut gpus: Vec<GpuReport>,
        lost_time: LostTime,
    ) -> Self {
        let mut said = HashSet::new();
        capture
            .warnings
            .retain(|warning| said.insert(warning.clone()));
        ranks::tell_jobs_apart(&mut gpus);
        let straggler = ranks::compare(&mut gpus);
        Self {
            schema: SCHEMA,
            leaks: lost_time.finish(&mut gpus),
            gpu_hour_cost: None,
            job,
            capture,
            nodes: ranks::nodes(&gpus, straggler.as_ref()),
            straggler,
            gpus,
        }
    }

    /// One view of a job from the reports on its nodes or ranks.
    pub fn combine(mut self, mut others: Vec<Self>) -> Self {
        if others.is_empty() {
            return self;
        }
        let mut lost_time = LostTime::default();
        for Self {
            job,
            capture,
            gpus,
            leaks,
            ..
        } in std::iter::once(&mut self).chain(&mut others)
        {
            lost_time.carry_over(leaks);
            capture
                .warnings
                .extend(gpus.is_empty().then(|| "no GPU work was seen".to_owned()));
            for warning in capture.warnings.iter_mut().filter(|_| !job.host.is_empty()) {
                *warning = format!("{}: {warning}", job.host);
            }
        }
        for other in others {
            self.job.add(&other.job);
            self.capture.add(other.capture);
            self.gpus.extend(other.gpus);
        }
        self.gpus
            .sort_by(|a, b| (&a.host, a.index, a.mig_index).cmp(&(&b.host, b.index, b.mig_index)));
        Self::new(self.job, self.capture, self.gpus, lost_time)
    }

    pub fn name_recording(&mut self, file: &str) {
        for gpu in &mut self.gpus {
            gpu.recording = Some(file.to_owned());
        }
    }

    pub fn jobs(&self) -> usize {
        self.gpus.chunk_by(|a, b| a.job == b.job).count()
    }

    /// With no recording beside it.
    pub fn is_of_a_trace(&self) -> bool {
        self.capture.mode == Mode::Trace
    }

    pub fn knows_only_families(&self, gpu: &GpuReport) -> bool {
        self.capture.mode != Mode::Ebpf || gpu.method == Method::NvmlAlone
    }
}
