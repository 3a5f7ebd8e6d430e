//! The estimator for time in which no launches were seen: NVML's windows alone.

use super::gaps::{Idle, Method};
use crate::analysis::steps::Stepped;
use crate::analysis::topology::Placement;
use crate::timeline::{Nanos, Span, Timeline, Window, time};

pub fn estimate(stepped: &Stepped) -> Option<Idle> {
    let (timeline, placement) = (stepped.placed.topology.timeline, stepped.placed.placement);
    Some(within(
        used_span(timeline, placement)?,
        placement.windows(),
        &timeline.missing,
    ))
}

pub fn within(window: Span, windows: &[Window], missing: &[Span]) -> Idle {
    let inside = windows[window.overlapping(windows, |each| each.span)].iter();
    let sound = inside.filter(|each| !each.span.meets(missing));
    let unprobed: Vec<_> = sound
        .map(|each| Window {
            span: each.span.clip(window),
            ..*each
        })
        .collect();
    let excluded = window.without(&Span::union(unprobed.iter().map(|each| each.span)));
    Idle {
        without_nvml: excluded.clone(),
        excluded,
        unprobed,
        ..Idle::of(Method::NvmlAlone, window)
    }
}

pub fn busy_within(windows: &[Window], span: Span) -> Nanos {
    let inside = windows[span.overlapping(windows, |window| window.span)].iter();
    inside
        .map(|window| (window.busy * window.span.clip(span).len() as f64) as Nanos)
        .sum()
}

/// For a job that was attached to: from when it was in view, until the recording ended if it went on.
/// Where it exited instead, the end is the start, since its shutdown is no stall.
pub fn attached_span(timeline: &Timeline, placement: &Placement) -> Option<Span> {
    let threads = &timeline.threads;
    let processes = || placement.processes.iter().map(|&id| &threads[id]);
    let found = placement
        .processes
        .iter()
        .filter(|&&id| timeline.predates_recording(id))
        .map(|&id| threads[id].born)
        .max()?;
    let probed = processes().filter_map(|process| {
        let probes = timeline.records.cuda_probes.iter();
        let own = probes.filter(|probe| probe.pid == process.tid);
        own.map(|probe| time(probe.time)).min()
    });
    let start = probed.fold(found, Nanos::max);
    let end = timeline.job.end.map(|end| end.min(timeline.extent.end));
    let goes_on = processes().all(|process| {
        process
            .exited
            .is_none_or(|exited| end.is_some_and(|end| exited >= end))
    });
    Some(Span::new(start, end.filter(|_| goes_on).unwrap_or(start)))
}

/// NVML's windows from the job's first work to its last.
fn used_span(timeline: &Timeline, placement: &Placement) -> Option<Span> {
    let windows = placement.windows();
    let within = |span: Span| &windows[span.overlapping(windows, |window| window.span)];
    let watched = attached_span(timeline, placement);
    let lives = placement
        .processes
        .iter()
        .map(|&id| timeline.threads[id].life());
    let gone = lives.map(|life| life.end).max()?;
    let mut used = within(
        watched
            .filter(|watched| !watched.is_empty())
            .unwrap_or(Span::new(
                timeline.extent.start,
                gone.min(timeline.extent.end),
            )),
    );
    if watched.is_none_or(Span::is_empty) {
        let is_busy = |window: &Window| window.busy > 0.0;
        used = &used[used.iter().position(is_busy)?..=used.iter().rposition(is_busy)?];
    }
    // The first and last hold some time from before and after.
    if let [_, inner @ .., _] = used
        && !inner.is_empty()
    {
        used = inner;
    }
    Some(Span::new(used.first()?.span.start, used.last()?.span.end))
}
