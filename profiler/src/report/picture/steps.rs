//! A GPU's steps, and one of them in full detail.

use std::collections::BTreeMap;

use super::clock::since_start;
use super::shapes::{Step, TypicalStep};
use super::{lanes, slices};
use crate::analysis::aggregate::{Device, DeviceTotals, Totals};
use crate::analysis::findings::Verdict;
use crate::analysis::steps::Part;
use crate::analysis::topology::Topology;
use crate::timeline::{Span, Timeline};

/// Of one step.
const MOST_SLICES: usize = 400;
const MOST_RUNS: usize = 300;
const MOST_LANES: usize = 10;
/// A step that was seen whole is worth being this much further from the median, as a share of it.
const WORTH_OF_SEEING: f64 = 0.1;

pub fn all<'a>(
    timeline: &'a Timeline,
    device: &'a DeviceTotals,
) -> impl Iterator<Item = Step> + 'a {
    let steps = device.steps.steps.iter().zip(&device.steps.spans.steps);
    steps.enumerate().map(|(number, (timed, step))| {
        let (seconds, idle_s) = (f64::from(timed.seconds), f64::from(timed.idle_s));
        Step {
            number,
            span: since_start(timeline, step.span),
            seconds,
            idle_s,
            cause: step.cause.filter(|_| !Verdict::is_healthy(idle_s, seconds)),
        }
    })
}

/// The slowest of each `stride` in a row.
pub fn thinned(timeline: &Timeline, device: &DeviceTotals, stride: usize) -> Vec<Step> {
    let mut steps = all(timeline, device);
    std::iter::from_fn(|| {
        steps
            .by_ref()
            .take(stride)
            .max_by(|a, b| a.seconds.total_cmp(&b.seconds))
    })
    .collect()
}

pub fn parts(timeline: &Timeline, parts: &[(Span, Part)]) -> Vec<(Span, Part)> {
    parts
        .iter()
        .map(|&(span, part)| (since_start(timeline, span), part))
        .collect()
}

/// The time and the idle time of the middle step, each by itself.
fn medians(device: &DeviceTotals) -> Option<[f64; 2]> {
    let steps = &device.steps.steps;
    let mut values = [
        steps.iter().map(|step| step.seconds).collect::<Vec<_>>(),
        steps.iter().map(|step| step.idle_s).collect(),
    ];
    let median = |all: &mut Vec<f32>| {
        f64::from(
            *all.select_nth_unstable_by(steps.len() / 2, f32::total_cmp)
                .1,
        )
    };
    (!steps.is_empty()).then(|| values.each_mut().map(median))
}

fn oddness(step: &Step, is_seen: bool, [seconds, idle_s]: [f64; 2]) -> f64 {
    (step.seconds - seconds).abs()
        + (step.idle_s - idle_s).abs()
        + if is_seen {
            0.0
        } else {
            WORTH_OF_SEEING * seconds
        }
}

/// The most typical step of each excerpt, drawn while its events are at hand.
#[derive(Default)]
pub struct Candidates(BTreeMap<Device, Vec<TypicalStep>>);

impl Candidates {
    pub fn of(topology: &Topology, totals: &Totals) -> Self {
        let devices = totals.devices.iter();
        Self(
            devices
                .filter_map(|(id, device)| Some((id.clone(), vec![typical(topology, device)?])))
                .collect(),
        )
    }

    pub fn merge(&mut self, later: Self) {
        for (device, steps) in later.0 {
            self.0.entry(device).or_default().extend(steps);
        }
    }

    pub fn choose(&mut self, timeline: &Timeline, device: &DeviceTotals) -> Option<TypicalStep> {
        let medians = medians(device)?;
        let numbered = self
            .0
            .remove(&device.device)?
            .into_iter()
            .filter_map(|mut each| {
                let end = each.step.span.end + timeline.extent.start;
                each.step.number = device
                    .steps
                    .steps
                    .binary_search_by_key(&end, |step| step.end)
                    .ok()?;
                Some(each)
            });
        let oddness =
            |each: &TypicalStep| oddness(&each.step, each.idle.inferred.is_empty(), medians);
        numbered.min_by(|a, b| oddness(a).total_cmp(&oddness(b)))
    }
}

fn typical(topology: &Topology, device: &DeviceTotals) -> Option<TypicalStep> {
    let (timeline, spans, medians) = (topology.timeline, &device.steps.spans, medians(device)?);
    let steps = all(timeline, device)
        .zip(&spans.steps)
        .map(|(step, raw)| (step, raw.span));
    let whole = steps
        .filter(|(_, span)| span.start >= device.window.start && !span.meets(&spans.evaluations));
    let oddness =
        |(step, span): &(Step, Span)| oddness(step, !span.meets(&device.unprobed), medians);
    let (step, span) = whole.min_by(|a, b| oddness(a).total_cmp(&oddness(b)))?;
    let workers = topology.roles.workers(timeline, &device.processes, span);
    let threads: Vec<_> = device.processes.iter().chain(&workers).collect();
    let mut lanes: Vec<_> = threads
        .iter()
        .map(|&&id| lanes::during(timeline, id, span, MOST_RUNS))
        .collect();
    lanes.retain(|lane| !lane.runs.is_empty());
    let lanes_left_out = lanes.drain(lanes.len().min(MOST_LANES)..).count();
    Some(TypicalStep {
        step,
        parts: parts(timeline, spans.parts_in(span)),
        idle: slices::cut(topology, device, span, MOST_SLICES),
        lanes,
        lanes_left_out,
    })
}
