//! Raises an alert when a GPU has been too idle for too long, and saves the last minute.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::json;

use crate::capture::{host_name, unix_seconds};
use crate::output::harmless;
use crate::recording::{Ring, Writer};
use crate::report::live::{History, Moment, Owner};
use crate::units::{duration, percent};

/// An alert is over once the idle share is under this part of the limit.
const RECOVERED: f64 = 0.8;
/// Of the period. Less means that the job has only just started, or has ended.
const LEAST_MEASURED: f64 = 0.9;

pub struct Threshold {
    pub idle_share: f64,
    pub period: Duration,
    pub folder: PathBuf,
}

pub struct Alert {
    pub json: String,
    pub words: String,
}

pub struct Alerts {
    threshold: Threshold,
    /// By UUID. One stall raises one alert, however long it lasts.
    raised: HashSet<String>,
}

impl Alerts {
    pub fn new(threshold: Threshold) -> Self {
        Self {
            threshold,
            raised: HashSet::new(),
        }
    }

    pub fn raise(&mut self, history: &History, ring: &mut Ring) -> Vec<Alert> {
        let Threshold {
            idle_share, period, ..
        } = self.threshold;
        let mut breaches = Vec::new();
        for gpu in history.gpus() {
            let moment = gpu.over(period);
            let share = moment.idle_share().unwrap_or(0.0);
            let is_long_enough =
                moment.measured >= LEAST_MEASURED * period.as_secs_f64().max(moment.length);
            if share < RECOVERED * idle_share {
                self.raised.remove(&moment.uuid);
            } else if share > idle_share
                && is_long_enough
                && self.raised.insert(moment.uuid.clone())
            {
                breaches.push(moment);
            }
        }
        // One recording holds every GPU.
        let saved = (!breaches.is_empty()).then(|| self.save(ring));
        saved
            .iter()
            .flat_map(|saved| breaches.iter().map(|moment| describe(moment, saved)))
            .collect()
    }

    fn save(&self, ring: &mut Ring) -> io::Result<PathBuf> {
        let path = self.threshold.folder.join(format!(
            "whyidle-{}-{}-alert.whyidle",
            host_name(),
            unix_seconds()
        ));
        let mut writer = Writer::new(File::create_new(&path)?)?;
        ring.replay_from(0)
            .try_for_each(|chunk| writer.append(chunk))?;
        Ok(path)
    }
}

fn describe(moment: &Moment, saved: &io::Result<PathBuf>) -> Alert {
    let largest = moment.largest_cause();
    let share = moment.idle_share().unwrap_or(0.0);
    let (path, error) = match saved {
        Ok(path) => (Some(path.to_string_lossy()), None),
        Err(error) => (None, Some(format!("cannot save the recording: {error}"))),
    };
    let words = format!(
        "GPU {} was idle {} for {}. {}",
        moment.number,
        percent(share, 1.0),
        duration(moment.measured),
        path.as_deref().or(error.as_deref()).unwrap_or_default()
    );
    let mut json = json!({
        "alert": "gpu_idle",
        "time": unix_seconds(),
        "host": host_name(),
        "gpu": moment.number,
        "uuid": moment.uuid,
        "idle_share": share,
        "seconds": moment.measured,
        "cause": largest,
        "evidence": largest.and_then(|cause| moment.evidence.get(&cause)),
        "processes": moment.processes,
        "recording": path,
        "error": error,
    });
    for (name, value) in moment.job.iter().flat_map(Owner::labels) {
        json[name] = value.into();
    }
    Alert {
        json: harmless(&json.to_string()),
        words,
    }
}
