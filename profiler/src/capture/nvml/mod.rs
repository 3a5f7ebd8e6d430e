//! Reads NVML on a thread of its own. A stuck GPU can hang any call, so nothing ever joins it.

mod gpu;
mod library;
mod monitor;
mod reader;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::mpsc::Sender;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::timeout;

use crate::recording::{Batch, Change};
use reader::Reader;

const START_PATIENCE: Duration = Duration::from_secs(5);
const STOP_PATIENCE: Duration = Duration::from_millis(500);

pub struct Sampler {
    started: Option<oneshot::Receiver<Result<()>>>,
    listed: watch::Receiver<Vec<u32>>,
    requests: Sender<()>,
    pub job: JobIds,
    /// Closes when the last readings have been sent.
    stopped: oneshot::Receiver<()>,
}

/// Tells the sampler whose GPUs matter. Drivers differ in which namespace's ids they list.
#[derive(Clone, Default)]
pub struct JobIds(watch::Sender<BTreeSet<u32>>);

impl JobIds {
    pub fn learn(&self, news: &Batch) {
        self.0.send_modify(|ids| {
            for task in news.tasks.iter().filter(|task| task.tid == task.pid) {
                let both = [task.pid, task.host_pid];
                match task.change() {
                    Change::Fork | Change::Found => ids.extend(both),
                    Change::Exit => ids.retain(|id| !both.contains(id)),
                    _ => {}
                }
            }
        });
    }
}

impl Sampler {
    pub fn start(library: Option<PathBuf>, is_endless: bool, batches: mpsc::Sender<Batch>) -> Self {
        let (report_start, started) = oneshot::channel();
        let (running, stopped) = oneshot::channel();
        let (requests, incoming) = std::sync::mpsc::channel();
        let ((list, listed), job) = (watch::channel(Vec::new()), JobIds::default());
        let reader = Reader {
            batches,
            started: Some(report_start),
            requests: incoming,
            job: job.0.subscribe(),
            listed: list,
            is_endless,
        };
        std::thread::spawn(move || {
            reader.run(library.as_deref());
            drop(running);
        });
        Self {
            started: Some(started),
            listed,
            requests,
            job,
            stopped,
        }
    }

    pub fn read_now(&self) {
        let _ = self.requests.send(());
    }

    pub fn listed(&self) -> Vec<u32> {
        self.listed.borrow().clone()
    }

    /// Fails if NVML has failed to start by then.
    pub async fn started_within(&mut self, patience: Duration) -> Result<bool> {
        let Some(started) = &mut self.started else {
            return Ok(true);
        };
        let Ok(outcome) = timeout(patience, started).await else {
            return Ok(false);
        };
        self.started = None;
        outcome?.map(|()| true)
    }

    /// A driver that is merely slow, or stuck, does not hold up the job for long.
    pub async fn wait_for_start(&mut self) -> Result<bool> {
        self.started_within(START_PATIENCE).await
    }

    /// Takes the last readings, if NVML still answers.
    pub async fn stop(self) {
        drop(self.requests);
        let _ = timeout(STOP_PATIENCE, self.stopped).await;
    }
}
