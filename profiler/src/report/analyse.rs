//! Takes a recording through the stages of analysis, an excerpt at a time.

use std::collections::VecDeque;
use std::panic::resume_unwind;
use std::thread::{JoinHandle, spawn};

use super::capture::{Capture, Job};
use super::picture::{self, Details, Grain, Picture};
use super::result::Report;
use crate::analysis::aggregate::{Keep, Totals};
use crate::analysis::findings::Findings;
use crate::analysis::topology::Topology;
use crate::analysis::totals;
use crate::recording::Excerpt;
use crate::timeline::Timeline;

/// Each holds one excerpt in memory.
const EXCERPTS_AT_ONCE: usize = 2;

/// `next_excerpt` is asked until it gives the last. With a grain, there is a picture too.
pub fn analyse(
    next_excerpt: impl FnMut() -> Excerpt,
    grain: Option<Grain>,
) -> (Report, Option<Picture>) {
    let is_page = matches!(grain, Some(Grain::Page(_)));
    let keep = if is_page { Keep::Pieces } else { Keep::Report };
    let details_of = move |topology: &Topology, totals: &Totals| {
        if is_page {
            Details::of(topology, totals)
        } else {
            Details::default()
        }
    };
    let mut details = Details::default();
    let (last, mut whole) = add_up(next_excerpt, keep, details_of, |later| details.merge(later));
    let timeline = &Timeline::new(&last);
    let topology = &Topology::of(timeline, true);
    let own = totals(topology, keep);
    details.merge(details_of(topology, &own));
    whole.merge(own);
    let findings = Findings::of(topology, &mut whole);
    let picture =
        grain.map(|grain| picture::draw(topology, &whole, &findings.gpus, details, grain));
    (report(timeline, &whole, findings), picture)
}

/// Hands on an exact picture of each excerpt as soon as there is one, and keeps none.
pub fn analyse_and_stream(next_excerpt: impl FnMut() -> Excerpt, sink: &dyn Fn(Picture)) -> Report {
    let (last, mut whole) = add_up(
        next_excerpt,
        Keep::Pieces,
        picture::of_excerpt,
        |pictures| pictures.into_iter().for_each(sink),
    );
    let timeline = &Timeline::new(&last);
    let topology = &Topology::of(timeline, true);
    let own = totals(topology, Keep::Pieces);
    let [work, mut pauses] = picture::of_excerpt(topology, &own);
    whole.merge(own);
    let findings = Findings::of(topology, &mut whole);
    // Otherwise the job is only shutting down.
    let has_hung = |label: &str| {
        findings
            .gpus
            .iter()
            .any(|gpu| gpu.hang.is_some() && gpu.label() == label)
    };
    pauses.gpus.retain(|pause| has_hung(&pause.label));
    [work, pauses].into_iter().for_each(sink);
    report(timeline, &whole, findings)
}

fn report(
    timeline: &Timeline,
    whole: &Totals,
    Findings {
        gpus,
        lost_time,
        warnings,
    }: Findings,
) -> Report {
    Report::new(
        Job::of(timeline, whole),
        Capture::of(timeline, whole, warnings),
        gpus,
        lost_time,
    )
}

/// The start of the first step and the end of each, in nanoseconds since the recording's start. They are those
/// of the first device that has steps.
pub fn step_edges(next_excerpt: impl FnMut() -> Excerpt) -> Vec<u64> {
    let (last, mut whole) = add_up(next_excerpt, Keep::Report, |_, _| (), drop);
    let timeline = &Timeline::new(&last);
    whole.merge(totals(&Topology::of(timeline, true), Keep::Report));
    let device = whole.devices.values().find(|each| each.steps.count() > 0);
    let edges = device.into_iter().flat_map(|device| {
        let ends = device.steps.steps.iter().map(|step| step.end);
        // A step belongs to the part that holds its end.
        std::iter::once(device.window.start).chain(ends.map(|end| end + 1))
    });
    edges
        .map(|edge| (edge - timeline.extent.start).max(0) as u64)
        .collect()
}

/// Gives the last excerpt, which can name what all of them found, and the totals of those before it.
/// `take` gets whatever `draw` makes of each of those, in order.
fn add_up<T: Send + 'static>(
    mut next_excerpt: impl FnMut() -> Excerpt,
    keep: Keep,
    draw: impl Fn(&Topology, &Totals) -> T + Copy + Send + 'static,
    mut take: impl FnMut(T),
) -> (Excerpt, Totals) {
    let (mut whole, mut running) = (Totals::default(), VecDeque::new());
    loop {
        let excerpt = next_excerpt();
        let kept_running = if excerpt.is_last() {
            0
        } else {
            EXCERPTS_AT_ONCE - 1
        };
        for earlier in running.drain(..running.len().saturating_sub(kept_running)) {
            let (drawn, later) =
                JoinHandle::join(earlier).unwrap_or_else(|panic| resume_unwind(panic));
            take(drawn);
            whole.merge(later);
        }
        if excerpt.is_last() {
            return (excerpt, whole);
        }
        running.push_back(spawn(move || {
            let timeline = Timeline::new(&excerpt);
            let topology = Topology::of(&timeline, true);
            let totals = totals(&topology, keep);
            (draw(&topology, &totals), totals)
        }));
    }
}
