//! The labelled lines under a GPU's causes, most useful first.

use super::{leaks, stories};
use crate::analysis::report::{
    Allowance, Fix, GpuReport, Hang, Method, PartReport, Phase, Report, Stage, StageReport, Stall,
    Steps, Verdict,
};
use crate::units::{bytes, counted, duration, figure, percent};

const MOST_STALLS_SHOWN: usize = 3;
/// Even in a healthy job.
const NOTABLE_STALL_S: f64 = 0.5;
/// When the slowest tenth of the steps hold this much of the idle time, the tail is the story.
const TAIL_HEAVY: f64 = 0.5;
/// Of the start-up time.
const NOTABLE_IN_STARTUP: f64 = 0.2;

/// Of the window.
pub const NOTABLE_SPINNING: f64 = 0.1;

/// A label with no lines is not shown.
pub fn about_group(group: &[&GpuReport], report: &Report) -> Vec<(&'static str, Vec<String>)> {
    let gpu = group[0];
    let needs_naming = report.gpus.len() > 1 || report.job.attached || gpu.processes.len() > 1;
    let users = (
        "Used by:",
        Vec::from_iter(needs_naming.then(|| stories::users(group))),
    );
    std::iter::once(users).chain(about(gpu)).collect()
}

fn about(gpu: &GpuReport) -> Vec<(&'static str, Vec<String>)> {
    let is_starved = gpu.verdict != Verdict::Healthy;
    let if_starved = |lines: Vec<String>| if is_starved { lines } else { Vec::new() };
    let path = Some(gpu.path.join(" ← ")).filter(|path| !path.is_empty());
    let clocks = [
        ("heat", gpu.throttled_s.thermal),
        ("its power limit", gpu.throttled_s.power),
    ];
    let clocks = clocks.iter().filter(|(_, seconds)| *seconds > 0.0);
    // Where every step stalls alike, one stall says it all.
    let usual_step = gpu.steps.as_ref().map_or(0.0, |steps| steps.times.p50_s);
    let unusual = gpu
        .stalls
        .iter()
        .filter(|stall| stall.seconds > 1.5 * usual_step);
    let stalls_shown = unusual.count().clamp(1, MOST_STALLS_SHOWN);
    let is_notable =
        |stall: &&Stall| is_starved || stall.seconds >= NOTABLE_STALL_S.max(2.0 * usual_step);
    vec![
        ("Hung:", gpu.hang.iter().flat_map(hang).collect()),
        ("Ranks:", Vec::from_iter(spinning(gpu))),
        ("Path:", if_starved(Vec::from_iter(path))),
        ("Try:", if_starved(advice(gpu))),
        (
            "Clocks:",
            clocks
                .map(|(by, seconds)| format!("lowered by {by} for {}", duration(*seconds)))
                .collect(),
        ),
        ("Phases:", gpu.phases.iter().map(phase).collect()),
        (
            "Steps:",
            gpu.steps
                .iter()
                .map(|each| steps(each, is_starved))
                .collect(),
        ),
        ("Parts:", gpu.steps.iter().flat_map(parts).collect()),
        ("Eval:", Vec::from_iter(evaluation(gpu))),
        (
            "Stalls:",
            gpu.stalls
                .iter()
                .take(stalls_shown)
                .filter(is_notable)
                .map(stall)
                .collect(),
        ),
        ("Start-up:", startup(gpu)),
        ("Use:", leaks::ladder_lines(&gpu.utilization)),
        ("Limits:", limits(&gpu.limits)),
        ("Method:", vec![method(gpu)]),
    ]
}

pub fn own_cost(report: &Report) -> Option<String> {
    let capture = &report.capture;
    let time = |seconds: f64| {
        // In a shorter run the time is mostly that of starting and stopping.
        if report.job.duration_s < 1.0 {
            return duration(seconds);
        }
        let share = 100.0 * seconds / report.job.duration_s;
        format!("{} ({share:.1}% of one CPU)", duration(seconds))
    };
    let parts = [
        Some(format!(
            "{} in its own processes",
            time(capture.profiler_cpu_s?)
        )),
        capture
            .probes_cpu_s
            .filter(|&seconds| seconds > 0.0)
            .map(|seconds| format!("{} in probes", time(seconds))),
        capture
            .profiler_memory_bytes
            .map(|memory| format!("{} of memory", bytes(memory))),
    ];
    Some(format!(
        "whyidle's own cost: {}",
        parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
    ))
}

fn spinning(gpu: &GpuReport) -> Option<String> {
    let share = percent(gpu.collective_wait_s, gpu.window_s);
    (gpu.collective_wait_s >= NOTABLE_SPINNING * gpu.window_s).then(|| {
        format!(
            "about {} ({share}) spinning in a collective until the last rank came",
            duration(gpu.collective_wait_s)
        )
    })
}

fn advice(gpu: &GpuReport) -> Vec<String> {
    let advice = gpu
        .advice
        .iter()
        .map(|advice| (advice.speedup, advice.text.as_str()));
    let ceiling = gpu
        .forecasts
        .iter()
        .filter(|forecast| forecast.fix == Fix::Ceiling);
    let ceiling =
        ceiling.map(|ceiling| (ceiling.speedup, "is the ceiling, with no idle time at all"));
    advice
        .chain(ceiling)
        .map(|(speedup, text)| format!("{speedup:.1}x  {text}"))
        .collect()
}

