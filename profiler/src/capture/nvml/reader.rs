//! Decides when NVML is asked. Its calls take the driver's locks, and while it is open no GPU can be
//! reset or divided.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::{mpsc, oneshot, watch};

use super::gpu::Gpu;
use super::library;
use crate::recording::Batch;

const JOBS_INTERVAL: Duration = Duration::from_secs(1);
/// The driver's sample ring holds ten seconds or more.
const OTHERS_INTERVAL: Duration = Duration::from_secs(5);
/// Well under NVML's window, so that the edges of windows show even without the sample ring.
const POLL_INTERVAL: Duration = Duration::from_millis(25);
/// Slow calls are followed by a pause this many times as long.
const BACK_OFF: u32 = 20;
const CLOSED_INTERVALS: [Duration; 2] = [JOBS_INTERVAL, Duration::from_mins(1)];
/// For a GPU that is lost, NVML is closed and opened again this often.
const RECOVERY_INTERVAL: Duration = Duration::from_secs(5);

pub struct Reader {
    pub batches: mpsc::Sender<Batch>,
    pub started: Option<oneshot::Sender<Result<()>>>,
    /// Each asks for the job's GPUs to be read now. It closes when the recording ends.
    pub requests: Receiver<()>,
    /// The job's processes, by their ids in this namespace and in the host's.
    pub job: watch::Receiver<BTreeSet<u32>>,
    pub listed: watch::Sender<Vec<u32>>,
    /// Every job is of interest, and there may be none for days.
    pub is_endless: bool,
}

/// What outlasts the closing of NVML.
#[derive(Default)]
struct Known {
    cursor: u64,
    is_jobs: bool,
    is_lost: bool,
    next_report: Option<Instant>,
}

enum Closing {
    Ended,
    Unused,
    ToRecover,
}

impl Reader {
    pub fn run(mut self, library: Option<&Path>) {
        let mut known = HashMap::new();
        loop {
            let began = Instant::now();
            let mut opening = Duration::ZERO;
            let outcome = library::with_gpus(library, |gpus| {
                opening = began.elapsed();
                self.started.take().map(|started| started.send(Ok(())));
                self.read(gpus, &mut known)
            });
            let [shortest, longest] = CLOSED_INTERVALS;
            let pause = match (outcome, self.started.take()) {
                (Err(error), Some(started)) => return drop(started.send(Err(error))),
                (Ok(Closing::Ended), _) => return,
                (Ok(Closing::ToRecover), _) => JOBS_INTERVAL,
                (Ok(Closing::Unused) | Err(_), _) => (opening * BACK_OFF).clamp(shortest, longest),
            };
            let until = Instant::now() + pause;
            // A job that is found by its libraries ends the pause.
            let seen = self.job.borrow().clone();
            while let Some(left) = until.checked_duration_since(Instant::now())
                && self.job.borrow().is_subset(&seen)
            {
                if self.requests.recv_timeout(left) == Err(RecvTimeoutError::Disconnected) {
                    return;
                }
            }
        }
    }

    fn read(&mut self, mut gpus: Vec<Gpu>, known: &mut HashMap<String, Known>) -> Closing {
        for gpu in &mut gpus {
            let known = known.entry(gpu.readings.uuid.clone()).or_default();
            (gpu.cursor, known.next_report) = (known.cursor, None);
        }
        let (opened, mut request) = (Instant::now(), Err(RecvTimeoutError::Timeout));
        // A job's ranks take up their GPUs one after another.
        let (mut all_until, mut last_used) = (None, None);
        loop {
            let (began, mut batch) = (Instant::now(), Batch::default());
            let is_last = request == Err(RecvTimeoutError::Disconnected);
            let follows_all = all_until.is_none_or(|until| began < until);
            let mut pause = OTHERS_INTERVAL;
            for gpu in &mut gpus {
                let known = known.entry(gpu.readings.uuid.clone()).or_default();
                let (asked, is_followed) = (Instant::now(), follows_all || known.is_jobs);
                let is_due = known.next_report.is_none_or(|next| next <= began);
                if is_due || is_last || is_followed && request.is_ok() {
                    self.report(gpu, known, &mut batch);
                    let usual = if follows_all || known.is_jobs {
                        JOBS_INTERVAL
                    } else {
                        OTHERS_INTERVAL
                    };
                    known.next_report =
                        Some(began + (asked.elapsed() * BACK_OFF).clamp(usual, OTHERS_INTERVAL));
                } else if is_followed && gpu.needs_polls {
                    gpu.poll();
                }
                if is_followed && gpu.needs_polls {
                    pause = pause.min((asked.elapsed() * BACK_OFF).max(POLL_INTERVAL));
                }
                pause = pause.min(
                    known
                        .next_report
                        .unwrap_or(began)
                        .saturating_duration_since(Instant::now()),
                );
                all_until = all_until.or(known.is_jobs.then_some(began + OTHERS_INTERVAL));
            }
            let listed: Vec<_> = gpus.iter().flat_map(|gpu| gpu.pids.clone()).collect();
            let is_blind = gpus.iter().all(|gpu| !gpu.has_list);
            if !listed.is_empty() || is_blind && !self.job.borrow().is_empty() {
                last_used = Some(began);
            }
            self.listed.send_replace(listed);
            if !batch.is_empty() && self.batches.blocking_send(batch).is_err() || is_last {
                return Closing::Ended;
            }
            // The last windows of a job that has ended are still to come.
            if self.is_endless && last_used.is_none_or(|used| used.elapsed() > 2 * JOBS_INTERVAL) {
                return Closing::Unused;
            }
            if known.values().any(|each| each.is_lost) && opened.elapsed() >= RECOVERY_INTERVAL {
                return Closing::ToRecover;
            }
            request = self.requests.recv_timeout(pause);
        }
    }

    fn report(&self, gpu: &mut Gpu, known: &mut Known, batch: &mut Batch) {
        gpu.report(batch);
        let job = self.job.borrow();
        known.is_jobs = if self.is_endless {
            !gpu.pids.is_empty()
        } else {
            known.is_jobs || gpu.pids.iter().any(|pid| job.contains(pid))
        };
        known.cursor = gpu.cursor;
        if !std::mem::replace(&mut known.is_lost, gpu.is_lost) && gpu.is_lost {
            let index = gpu.readings.index;
            batch.warnings.push(format!(
                "NVML lost contact with GPU {index}; look for Xid errors in dmesg"
            ));
        }
    }
}
