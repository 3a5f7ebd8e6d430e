//! Tries each thing that a recording depends on, the same way that recording does.

use std::time::Duration;

use anyhow::Result;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::link::{self, Prompt, Reach};
use super::nvml::Sampler;
use super::source::{LESS_IS_SEEN, without_preload};
use super::{preload, sampling};
use crate::recording::GpuReadings;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Fine,
    /// Recording works, but sees less.
    Limited,
    /// Recording does not work.
    Blocked,
}

pub struct Check {
    pub subject: String,
    pub outcome: Outcome,
    pub detail: String,
}

impl Check {
    fn new(subject: &str, outcome: Outcome, detail: impl Into<String>) -> Self {
        Self {
            subject: subject.to_owned(),
            outcome,
            detail: detail.into(),
        }
    }
}

pub fn check_machine() -> Result<Vec<Check>> {
    Ok(super::runtime()?.block_on(async {
        let mut checks = check_probes().await;
        checks.extend(check_gpus().await);
        checks
    }))
}

async fn check_probes() -> Vec<Check> {
    const SUBJECT: &str = "eBPF probes";
    match link::open(Prompt::OnTerminal, Reach::Children).await {
        Ok((_, _, first)) => {
            let loaded = Check::new(SUBJECT, Outcome::Fine, "loaded and attached");
            let limits = first.warnings.into_iter();
            let limits = limits.map(|warning| Check::new(SUBJECT, Outcome::Limited, warning));
            std::iter::once(loaded).chain(limits).collect()
        }
        Err(error) => {
            let detail = format!("{error:#}. For `attach` and `watch`, {LESS_IS_SEEN}");
            let mut checks = vec![
                Check::new(SUBJECT, Outcome::Limited, detail),
                check_preload(),
            ];
            checks.extend(
                sampling::missing_files().map(|lost| Check::new("/proc", Outcome::Limited, lost)),
            );
            checks
        }
    }
}

fn check_preload() -> Check {
    const SUBJECT: &str = "Preloading";
    match preload::prepare(None) {
        Ok(_) => Check::new(
            SUBJECT,
            Outcome::Fine,
            "`run` sees every launch and step without the probes",
        ),
        Err(error) => Check::new(SUBJECT, Outcome::Limited, without_preload(&error)),
    }
}

async fn check_gpus() -> Vec<Check> {
    const SUBJECT: &str = "NVML";
    let (batches, mut incoming) = mpsc::channel(1);
    let mut sampler = Sampler::start(None, false, batches);
    if let Err(error) = sampler.wait_for_start().await {
        return vec![Check::new(SUBJECT, Outcome::Blocked, format!("{error:#}"))];
    }
    // The performance monitor has nothing to say until its second reading.
    let second = async {
        incoming.recv().await?;
        sleep(Duration::from_millis(500)).await;
        sampler.read_now();
        incoming.recv().await
    };
    let Ok(Some(batch)) = timeout(Duration::from_secs(2), second).await else {
        let detail = "does not answer, so idle time would come from the CUDA probes alone. Check \
                      that `nvidia-smi` works";
        return vec![Check::new(SUBJECT, Outcome::Limited, detail)];
    };
    batch.gpus.iter().map(check_gpu).collect()
}

fn check_gpu(gpu: &GpuReadings) -> Check {
    let instance = gpu
        .mig_index
        .map_or(String::new(), |instance| format!(".{instance}"));
    let subject = format!("GPU {}{instance}", gpu.index);
    let identity = format!("{}, {}", gpu.name, gpu.uuid);
    if gpu.polls.is_empty() && gpu.samples.is_empty() && gpu.activity.is_empty() {
        let detail = format!(
            "{identity}: NVML gives no utilisation, as under MIG before Hopper, so idle time would come from \
             the CUDA probes alone"
        );
        return Check::new(&subject, Outcome::Limited, detail);
    }
    Check::new(&subject, Outcome::Fine, identity)
}
