//! The labelled lines under a GPU's causes, most useful first.

use super::groups;
use super::shapes::{Note, Suggestion};
use crate::analysis::aggregate::Fix;
use crate::analysis::findings::{
    GpuReport, Hang, LEAST_GAIN, Level, PartReport, Phase, Stage, StageReport, Stall, Steps,
    Utilization, Verdict,
};
use crate::analysis::idle::Method;
use crate::analysis::topology::Limits;
use crate::report::result::Report;
use crate::units::{bytes, counted, duration, figure, percent};

const MOST_STALLS_SHOWN: usize = 3;
/// Even in a healthy job.
const NOTABLE_STALL_S: f64 = 0.5;
/// When the slowest tenth of the steps hold this much of the idle time, that is worth saying.
const TAIL_HEAVY: f64 = 0.5;
const FIXES: &str = "whyidle's docs/fixes.md has each edit in PyTorch, Trainer and Lightning";
/// Of the start-up time.
const NOTABLE_IN_STARTUP: f64 = 0.2;

/// Of the window.
pub const NOTABLE_SPINNING: f64 = 0.1;

/// The first of the group stands for it.
pub fn about(group: &[&GpuReport], report: &Report) -> Vec<Note> {
    let (gpu, origin) = (group[0], group[0].window_start_s);
    let needs_naming = report.gpus.len() > 1 || report.job.attached || gpu.processes.len() > 1;
    let is_starved = gpu.verdict != Verdict::Healthy && !gpu.is_mostly_spinning();
    let has_advice = is_starved && gpu.advice.iter().any(|each| !each.wont_help);
    let path = (is_starved && !gpu.path.is_empty()).then(|| gpu.path.join(" ← "));
    let clocks = [
        ("heat", gpu.throttled_s.thermal),
        (
            "its power limit, as is normal under full load,",
            gpu.throttled_s.power,
        ),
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
    let stalls = gpu.stalls.iter().take(stalls_shown).filter(is_notable);
    let lowered =
        |(by, seconds): &(&str, f64)| format!("lowered by {by} for {}", duration(*seconds));
    let mut notes = vec![
        Note::Lines("From", groups::recordings(group, report)),
        Note::Lines(
            "Used by",
            Vec::from_iter(needs_naming.then(|| groups::users(group))),
        ),
        Note::Lines(
            "Hung",
            gpu.hang
                .iter()
                .flat_map(|each| hang(each, origin))
                .collect(),
        ),
        Note::Lines("Ranks", Vec::from_iter(spinning(gpu))),
        Note::Lines("Path", Vec::from_iter(path)),
        Note::Advice(if is_starved { advice(gpu) } else { Vec::new() }),
        Note::Lines(
            "Fixes",
            Vec::from_iter(has_advice.then(|| FIXES.to_owned())),
        ),
        Note::Lines("Clocks", clocks.map(lowered).collect()),
        Note::Lines(
            "Phases",
            gpu.phases.iter().map(|each| phase(each, origin)).collect(),
        ),
        Note::Lines(
            "Steps",
            gpu.steps
                .iter()
                .map(|each| steps(each, is_starved))
                .collect(),
        ),
        Note::Lines("Parts", gpu.steps.iter().flat_map(parts).collect()),
        Note::Lines("Eval", Vec::from_iter(evaluation(gpu))),
        Note::Lines("Stalls", stalls.map(|each| stall(each, origin)).collect()),
        Note::Lines("Start-up", startup(gpu)),
        Note::Utilization(levels(&gpu.utilization)),
        Note::Lines("Limits", limits(&gpu.limits)),
        Note::Lines("Method", vec![method(gpu)]),
    ];
    notes.retain(|note| match note {
        Note::Lines(_, lines) => !lines.is_empty(),
        Note::Utilization(_) => !report.is_of_a_trace(),
        Note::Advice(_) => true,
    });
    notes
}

fn levels(utilization: &Utilization) -> Vec<(&'static str, Result<String, String>)> {
    let levels = [
        ("allocated", &utilization.allocated),
        ("busy", &utilization.busy),
        ("SM activity", &utilization.sm_activity),
        ("tensor activity", &utilization.tensor_activity),
        ("model FLOPs", &utilization.model_flops),
        ("goodput", &utilization.goodput),
    ];
    let word = |(name, level): (_, &Level)| {
        let share = level.share.map(|share| percent(share, 1.0));
        (
            name,
            share.ok_or(level.unavailable.clone().unwrap_or_default()),
        )
    };
    levels.map(word).into()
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

fn advice(gpu: &GpuReport) -> Vec<Suggestion> {
    let advice = gpu.advice.iter().map(|advice| Suggestion {
        gain: match advice.speedup_range {
            Some([least, most]) => format!("{least:.1}-{most:.1}x"),
            None => format!("{:.1}x", advice.speedup),
        },
        text: advice.text.clone(),
        line: advice
            .location
            .as_ref()
            .map(|at| format!("{}:{}", at.file, at.line)),
        is_futile: advice.wont_help || advice.speedup < LEAST_GAIN,
    });
    let ceiling = gpu
        .forecasts
        .iter()
        .filter(|forecast| forecast.fix == Fix::Ceiling);
    let ceiling = ceiling.map(|ceiling| Suggestion {
        gain: format!("{:.1}x", ceiling.speedup),
        text: "is the ceiling, with no idle time at all".to_owned(),
        line: None,
        is_futile: ceiling.speedup < LEAST_GAIN,
    });
    advice.chain(ceiling).collect()
}

fn phase(phase: &Phase, origin: f64) -> String {
    let verdict = phase.verdict.name();
    let (start, end) = (
        origin + phase.start_s,
        origin + phase.start_s + phase.duration_s,
    );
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
    } = *gpu.stage(Stage::Eval)?;
    Some(format!(
        "{} in {}, idle {}; not counted in the steps",
        duration(seconds),
        counted(gpu.evaluations?.count as f64, "evaluation"),
        percent(idle_s, seconds)
    ))
}

fn hang(hang: &Hang, origin: f64) -> Vec<String> {
    let when = format!(
        "no progress from {:.1} s to the end, {} later; {}: {}",
        origin + hang.start_s,
        duration(hang.seconds),
        hang.cause.name(),
        hang.summary
    );
    let chain = Some(hang.chain.join(" ← ")).filter(|chain| !chain.is_empty());
    std::iter::once(when).chain(chain).collect()
}

fn stall(stall: &Stall, origin: f64) -> String {
    let others = match stall.idle_workers {
        0 => String::new(),
        count => format!("; {} had nothing to do", counted(count as f64, "worker")),
    };
    let chain = stall.chain.join(" ← ");
    format!(
        "{} at {:.1} s, {}: {chain}{others}",
        duration(stall.seconds),
        origin + stall.start_s,
        stall.cause.name()
    )
}

fn startup(gpu: &GpuReport) -> Vec<String> {
    if gpu.startup_s == 0.0 {
        return Vec::new();
    }
    let first = if gpu.has_stages() || gpu.is_cpu() {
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
            && (cause.family() == "storage" || each.seconds >= 3.0)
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

fn limits(limits: &Limits) -> Vec<String> {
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
            "{} launches in a queue model, fitted to NVML; for {} of the time the launch probes were off, and causes are inferred",
            gpu.launches,
            percent(gpu.unprobed_s, gpu.window_s)
        ),
        Method::QueueFittedToNvml => {
            format!("{} launches in a queue model, fitted to NVML", gpu.launches)
        }
        Method::Trace => "the kernel times of the profiler's trace".to_owned(),
        Method::ProbesAlone => format!(
            "{} launches and the waits for them, without NVML",
            gpu.launches
        ),
        Method::NvmlAlone => "NVML's windows, set beside the threads' states".to_owned(),
        Method::TrainersCpu => "the trainer's own computing stands for the device".to_owned(),
        Method::Unmeasured => "none".to_owned(),
    }
}
