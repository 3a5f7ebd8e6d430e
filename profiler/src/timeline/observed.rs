//! What a recording is able to show. Only this file knows how recordings are made.

use super::span::{Nanos, time};
use crate::recording::{Batch, StepHints};

/// The exit statuses of `timeout`, and of SIGHUP, SIGINT and SIGTERM.
const STOPS: [u32; 4] = [124, 129, 130, 143];

/// Where one is false, the absence of its events says nothing.
#[derive(Clone, Copy)]
#[allow(clippy::struct_excessive_bools, reason = "each is independent")]
pub struct Observed {
    /// Every context switch, with its waker. Otherwise threads' states were sampled.
    pub switches: bool,
    /// Otherwise every thread seems to run all the time.
    pub thread_states: bool,
    pub disk_requests: bool,
    pub cuda_calls: bool,
    pub marks: bool,
    /// Otherwise the trainer's own computing stands for the device.
    pub gpus: bool,
    /// Otherwise the job was at work before the recording began.
    pub job_start: bool,
}

pub struct Job {
    pub command: Vec<String>,
    pub host: String,
    pub steps: StepHints,
    /// When the recording was ended; absent if it was cut short.
    pub end: Option<Nanos>,
    pub exit_status: Option<u32>,
    /// A signal asked it to stop.
    pub was_stopped: bool,
    /// When the recording began; 0 if that is not known.
    pub unix_seconds: u64,
}

impl Job {
    pub fn has_failed(&self) -> bool {
        self.exit_status.is_some_and(|status| status != 0)
    }
}

pub(super) fn of(records: &Batch) -> (Observed, Job) {
    let start = records.starts.first().cloned().unwrap_or_default();
    let (end, has_probes) = (records.ends.first(), !start.sampled && !start.is_trace);
    let observed = Observed {
        switches: has_probes,
        thread_states: !start.is_trace,
        disk_requests: has_probes,
        // The library may not have reached the process that uses the GPU.
        cuda_calls: has_probes || !records.cuda_probes.is_empty(),
        marks: has_probes || start.preloaded || start.is_trace,
        gpus: !start.on_cpu,
        job_start: !start.attached,
    };
    let job = Job {
        command: start.command,
        host: start.host,
        steps: start.steps,
        end: end.map(|end| time(end.time)),
        exit_status: end
            .filter(|end| !start.attached && !end.goes_on)
            .map(|end| end.exit_status),
        was_stopped: end.is_some_and(|end| end.stopped || STOPS.contains(&end.exit_status)),
        unix_seconds: start.unix_seconds,
    };
    (observed, job)
}
