//! Puts the findings about one device together.

use super::evidence::{Describer, Process};
use super::forecast::Forecaster;
use super::gpu_report::{GpuReport, Throttled};
use super::hang::Hang;
use super::verdict::Verdict;
use super::{advice, forecast, loaders, phases, spread, stalls, steps, utilization};
use crate::analysis::aggregate::{Device, DeviceTotals, Usage};
use crate::analysis::classify::Cause;
use crate::analysis::idle::Method;
use crate::analysis::topology::Topology;
use crate::timeline::{Nanos, SECOND, Span, seconds};

/// Less than one of NVML's windows is no basis for any verdict.
const SHORTEST_JUDGED_WINDOW: Nanos = SECOND / 5;
/// Forecasts and phases take the window as one stretch, which it is not if more is left out.
const MOST_LEFT_OUT: f64 = 0.02;

/// `number` stands for the index of a device that is no GPU.
pub fn report(
    topology: &Topology,
    device: &DeviceTotals,
    hang: Option<Hang>,
    usage: Option<&Usage>,
    number: u32,
) -> GpuReport {
    let (timeline, window, window_s) = (topology.timeline, device.window, device.window_s());
    let (describer, is_measured) = (
        Describer::new(topology, device),
        device.method != Method::Unmeasured,
    );
    let causes = describer.causes(&device.causes);
    let idle_s = causes.iter().fold(0.0, |sum, cause| sum + cause.seconds);
    let can_judge = is_measured && window_s >= seconds(SHORTEST_JUDGED_WINDOW);
    let verdict = if let Some(hang) = &hang {
        Verdict::Starved(hang.cause)
    } else if can_judge {
        let causes: Vec<_> = causes
            .iter()
            .map(|each| (each.cause, each.seconds))
            .collect();
        Verdict::of(&causes, window_s, !device.has_gaps(timeline))
    } else {
        Verdict::Starved(Cause::Unknown)
    };
    let is_whole = can_judge && window_s >= (1.0 - MOST_LEFT_OUT) * seconds(window.len());
    let (mut forecasts, mut advice) = (Vec::new(), Vec::new());
    let loaders = loaders::of(timeline, device);
    // What a hung job would gain is not a factor.
    let can_judge = can_judge && hang.is_none();
    if is_whole && can_judge && verdict != Verdict::Healthy && timeline.observed.thread_states {
        forecasts = Forecaster(device).forecasts(&causes);
        advice = advice::advise(topology, Forecaster(device), &causes, &loaders);
    }
    forecasts.extend(forecast::ceiling(window_s, idle_s).filter(|_| can_judge));
    let steps = steps::summarise(&device.steps, &timeline.job.steps);
    let usual_step = steps
        .as_ref()
        .map_or(0, |steps| (steps.times.p50_s * SECOND as f64) as Nanos);
    let calibrations = spread::without_spikes(&device.calibrations);
    let (index, mig_index, uuid, name) = identity(&device.device, number);
    let window_start_s = seconds(window.start - timeline.extent.start);
    let unix_seconds = timeline.job.unix_seconds;
    GpuReport {
        uuid,
        name,
        index,
        mig_index,
        host: timeline.job.host.clone(),
        recording: None,
        slurm_job: device.slurm_job(timeline).map(str::to_owned),
        started_unix_s: (unix_seconds > 0).then_some(unix_seconds as f64 + window_start_s),
        job: 0,
        processes: device
            .processes
            .iter()
            .map(|&id| Process::of(timeline, id))
            .collect(),
        method: device.method,
        startup_s: seconds(device.startup_span(timeline).len()),
        window_start_s,
        window_s,
        unprobed_s: seconds(device.sums.unprobed),
        idle_s: is_measured.then_some(idle_s),
        idle_within_bursts_s: device.sums.within_bursts_s,
        collective_wait_s: device.sums.collective_wait_s,
        stolen_s: seconds(device.sums.stolen).min(idle_s),
        calibration_s: (!calibrations.is_empty()).then(|| spread::mean(&calibrations)),
        calibration_margin_s: spread::margin(&calibrations),
        lost_work_s: 0.0,
        idle_share_margin: idle_share_margin(device),
        utilization: utilization::of(
            timeline,
            device.method,
            usage,
            is_measured.then_some(window_s - idle_s + device.startup_busy_s),
        ),
        launches: device.sums.launches,
        verdict,
        family: verdict.family().to_owned(),
        path: causes
            .first()
            .map(|cause| describer.path(&device.causes, cause))
            .unwrap_or_default(),
        advice,
        loaders: loaders
            .iter()
            .filter_map(loaders::KnownLoader::report)
            .collect(),
        stages: Some(steps::stages(device, timeline, &causes)),
        evaluations: steps::evaluations(&device.steps),
        hang,
        causes,
        forecasts,
        steps,
        phases: if is_whole {
            phases::find(window, usual_step, &device.intervals)
        } else {
            Vec::new()
        },
        stalls: stalls::describe(&describer, device),
        startup: Describer::of_startup(topology).causes(&device.startup),
        limits: device.limits.clone(),
        throttled_s: Throttled::of(&device.throttling),
    }
}

fn idle_share_margin(device: &DeviceTotals) -> f64 {
    let length = device.window.len() / spread::BATCHES as Nanos;
    let share = |batch| {
        let start = device.window.start + batch * length;
        device.intervals.idle_s(Span::new(start, start + length)) / seconds(length.max(1))
    };
    spread::margin(&(0..spread::BATCHES as Nanos).map(share).collect::<Vec<_>>()).unwrap_or(0.0)
}

/// Its index, MIG instance, UUID and name.
fn identity(device: &Device, number: u32) -> (u32, Option<u32>, String, String) {
    match device.clone() {
        Device::Gpu {
            index,
            mig_index,
            uuid,
            name,
        } => (index, mig_index, uuid, name),
        Device::Cpu(_) => (
            number,
            None,
            format!("cpu-{number}"),
            "the trainer's CPU time".to_owned(),
        ),
        Device::Unidentified => (
            number,
            None,
            "unknown".to_owned(),
            "unidentified GPU".to_owned(),
        ),
    }
}
