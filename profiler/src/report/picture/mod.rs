//! What it takes to draw a recording: idle time and threads over time, stacks, and latencies.

mod clock;
mod flames;
mod lanes;
mod shapes;
mod slices;
mod steps;

pub use shapes::*;

use crate::analysis::aggregate::{DeviceTotals, Item, Totals};
use crate::analysis::classify::Subject;
use crate::analysis::findings::{Describer, GpuReport};
use crate::analysis::topology::Topology;
use crate::timeline::{Nanos, SECOND, Span, Timeline};
use clock::since_start;
use flames::Language;

const SLICES_ON_A_PAGE: usize = 48_000;
const STEPS_ON_A_PAGE: usize = 160_000;
const PARTS_ON_A_PAGE: usize = 100_000;
const STACKS_ON_A_PAGE: usize = 4000;

/// What a page needs from each excerpt, beside the totals.
#[derive(Default)]
pub(super) struct Details {
    states: lanes::ThreadStates,
    typical: steps::Candidates,
}

impl Details {
    pub fn of(topology: &Topology, totals: &Totals) -> Self {
        Self {
            states: lanes::ThreadStates::of(topology.timeline),
            typical: steps::Candidates::of(topology, totals),
        }
    }

    pub fn merge(&mut self, later: Self) {
        self.states.merge(later.states);
        self.typical.merge(later.typical);
    }
}

fn blank(timeline: &Timeline) -> Picture {
    Picture {
        host: timeline.job.host.clone(),
        command: timeline.job.command.join(" "),
        length: timeline.extent.len(),
        ..Picture::default()
    }
}

pub(super) fn draw(
    topology: &Topology,
    totals: &Totals,
    gpus: &[GpuReport],
    mut details: Details,
    grain: Grain,
) -> Picture {
    let (timeline, devices) = (topology.timeline, totals.devices.values().zip(gpus));
    let Grain::Page(recordings) = grain else {
        let stacks = |(device, gpu): (_, &GpuReport)| GpuPicture {
            label: gpu.label(),
            python_stacks: flames::stacks(topology, device, Language::Python, usize::MAX),
            ..GpuPicture::default()
        };
        return Picture {
            gpus: devices.map(stacks).collect(),
            ..blank(timeline)
        };
    };
    let share = |whole: usize| (whole / recordings / totals.devices.len()).max(1);
    let draw_gpu = |(device, gpu): (&DeviceTotals, &GpuReport)| GpuPicture {
        uuid: gpu.uuid.clone(),
        startup: since_start(timeline, device.startup_span(timeline)),
        stalls: stalls(gpu),
        typical: details.typical.choose(timeline, device),
        python_stacks: flames::stacks(topology, device, Language::Python, share(STACKS_ON_A_PAGE)),
        native_stacks: flames::stacks(topology, device, Language::Native, share(STACKS_ON_A_PAGE)),
        histograms: histograms(topology, device),
        ..over_time(topology, device, gpu.label(), &share)
    };
    let gpus = devices.map(draw_gpu).collect();
    let (lanes, lanes_left_out) = lanes::for_page(timeline, totals, details.states, recordings);
    Picture {
        gpus,
        lanes,
        lanes_left_out,
        ..blank(timeline)
    }
}

/// Every gap, step, turn and wake-up of one excerpt; and apart from those, the time since each device's last work.
pub(super) fn of_excerpt(topology: &Topology, totals: &Totals) -> [Picture; 2] {
    let [gpus, pauses] = [&totals.devices, &totals.pauses].map(|devices| {
        let draw = |(number, device): (_, &DeviceTotals)| {
            over_time(topology, device, device.device.label(number), &|_| {
                usize::MAX
            })
        };
        devices.values().enumerate().map(draw).collect()
    });
    let (lanes, wakes) = lanes::exact(topology.timeline);
    let blank = || blank(topology.timeline);
    [
        Picture {
            gpus,
            lanes,
            wakes,
            ..blank()
        },
        Picture {
            gpus: pauses,
            ..blank()
        },
    ]
}

/// `share` gives this device's part of a page's room.
fn over_time(
    topology: &Topology,
    device: &DeviceTotals,
    label: String,
    share: &dyn Fn(usize) -> usize,
) -> GpuPicture {
    let (timeline, spans) = (topology.timeline, &device.steps.spans);
    let step_stride = spans.steps.len().div_ceil(share(STEPS_ON_A_PAGE)).max(1);
    GpuPicture {
        label,
        window: since_start(timeline, device.window),
        idle: slices::cut(topology, device, device.window, share(SLICES_ON_A_PAGE)),
        steps: steps::thinned(timeline, device, step_stride),
        step_stride,
        parts: steps::parts(timeline, &spans.parts_of_slowest(share(PARTS_ON_A_PAGE))),
        evaluations: spans
            .evaluations
            .iter()
            .map(|&span| since_start(timeline, span))
            .collect(),
        ..GpuPicture::default()
    }
}

fn stalls(gpu: &GpuReport) -> Vec<Stall> {
    let moment = |seconds: f64| ((gpu.window_start_s + seconds) * SECOND as f64).round() as Nanos;
    let stalls = gpu.stalls.iter().map(|stall| Stall {
        span: Span::new(moment(stall.start_s), moment(stall.start_s + stall.seconds)),
        cause: stall.cause,
        chain: stall.chain.clone(),
    });
    stalls.collect()
}

/// Of the waits for storage that cost the most idle time.
fn histograms(topology: &Topology, device: &DeviceTotals) -> Vec<Histogram> {
    const MOST: usize = 4;
    let describer = Describer::new(topology, device);
    let items = device.causes.items.iter();
    let mut items: Vec<_> = items
        .filter(|(key, item)| {
            matches!(key.subject, Subject::Storage(_) | Subject::Peer(_))
                && item.waits.summary().is_some()
        })
        .collect();
    items.sort_by(|a, b| b.1.seconds.total_cmp(&a.1.seconds));
    let histogram = |(key, item): (_, &Item)| Histogram {
        title: describer.evidence(key, item, 0).summary,
        buckets: item.waits.buckets(),
    };
    items.into_iter().take(MOST).map(histogram).collect()
}
