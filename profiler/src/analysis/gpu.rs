//! The account of one GPU.

use std::collections::{BTreeMap, BTreeSet};

use super::attribution::Attribution;
use super::evidence::Describer;
use super::idle::{self, Gap, Idle, Observed};
use super::placement::Placement;
use super::report::{CauseReport, GpuReport, Method, Throttled, Verdict};
use super::roles::Roles;
use super::tally::Tally;
use super::{Cause, advice, allowance, blame, doubts, forecast, phases, stalls, steps};
use crate::timeline::{Gpu, Launch, Nanos, SECOND, Span, ThreadId, Timeline, Window, seconds};

/// Less than one of NVML's windows is no basis for any verdict.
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
    let (launches, idle, attribution) = measure(timeline, roles, placement)?;
    let measured = idle.method != Method::Unmeasured;
    let window = idle.window;
    let window_s = seconds(
        window.len()
            - if measured {
                Span::total(&idle.excluded)
            } else {
                0
            },
    );
    let mut steps = steps::find(&launches);
    steps.retain(|step| step.overlapping(&timeline.missing, |&hole| hole).is_empty());
    let describer = Describer {
        timeline,
        roles,
        window,
        launches: launches.len(),
        steps: steps.len(),
    };
    let causes = describer.causes(&attribution.tally);
    let idle_s = causes.iter().fold(0.0, |sum, cause| sum + cause.seconds);
    let can_judge = measured && window_s >= seconds(SHORTEST_JUDGED_WINDOW);
    let verdict = if can_judge {
        Verdict::of(
            causes.iter().map(|each| (each.cause, each.seconds)),
            window_s,
        )
    } else {
        Verdict::Starved(Cause::Unknown)
    };

    let workers = roles.workers(timeline, window);
    let threads: BTreeSet<_> = workers
        .iter()
        .chain(&placement.processes)
        .copied()
        .collect();
    let limits = allowance::allowance(timeline, &threads, window.start.midpoint(window.end));
    // Both take the window as one stretch, which it is not if parts are left out.
    let is_whole = can_judge && idle.excluded.is_empty();
    let (mut forecasts, worker_count) = match busiest_launcher(&launches) {
        Some(trainer) if is_whole && verdict != Verdict::Healthy => {
            let run = forecast::Run {
                timeline,
                roles,
                attribution: &attribution,
                window,
                steps: &steps,
                trainer,
            };
            forecast::forecast(&run, &causes)
        }
        _ => (Vec::new(), 0),
    };
    forecasts.extend(forecast::ceiling(window_s, idle_s).filter(|_| can_judge));
    let steps = steps::summarise(&steps, &attribution);
    let usual_step = steps
        .as_ref()
        .map_or(0, |steps| (steps.times.p50_s * SECOND as f64) as Nanos);

    let index = placement.gpu.map_or(0, |gpu| gpu.index);
    warnings.extend(
        doubts::about_idle_time(&idle)
            .into_iter()
            .map(|doubt| format!("GPU {index}: {doubt}")),
    );
    let stall = |(span, blamed): &(Span, _)| stalls::describe(&describer, &workers, *span, blamed);
    Some(GpuReport {
        uuid: placement.gpu.map_or("unknown", |gpu| &gpu.uuid).to_owned(),
        name: placement
            .gpu
            .map_or("unidentified GPU", |gpu| &gpu.name)
            .to_owned(),
        index,
        method: idle.method,
        startup_s: seconds((window.start - timeline.extent.start).max(0)),
        window_s,
        idle_s: measured.then_some(idle_s),
        idle_within_bursts_s: seconds(
            idle.gaps
                .iter()
                .filter(|gap| gap.within_burst && measured)
                .map(|gap| gap.span.len())
                .sum(),
        ),
        launches: launches.len(),
        verdict,
        path: causes
            .first()
            .map(|cause| describer.path(&attribution.tally, cause))
            .unwrap_or_default(),
        advice: advice::advise(&causes, &forecasts, worker_count, &limits),
        causes,
        forecasts,
        steps,
        phases: if is_whole {
            phases::find(window, usual_step, &attribution)
        } else {
            Vec::new()
        },
        stalls: attribution.stalls.iter().filter_map(stall).collect(),
        startup: launches
            .first()
            .map(|first| startup(timeline, roles, first))
            .unwrap_or_default(),
        limits,
        throttled_s: placement
            .gpu
            .map(|gpu| throttled(gpu, window))
            .unwrap_or_default(),
    })
}

fn measure(
    timeline: &Timeline,
    roles: &Roles,
    placement: &Placement,
) -> Option<(Vec<Launch>, Idle, Attribution)> {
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
    let mut attribution = Attribution::default();
    let idle = match estimate {
        Some(idle) => idle,
        None => by_nvml_alone(windows, timeline.extent, &mut attribution.tally)?,
    };
    if matches!(idle.method, Method::QueueFittedToNvml | Method::ProbesAlone) {
        attribution = Attribution::new(timeline, roles, &idle.gaps);
    }
    Some((launches, idle, attribution))
}

fn busiest_launcher(launches: &[Launch]) -> Option<ThreadId> {
    let mut counts: BTreeMap<ThreadId, usize> = BTreeMap::new();
    for launch in launches {
        *counts.entry(launch.thread).or_default() += 1;
    }
    counts
        .into_iter()
        .max_by_key(|&(_, count)| count)
        .map(|(thread, _)| thread)
}

/// Start-up is one long gap before the first launch.
fn startup(timeline: &Timeline, roles: &Roles, first: &Launch) -> Vec<CauseReport> {
    let span = Span::new(timeline.extent.start, first.time);
    let gap = Gap {
        span,
        thread: first.thread,
        within_burst: false,
    };
    let describer = Describer {
        timeline,
        roles,
        window: span,
        launches: 0,
        steps: 0,
    };
    describer.causes(&Attribution::new(timeline, roles, &[gap]).tally)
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
