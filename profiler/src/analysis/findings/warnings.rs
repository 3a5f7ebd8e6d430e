//! Reasons to trust a report less. Each says what was seen and what follows from it.

use super::gpu_report::GpuReport;
use crate::analysis::aggregate::{DeviceTotals, Totals};
use crate::analysis::classify::Cause;
use crate::analysis::idle::Method;
use crate::analysis::steps::StepSource;
use crate::timeline::{Nanos, SECOND, Span, Timeline, seconds};
use crate::units::duration;

/// Ten of NVML's windows.
const SHORTEST_SOUND_WINDOW: Nanos = 2 * SECOND;
/// Of a GPU's window.
const NOTABLE_DISTURBANCE: f64 = 0.05;

pub fn about_recording(timeline: &Timeline, shed: Nanos) -> Vec<String> {
    let (mut warnings, lost_events) = (timeline.records.warnings.clone(), timeline.lost_events());
    if !timeline.observed.thread_states {
        warnings.push("a trace shows where the host was, but not whether it computed or waited for storage, a CPU or a lock, so only a cause's family is sure. For the cause, the line and the gain, record the job with `whyidle run` and report both files together".to_owned());
    }
    if timeline.job.end.is_none() {
        let kept = duration(seconds(timeline.extent.len()));
        warnings.push(format!(
            "the recording is cut short; this report covers its first {kept}"
        ));
    }
    if timeline.recorded().is_empty() && timeline.asked_from > timeline.extent.start {
        warnings
            .push("the job ended before `--delay` was over, so nothing was recorded".to_owned());
    }
    if timeline.skipped_bytes > 0 {
        let bytes = timeline.skipped_bytes;
        warnings.push(format!(
            "{bytes} bytes of the recording are damaged or incomplete, and were skipped"
        ));
    }
    if !timeline.missing.is_empty() {
        let missing = duration(seconds(Span::total(&timeline.missing)));
        warnings.push(format!(
            "{missing} in the middle of the recording is missing, and is left out of every figure"
        ));
    }
    if lost_events > 0 {
        warnings.push(format!(
            "{lost_events} events were lost; idle time near them is charged to `unknown`"
        ));
    }
    if shed > 0 {
        warnings.push(format!(
            "threads switched too often to record one by one, so detail was shed for {} of their time; idle time that leads there is charged to `unknown`. `--detail full` records ten times as many",
            duration(seconds(shed))
        ));
    }
    warnings
}

pub fn about_device(
    timeline: &Timeline,
    totals: &Totals,
    device: &DeviceTotals,
    gpu: &GpuReport,
) -> Vec<String> {
    let probes_s = timeline
        .own_cost_s(|cost| cost.probes_ns)
        .unwrap_or_default();
    let warnings = about_idle_time(timeline, device)
        .into_iter()
        .chain(about_own_cost(gpu, probes_s / totals.devices.len() as f64))
        .chain(about_steal(gpu))
        .chain(about_socket(gpu))
        .chain(about_steps(timeline, gpu, totals));
    warnings
        .map(|warning| format!("{}: {warning}", gpu.label()))
        .collect()
}

fn about_idle_time(timeline: &Timeline, device: &DeviceTotals) -> Vec<String> {
    let mut warnings = Vec::new();
    let span = |nanos| duration(seconds(nanos));
    let sizeable = device.window.len() / 10;
    match device.method {
        Method::Unmeasured => warnings.push(
            "NVML gave no utilisation and the job seldom waits for the GPU, so idle time cannot be measured. Run `whyidle doctor`".to_owned(),
        ),
        Method::ProbesAlone => warnings.push(
            "NVML gave no utilisation, so idle time comes from the job's CUDA calls alone and may miss short gaps between kernels. Run `whyidle doctor`".to_owned(),
        ),
        Method::NvmlAlone if timeline.observed.marks => warnings.push(
            "the CUDA probes were silent, so causes are inferred from the threads' states and only their family is sure. Either the job launched nothing, or it reaches the driver through functions that whyidle does not probe, or it dropped a preloaded library from LD_PRELOAD".to_owned(),
        ),
        Method::QueueFittedToNvml | Method::NvmlAlone if device.sums.without_nvml > sizeable.max(SECOND) => {
            warnings.push(format!("NVML gave no reading for {} of the run", span(device.sums.without_nvml)));
        }
        Method::QueueFittedToNvml | Method::NvmlAlone => {}
        Method::TrainersCpu | Method::Trace => return warnings,
    }
    let sharing = device.sums.sharing;
    let ways = [
        (sharing.with_mps, "through MPS"),
        (
            sharing.with_others,
            "in time slices, with a process outside the job",
        ),
    ];
    if let Some((_, how)) = ways.iter().find(|(lists, _)| lists * 4 > sharing.lists) {
        warnings.push(format!(
            "it is shared {how}, so NVML's utilisation is not the job's alone. The job may have left it idle for longer than this report says"
        ));
    }
    if device.sums.foreign_work > sizeable {
        warnings.push(format!(
            "it was busy for {} more than the job's launches explain. If another process shares it, the job waited longer than this report says",
            span(device.sums.foreign_work)
        ));
    }
    if device.window.len() < SHORTEST_SOUND_WINDOW {
        warnings.push(format!(
            "{} of GPU work is too little for NVML's 200 ms readings, so the figures are rough. Profile a longer run",
            span(device.window.len())
        ));
    }
    warnings
}

