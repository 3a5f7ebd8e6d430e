//! The estimator for a job whose launches were seen: a model of the GPU's queue, fitted to NVML.

mod durations;
mod duty_cycle;
mod fit;
mod inputs;
mod lag;
mod model;
mod queue;
mod signals;

use super::gaps::{Gap, Idle};
use super::nvml::attached_span;
use crate::analysis::steps::Stepped;
use crate::timeline::{Nanos, SECOND, Span};
use inputs::Inputs;
pub use queue::SILENCE;

/// Long enough for NVML's windows to say what happened in it.
const SHORTEST_EDGE: Nanos = SECOND / 2;

pub fn estimate(stepped: &Stepped) -> Option<Idle> {
    let (timeline, placement) = (stepped.placed.topology.timeline, stepped.placed.placement);
    let watched = attached_span(timeline, placement);
    let inputs = Inputs {
        threads: &timeline.threads,
        launches: &stepped.launches,
        waits: &stepped.waits,
        orderings: &stepped.orderings,
        windows: placement.windows(),
        known_from: timeline.known.start,
        missing: &timeline.missing,
        recorded_until: watched
            .filter(|watched| !watched.is_empty())
            .map_or(timeline.extent.end, |watched| watched.end),
    };
    let mut idle = duty_cycle::estimate_between(&stepped.off_periods, &inputs)?;
    if let Some(mut watched) = watched {
        if timeline.arrival(&placement.processes).is_some() {
            watched = Span::new(idle.window.start, watched.end);
        }
        widen(&mut idle, watched, &inputs);
    }
    Some(idle)
}

/// Takes in the time before the first launch and after the last kernel, where that is long. A job
/// that was attached to was at work before and after, so a stall at either end counts.
fn widen(found: &mut Idle, watched: Span, inputs: &Inputs) {
    let Some((first, last)) = inputs.launches.first().zip(inputs.launches.last()) else {
        return;
    };
    let edges = [
        (Span::new(watched.start, found.window.start), first.thread),
        (Span::new(found.window.end, watched.end), last.thread),
    ];
    for (edge, thread) in edges
        .map(|(edge, thread)| {
            (
                Span::new(edge.start.max(inputs.known_from), edge.end),
                thread,
            )
        })
        .into_iter()
        .filter(|(edge, _)| edge.len() >= SHORTEST_EDGE)
    {
        let windows = inputs.windows[edge.overlapping(inputs.windows, |window| window.span)].iter();
        let (read, idle) = windows.fold((0, 0.0), |(read, idle), window| {
            let inside = window.span.clip(edge).len();
            (read + inside, idle + (1.0 - window.busy) * inside as f64)
        });
        if read * 2 < edge.len() || edge.meets(inputs.missing) {
            continue;
        }
        let idle = (idle / read as f64 * edge.len() as f64) as Nanos;
        let span = Span::new(edge.end - idle, edge.end).clip(edge);
        found
            .gaps
            .extend((idle > 0).then_some(Gap::new(span, thread)));
        found.window = Span::new(
            found.window.start.min(edge.start),
            found.window.end.max(edge.end),
        );
    }
    found.gaps.sort_by_key(|gap| gap.span);
}
