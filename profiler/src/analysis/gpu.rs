//! The account of one GPU.

use super::Cause;
use super::blame::{self, Judge};
use super::evidence::Describer;
use super::idle::{self, Idle, Observed};
use super::placement::Placement;
use super::report::{GpuReport, Method, Throttled, Verdict};
use super::roles::Roles;
use super::tally::Tally;
use super::walk::Walker;
use crate::timeline::{Gpu, Nanos, SECOND, Span, Timeline, Window, seconds};
use crate::units::duration;

/// The pass mark of the MLPerf Storage benchmark.
const HEALTHY_IDLE_SHARE: f64 = 0.10;
/// Ten of NVML's windows.
const SHORTEST_SOUND_WINDOW: Nanos = 2 * SECOND;
/// Less than one of them is no basis for any verdict.
const SHORTEST_JUDGED_WINDOW: Nanos = SECOND / 5;
const THERMAL_REASONS: u64 = 0x20 | 0x40;
const POWER_REASONS: u64 = 0x4 | 0x80;

/// Gives nothing for a GPU that the job held but never used.
pub fn account(
    timeline: &Timeline,
    roles: &Roles,
    placement: &Placement,
    warnings: &mut Vec<String>,
) -> Option<GpuReport> {
    let is_here = |thread| {
        placement
            .processes
            .contains(&timeline.threads[thread].process)
    };
    let submitted = &timeline.submissions;
    let launches: Vec<_> = submitted
        .launches
        .iter()
        .copied()
        .filter(|each| is_here(each.thread))
        .collect();
    let waits: Vec<_> = submitted
        .waits
        .iter()
        .copied()
        .filter(|each| is_here(each.thread))
        .collect();
    let windows = placement.gpu.map_or(&[][..], |gpu| &gpu.windows);
    let estimate = idle::estimate(&Observed {
        threads: &timeline.threads,
        launches: &launches,
        waits: &waits,
        windows,
        missing: &timeline.missing,
        recorded_until: timeline.extent.end,
    });

    let mut tally = Tally::default();
    let idle = match estimate {
        Some(idle) => idle,
        None => by_nvml_alone(windows, timeline.extent, &mut tally)?,
    };
    let measured = idle.method != Method::Unmeasured;
    if measured {
        attribute(timeline, roles, &idle, &mut tally);
    }
    let excluded = if measured {
        Span::total(&idle.excluded)
    } else {
        0
    };
    let window_s = seconds(idle.window.len() - excluded);
    let describer = Describer {
        timeline,
        roles,
        window: idle.window,
        launches_per_second: launches.len() as f64 / window_s.max(f64::EPSILON),
    };
    let causes = describer.causes(&tally);
    let idle_s = causes.iter().fold(0.0, |sum, cause| sum + cause.seconds);
    let verdict = match causes.first() {
        _ if !measured || window_s < seconds(SHORTEST_JUDGED_WINDOW) => {
            Verdict::Starved(Cause::Unknown)
        }
        Some(largest) if idle_s >= HEALTHY_IDLE_SHARE * window_s => Verdict::Starved(largest.cause),
        _ => Verdict::Healthy,
    };
    let index = placement.gpu.map_or(0, |gpu| gpu.index);
    warnings.extend(
        doubts(&idle)
            .into_iter()
            .map(|doubt| format!("GPU {index}: {doubt}")),
    );
    Some(GpuReport {
        uuid: placement.gpu.map_or("unknown", |gpu| &gpu.uuid).to_owned(),
        name: placement
            .gpu
            .map_or("unidentified GPU", |gpu| &gpu.name)
            .to_owned(),
        index,
        method: idle.method,
        startup_s: seconds((idle.window.start - timeline.extent.start).max(0)),
        window_s,
        idle_s: measured.then_some(idle_s),
        launches: launches.len(),
        verdict,
        path: causes
            .first()
            .map(|cause| describer.path(&tally, cause))
            .unwrap_or_default(),
        causes,
        forecasts: Vec::new(),
        throttled_s: placement
            .gpu
            .map(|gpu| throttled(gpu, idle.window))
            .unwrap_or_default(),
    })
}

