//! What the gate needs of a report. A saved JSON report of any release reads as one.

use serde::Deserialize;

use crate::analysis::report::{Report, SCHEMA};
use crate::units::{duration, points};

/// Ten of NVML's windows.
const SHORTEST_WINDOW_S: f64 = 2.0;
/// Of the window.
const MOST_LOST: f64 = 0.1;

#[derive(Deserialize)]
pub struct Summary {
    schema: u32,
    capture: Capture,
    pub(super) gpus: Vec<Gpu>,
}

#[derive(Deserialize)]
struct Capture {
    mode: String,
    lost_events: u64,
    truncated: bool,
}

#[derive(Deserialize)]
pub struct Gpu {
    #[serde(default)]
    method: String,
    #[serde(default)]
    index: u32,
    #[serde(default)]
    processes: Vec<Process>,
    pub window_s: f64,
    idle_s: Option<f64>,
    #[serde(default)]
    pub idle_share_margin: f64,
    #[serde(default)]
    stolen_s: f64,
    #[serde(default)]
    pub launches: u64,
    pub causes: Vec<Cause>,
    pub steps: Option<Steps>,
}

#[derive(Deserialize)]
struct Process {
    rank: Option<u32>,
}

#[derive(Deserialize)]
pub struct Cause {
    #[allow(clippy::struct_field_names, reason = "it is a JSON key")]
    pub cause: String,
    pub seconds: f64,
    #[serde(default)]
    pub evidence: Vec<Evidence>,
}

#[derive(Deserialize)]
pub struct Evidence {
    pub summary: String,
}

#[derive(Deserialize)]
#[allow(clippy::struct_field_names, reason = "they are JSON keys")]
pub struct Steps {
    pub mean_s: f64,
    pub settled_mean_s: f64,
    pub settled_margin_s: Option<f64>,
}

impl Summary {
    pub fn of(report: &Report) -> serde_json::Result<Self> {
        Self::parse(&serde_json::to_vec(report)?)
    }

    pub fn parse(json: &[u8]) -> serde_json::Result<Self> {
        let mut summary: Self = serde_json::from_slice(json)?;
        if summary.schema > SCHEMA {
            return Err(serde::de::Error::custom(
                "its schema is newer than this whyidle's",
            ));
        }
        // Which GPU a rank lands on changes from run to run.
        summary.gpus.sort_by_key(Gpu::rank);
        Ok(summary)
    }

    /// Why nothing can be concluded from it, as the rest of a sentence about it.
    pub(super) fn doubt(&self) -> Option<String> {
        if self.gpus.is_empty() {
            return Some(
                "saw no GPU work. On a runner without a GPU, record with `--device cpu`".to_owned(),
            );
        }
        if self.capture.truncated {
            return Some("is cut short or damaged. Record it again".to_owned());
        }
        self.gpus.iter().find_map(|gpu| {
            let unknown = gpu
                .causes
                .iter()
                .find(|each| each.cause == "unknown")
                .map_or(0.0, |each| each.seconds);
            if gpu.idle_s.is_none() {
                Some("has no measure of idle time. Run `whyidle doctor`".to_owned())
            } else if gpu.window_s < SHORTEST_WINDOW_S {
                Some(format!(
                    "is too short: {} of work, where {SHORTEST_WINDOW_S} s is the least",
                    duration(gpu.window_s)
                ))
            } else {
                let lost_too_much =
                    self.capture.lost_events > 0 && unknown > MOST_LOST * gpu.window_s;
                lost_too_much.then(|| {
                    format!(
                        "lost {} events, leaving {} unknown. Record it again",
                        self.capture.lost_events,
                        points(unknown / gpu.window_s)
                    )
                })
            }
        })
    }

    pub(super) fn knows_only_families(&self, gpu: &Gpu) -> bool {
        self.capture.mode == "procfs" || gpu.method == "nvml"
    }

    pub(super) fn labels(&self) -> impl Iterator<Item = String> {
        self.gpus.iter().map(|gpu| match gpu.rank() {
            Some(rank) if self.gpus.len() > 1 => format!("Rank {rank}"),
            _ if gpu.is_cpu() => format!("Trainer {}", gpu.index),
            _ => format!("GPU {}", gpu.index),
        })
    }
}

impl Gpu {
    pub fn idle_share(&self) -> f64 {
        self.idle_s.unwrap_or(0.0) / self.window_s.max(f64::EPSILON)
    }

    pub fn stolen_share(&self) -> f64 {
        self.stolen_s / self.window_s.max(f64::EPSILON)
    }

    pub fn is_cpu(&self) -> bool {
        self.method == "cpu"
    }

    fn rank(&self) -> Option<u32> {
        self.processes.iter().find_map(|process| process.rank)
    }
}

impl Cause {
    pub fn describe(&self, gpu: &Gpu) -> String {
        let evidence = self
            .evidence
            .first()
            .map_or(String::new(), |first| format!(": {}", first.summary));
        format!(
            "{} at {}{evidence}",
            self.cause,
            points(self.seconds / gpu.window_s)
        )
    }
}
