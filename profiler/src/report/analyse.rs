//! Takes a recording through the stages of analysis, an excerpt at a time.

use std::collections::VecDeque;
use std::panic::resume_unwind;
use std::thread::{JoinHandle, spawn};

use super::capture::{Capture, Job};
use super::picture::{self, Grain, Picture, ThreadStates};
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
    add_up(next_excerpt, grain, |topology, mut whole, states| {
        let Findings {
            gpus,
            lost_time,
            warnings,
        } = Findings::of(topology, &mut whole);
        let picture = grain.map(|grain| picture::draw(topology, &whole, &gpus, states, grain));
        let (job, capture) = (
            Job::of(topology.timeline, &whole),
            Capture::of(topology.timeline, &whole, warnings),
        );
        (Report::new(job, capture, gpus, lost_time), picture)
    })
}

/// The start of the first step and the end of each, in nanoseconds since the recording's start. They are those
/// of the first device that has steps.
pub fn step_edges(next_excerpt: impl FnMut() -> Excerpt) -> Vec<u64> {
    add_up(next_excerpt, None, |topology, whole, _| {
        let device = whole.devices.values().find(|each| each.steps.count() > 0);
        let edges = device.into_iter().flat_map(|device| {
            let ends = device.steps.steps.iter().map(|step| step.end);
            // A step belongs to the part that holds its end.
            std::iter::once(device.window.start).chain(ends.map(|end| end + 1))
        });
        edges
            .map(|edge| (edge - topology.timeline.extent.start).max(0) as u64)
            .collect()
    })
}

/// `finish` gets the last excerpt, which can name what all of them found.
fn add_up<T>(
    mut next_excerpt: impl FnMut() -> Excerpt,
    grain: Option<Grain>,
    finish: impl FnOnce(&Topology, Totals, ThreadStates) -> T,
) -> T {
    let keep = match grain {
        None => Keep::Report,
        Some(Grain::Page(_)) => Keep::Pieces,
        Some(Grain::Exact) => Keep::EveryGap,
    };
    let sum_up = move |topology: &Topology| {
        let states = grain.map(|grain| ThreadStates::of(topology.timeline, grain));
        (totals(topology, keep), states.unwrap_or_default())
    };
    let (mut whole, mut states) = (Totals::default(), ThreadStates::default());
    let mut add = |later: (Totals, ThreadStates)| {
        whole.merge(later.0, keep);
        states.merge(later.1, grain);
    };
    let mut running = VecDeque::new();
    let last = loop {
        let excerpt = next_excerpt();
        let kept_running = if excerpt.is_last() {
            0
        } else {
            EXCERPTS_AT_ONCE - 1
        };
        for earlier in running.drain(..running.len().saturating_sub(kept_running)) {
            add(JoinHandle::join(earlier).unwrap_or_else(|panic| resume_unwind(panic)));
        }
        if excerpt.is_last() {
            break excerpt;
        }
        running.push_back(spawn(move || {
            sum_up(&Topology::of(&Timeline::new(&excerpt), true))
        }));
    };
    let timeline = &Timeline::new(&last);
    let topology = &Topology::of(timeline, true);
    add(sum_up(topology));
    finish(topology, whole, states)
}