fn attribute(timeline: &Timeline, roles: &Roles, idle: &Idle, tally: &mut Tally) {
    let mut walker = Walker::new(timeline, roles);
    let judge = Judge { timeline, roles };
    for gap in &idle.gaps {
        let sound = gap.span.without(&timeline.lossy);
        tally.add_plain(
            blame::LOST_EVENTS,
            seconds(gap.span.len() - Span::total(&sound)),
        );
        for span in sound {
            for piece in walker.explain(&idle::Gap { span, ..*gap }) {
                tally.add(timeline, judge.blame(&piece, gap.within_burst), &piece);
            }
        }
    }
}

/// The probes saw no launch. NVML still says how much the GPU idled, though not when or why.
fn by_nvml_alone(windows: &[Window], recorded: Span, tally: &mut Tally) -> Option<Idle> {
    let windows = &windows[recorded.overlapping(windows, |window| window.span)];
    let is_busy = |window: &Window| window.busy > 0.0;
    let used = &windows[windows.iter().position(is_busy)?..=windows.iter().rposition(is_busy)?];
    // The first and last windows hold some time from before and after the work.
    let used = if used.len() > 2 {
        &used[1..used.len() - 1]
    } else {
        used
    };
    let idle_s = used
        .iter()
        .map(|each| (1.0 - each.busy) * seconds(each.span.len()))
        .sum();
    tally.add_plain(blame::NO_LAUNCHES_SEEN, idle_s);
    let window = Span::new(used.first()?.span.start, used.last()?.span.end);
    let excluded = window.without(&Span::union(used.iter().map(|each| each.span)));
    Some(Idle {
        method: Method::NvmlAlone,
        window,
        without_nvml: Span::total(&excluded),
        excluded,
        gaps: Vec::new(),
        foreign_work: 0,
    })
}

fn doubts(idle: &Idle) -> Vec<String> {
    let mut doubts = Vec::new();
    let span = |nanos| duration(seconds(nanos));
    let sizeable = idle.window.len() / 10;
    match idle.method {
        Method::Unmeasured => doubts.push(
            "NVML gave no utilisation and the job seldom waits for the GPU, so idle time cannot be measured. Run `whyidle doctor`".to_owned(),
        ),
        Method::ProbesAlone => doubts.push(
            "NVML gave no utilisation, so idle time comes from the job's CUDA calls alone and may miss short gaps between kernels. Run `whyidle doctor`".to_owned(),
        ),
        Method::NvmlAlone => doubts.push(
            "NVML shows work but the CUDA probes were silent, so the idle time has no cause. The driver may be reached through functions that whyidle does not probe".to_owned(),
        ),
        Method::QueueFittedToNvml if idle.without_nvml > sizeable.max(SECOND) => {
            doubts.push(format!("NVML gave no reading for {} of the run", span(idle.without_nvml)));
        }
        Method::QueueFittedToNvml => {}
    }
    if idle.foreign_work > sizeable {
        doubts.push(format!(
            "it was busy for {} more than the job's launches explain. If another process shares it, the job waited longer than this report says",
            span(idle.foreign_work)
        ));
    }
    if idle.window.len() < SHORTEST_SOUND_WINDOW {
        doubts.push(format!(
            "{} of GPU work is too little for NVML's 200 ms readings, so the figures are rough. Profile a longer run",
            span(idle.window.len())
        ));
    }
    doubts
}

fn throttled(gpu: &Gpu, window: Span) -> Throttled {
    let time_under = |reasons: u64| {
        let events = gpu
            .clock_events
            .iter()
            .filter(|(_, mask)| mask & reasons != 0);
        seconds(events.map(|(span, _)| span.clip(window).len()).sum())
    };
    Throttled {
        thermal: time_under(THERMAL_REASONS),
        power: time_under(POWER_REASONS),
    }
}
