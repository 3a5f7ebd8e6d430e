//! Whether a run was seen whole, and ran to its end.

use super::figures::is_from_before_marks;
use crate::analysis::classify::Cause;
use crate::analysis::findings::time_to_exit_s;
use crate::analysis::idle::Method;
use crate::recording::COLLECTOR_STOPPED;
use crate::report::Report;
use crate::units::{duration, points};

/// Ten of NVML's windows.
const SHORTEST_WINDOW_S: f64 = 2.0;
const SHORTEST_TRACE_S: f64 = 0.2;
/// Of the window.
const MOST_LOST: f64 = 0.1;

/// Why nothing can be concluded from it, as the rest of a sentence about it.
pub fn flaw(report: &Report) -> Option<String> {
    if has_lost_its_collector(report) {
        return Some(
            "is cut short: whyidle's collector stopped before the job did. Record it again"
                .to_owned(),
        );
    }
    if report.gpus.is_empty() {
        return Some(
            "saw no GPU work. On a runner without a GPU, record with `--device cpu`".to_owned(),
        );
    }
    if report.capture.truncated {
        return Some("is cut short or damaged. Record it again".to_owned());
    }
    report.gpus.iter().find_map(|gpu| {
        let unknown = gpu.seconds_of(Cause::Unknown);
        let shortest_s = match gpu.method {
            Method::Trace => SHORTEST_TRACE_S,
            _ => SHORTEST_WINDOW_S,
        };
        if gpu.idle_s.is_none() {
            Some("has no measure of idle time. Run `whyidle doctor`".to_owned())
        } else if gpu.window_s < shortest_s {
            Some(format!(
                "is too short: {} of work, where {shortest_s} s is the least",
                duration(gpu.window_s)
            ))
        } else {
            let lost_too_much =
                report.capture.lost_events > 0 && unknown > MOST_LOST * gpu.window_s;
            lost_too_much.then(|| {
                format!(
                    "lost {} events, leaving {} unknown. Record it again",
                    report.capture.lost_events,
                    points(unknown / gpu.window_s)
                )
            })
        }
    })
}

fn has_lost_its_collector(report: &Report) -> bool {
    // With several nodes, the host comes first.
    report
        .capture
        .warnings
        .iter()
        .any(|said| said.ends_with(COLLECTOR_STOPPED))
}

pub fn is_cut_short(report: &Report) -> bool {
    report.capture.truncated || has_lost_its_collector(report)
}

/// How the job fell short of running to its end, as the rest of a sentence about the run.
pub fn bad_ending(report: &Report) -> Option<String> {
    let job = &report.job;
    // The other ranks only wait for the one that is stuck.
    let hangs = report
        .gpus
        .iter()
        .filter_map(|gpu| Some((gpu.hang.as_ref()?, gpu.window_start_s)));
    if let Some((hang, origin)) =
        hangs.min_by_key(|(hang, _)| matches!(hang.cause, Cause::Unknown | Cause::PeerWait))
    {
        return Some(format!(
            "hung at {}, for its last {}, on {}: {}",
            duration(origin + hang.start_s),
            duration(hang.seconds),
            hang.cause.name(),
            hang.summary
        ));
    }
    if let Some(status @ 1..) = job.exit_status {
        return Some(format!(
            "is of a job that failed or was stopped, with exit status {status}. Record one that ends by itself, or use `--duration`"
        ));
    }
    if job.stopped {
        return Some("is of a job that a signal stopped. Record one that ends by itself, or use `--duration`".to_owned());
    }
    if job.failed {
        return Some(
            "is of a job whose trainer failed or was killed. Record one that ends well".to_owned(),
        );
    }
    let unjudged = report
        .gpus
        .iter()
        .filter(|gpu| is_from_before_marks(gpu) && !job.attached);
    let ending_s = unjudged
        .map(|gpu| (job.duration_s - gpu.startup_s - gpu.window_s, gpu.window_s))
        .find(|&(ending_s, window_s)| ending_s > time_to_exit_s(window_s))?
        .0;
    Some(format!(
        "ends with {} of no GPU work, and its report is too old to say whether it hung. Save the report again with this whyidle",
        duration(ending_s)
    ))
}