fn phase(phase: &Phase) -> String {
    let verdict = phase.verdict.name();
    let (start, end) = (phase.start_s, phase.start_s + phase.duration_s);
    format!(
        "{start:.1} s to {end:.1} s: idle {}, {verdict}",
        percent(phase.idle_s, phase.duration_s)
    )
}

fn steps(steps: &Steps, is_starved: bool) -> String {
    let [p50, p99, max] = [steps.times.p50_s, steps.times.p99_s, steps.times.max_s].map(duration);
    let batches = steps.batches_per_step.filter(|&count| count > 1);
    let batches = batches.map_or(String::new(), |count| format!(" of {count} batches"));
    let rate = steps.samples_per_s.map_or(String::new(), |rate| {
        format!(", {} samples a second", figure(rate))
    });
    let times = format!(
        "{} {}{batches}, mean {}{rate}, p50 {p50}, p99 {p99}, longest {max}",
        steps.times.count,
        steps.source.noun(),
        duration(steps.mean_s)
    );
    match steps.idle_share_of_slowest_tenth {
        share if is_starved && share >= TAIL_HEAVY => {
            format!(
                "{times}; the slowest tenth hold {} of the idle time",
                percent(share, 1.0)
            )
        }
        _ => times,
    }
}

/// The time of each, and under it the GPU's idle time there.
fn parts(steps: &Steps) -> Vec<String> {
    let line = |what: &str, value: fn(&PartReport) -> f64| {
        let parts = steps.parts.iter();
        let parts: Vec<_> = parts
            .map(|each| format!("{} {}", each.part.name(), duration(value(each))))
            .collect();
        format!("{what}{}", parts.join(", "))
    };
    if steps.parts.len() < 2 {
        return Vec::new();
    }
    vec![
        line("", |each| each.seconds),
        line("idle in ", |each| each.idle_s),
    ]
}

fn evaluation(gpu: &GpuReport) -> Option<String> {
    let StageReport {
        seconds, idle_s, ..
    } = *gpu.stages.iter().find(|each| each.stage == Stage::Eval)?;
    Some(format!(
        "{} in {}, idle {}; not counted in the steps",
        duration(seconds),
        counted(gpu.evaluations?.count as f64, "evaluation"),
        percent(idle_s, seconds)
    ))
}

fn hang(hang: &Hang) -> Vec<String> {
    let when = format!(
        "no progress from {:.1} s to the end, {} later; {}: {}",
        hang.start_s,
        duration(hang.seconds),
        hang.cause.name(),
        hang.summary
    );
    let chain = Some(hang.chain.join(" ← ")).filter(|chain| !chain.is_empty());
    std::iter::once(when).chain(chain).collect()
}

fn stall(stall: &Stall) -> String {
    let others = match stall.idle_workers {
        0 => String::new(),
        count => format!("; {} had nothing to do", counted(count as f64, "worker")),
    };
    let chain = stall.chain.join(" ← ");
    format!(
        "{} at {:.1} s, {}: {chain}{others}",
        duration(stall.seconds),
        stall.start_s,
        stall.cause.name()
    )
}

fn startup(gpu: &GpuReport) -> Vec<String> {
    if gpu.startup_s == 0.0 {
        return Vec::new();
    }
    let first = if !gpu.stages.is_empty() || gpu.method == Method::TrainersCpu {
        "step"
    } else {
        "kernel"
    };
    let whole = format!(
        "{} before the first {first}, not counted above",
        duration(gpu.startup_s)
    );
    let items = gpu
        .startup
        .iter()
        .flat_map(|cause| cause.evidence.iter().map(|each| (cause.cause, each)));
    // Importing a framework always takes a second or two, and is not worth a line.
    let notable = items.filter(|(cause, each)| {
        each.seconds >= NOTABLE_IN_STARTUP * gpu.startup_s
            && (cause.name().starts_with("storage.") || each.seconds >= 3.0)
    });
    let lines = notable.map(|(cause, each)| {
        format!(
            "{} {}: {}",
            duration(each.seconds),
            cause.name(),
            each.summary
        )
    });
    std::iter::once(whole).chain(lines).collect()
}

fn limits(limits: &Allowance) -> Vec<String> {
    let cpus = (limits.usable_cpus > 0.0).then(|| {
        format!(
            "{} of the node's {}",
            counted(limits.usable_cpus, "CPU"),
            limits.node_cpus
        )
    });
    let memory = limits
        .memory_limit_bytes
        .map(|limit| format!("{} of memory", bytes(limit)));
    let all: Vec<_> = cpus.into_iter().chain(memory).collect();
    if all.is_empty() {
        all
    } else {
        vec![all.join(", ")]
    }
}

fn method(gpu: &GpuReport) -> String {
    match gpu.method {
        Method::QueueFittedToNvml if gpu.unprobed_s >= 0.01 * gpu.window_s => format!(
            "{} launches in a queue model, fitted to NVML; for {} of the time the launch probes rested, and causes are inferred",
            gpu.launches,
            percent(gpu.unprobed_s, gpu.window_s)
        ),
        Method::QueueFittedToNvml => {
            format!("{} launches in a queue model, fitted to NVML", gpu.launches)
        }
        Method::ProbesAlone => format!(
            "{} launches and the waits for them, without NVML",
            gpu.launches
        ),
        Method::NvmlAlone => "NVML's windows, set beside the threads' states".to_owned(),
        Method::TrainersCpu => "the trainer's own computing stands for the device".to_owned(),
        Method::Unmeasured => "none".to_owned(),
    }
}