fn about_own_cost(gpu: &GpuReport, probes_s: f64) -> Option<String> {
    let launch_s = gpu.seconds_of(Cause::TrainerLaunch);
    (probes_s.min(launch_s) > NOTABLE_DISTURBANCE * gpu.window_s).then(|| {
        format!(
            "whyidle's probes took {}, so they may have caused much of the {} in `trainer.launch`. Profile a longer run, without `--detail full`",
            duration(probes_s),
            duration(launch_s)
        )
    })
}

fn about_socket(gpu: &GpuReport) -> Option<String> {
    Some(format!(
        "the job's CPUs ({}) are on another socket or NUMA node than this GPU ({}), which slows copies and launches. Bind it to the GPU's CPUs, as with Slurm's --gres-flags=enforce-binding",
        gpu.limits.cpu_mask,
        gpu.limits.missed_near_cpus.as_ref()?
    ))
}

fn about_steal(gpu: &GpuReport) -> Option<String> {
    (gpu.stolen_s > NOTABLE_DISTURBANCE * gpu.window_s).then(|| {
        format!(
            "the hypervisor kept this machine's CPUs from running, which may have caused up to {} of the idle time. That counts as whatever the job was doing, so computing looks slower than it is. Record again, or on dedicated CPUs",
            duration(gpu.stolen_s)
        )
    })
}

fn about_steps(timeline: &Timeline, gpu: &GpuReport, totals: &Totals) -> Vec<String> {
    let mut warnings = Vec::new();
    let hints = &timeline.job.steps;
    let is_named = gpu
        .steps
        .as_ref()
        .is_some_and(|steps| steps.source == StepSource::Mark);
    if let Some(name) = hints.name.as_ref().filter(|_| !is_named) {
        let names: Vec<_> = totals
            .ranges
            .iter()
            .map(|name| format!("`{name}`"))
            .collect();
        let remedy = match names.join(", ") {
            _ if !timeline.observed.marks => "Ranges are seen only with the eBPF probes or the preloaded library; `whyidle.step()` is always seen".to_owned(),
            none if none.is_empty() => {
                format!("Put `with torch.profiler.record_function(\"{name}\"):` around the step")
            }
            names => {
                format!("The job's ranges include {names}; give one to `whyidle report --step`")
            }
        };
        warnings.push(format!(
            "no range called `{name}` was seen, so it is not the step. {remedy}"
        ));
    }
    if hints.samples.is_some() && gpu.steps.is_none() {
        warnings.push("no steps were found, so there is no figure for samples a second. Mark the step with `record_function`, and name it with `--step`".to_owned());
    }
    if let Some(steps) = gpu.steps.as_ref().filter(|_| gpu.has_stages()) {
        let in_steps = steps.mean_s * steps.times.count as f64;
        // The steps at both ends of a recording may be cut.
        if gpu.training_s() - in_steps > (gpu.window_s / 4.0).max(2.0 * steps.mean_s).max(2.0) {
            warnings.push(format!(
                "the steps take only {} of {}. The rest is other work, or work that the host had queued far ahead, so they do not give the job's speed",
                duration(in_steps),
                duration(gpu.training_s())
            ));
        }
    }
    if totals.were_ranges_off {
        warnings.push("the job marks so many ranges that their probes were turned off for a time. Meanwhile steps are counted by backward passes, if at all, and their parts and evaluations are not seen. `--detail full` sees every range, at a higher cost".to_owned());
    }
    warnings
}
