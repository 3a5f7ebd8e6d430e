//! What it takes to draw a recording: idle time and threads over time, stacks, and latencies.

mod flames;
mod lanes;
mod slices;

use super::Cause;
use super::account::{Account, Scene};
use super::blame::Subject;
use super::report::GpuReport;
use super::tally::Total;
use crate::timeline::Nanos;
pub(super) use lanes::Sketch;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Grain {
    /// Every gap, turn and wake-up.
    Exact,
    /// Coarsened to fit a page that this many recordings share.
    Page(usize),
}

/// Times are nanoseconds from the start of the recording.
pub struct Picture {
    pub host: String,
    pub length: Nanos,
    pub gpus: Vec<GpuPicture>,
    pub lanes: Vec<Lane>,
    /// Threads that did not fit, which are the least blamed and least busy.
    pub lanes_left_out: usize,
    /// Empty unless the grain is exact.
    pub wakes: Vec<WakeUp>,
}

pub struct GpuPicture {
    pub label: String,
    pub window: [Nanos; 2],
    /// Sorted and disjoint.
    pub slices: Vec<Slice>,
    pub stories: Vec<Story>,
    /// Frames from the cause inwards, and the idle seconds under them.
    pub stacks: Vec<(Vec<String>, f64)>,
    pub histograms: Vec<Histogram>,
}

/// One gap, or where there are too many, a stretch with several in it.
pub struct Slice {
    pub start: Nanos,
    pub end: Nanos,
    /// Idle seconds, largest first.
    pub causes: Vec<(Cause, f64)>,
    /// The index of the story of its costliest part.
    pub story: Option<usize>,
}

#[derive(PartialEq, Eq, Hash, Clone)]
pub struct Story {
    pub cause: Cause,
    /// From the trainer to what was waited for.
    pub chain: Vec<String>,
    /// Innermost first.
    pub stack: Vec<String>,
}

pub struct Histogram {
    pub title: String,
    /// Each bucket's upper bound in seconds, and its count.
    pub buckets: Vec<(f64, u64)>,
}

pub struct Lane {
    pub pid: u32,
    pub tid: u32,
    pub name: String,
    pub process_name: String,
    /// Start, end and state; sorted and disjoint.
    pub runs: Vec<(Nanos, Nanos, State)>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    Running,
    InDriver,
    Queued,
    Storage,
    Network,
    Sleeping,
    Waiting,
}

impl State {
    pub const ALL: [Self; 7] = [
        Self::Running,
        Self::InDriver,
        Self::Queued,
        Self::Storage,
        Self::Network,
        Self::Sleeping,
        Self::Waiting,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::InDriver => "waiting for the GPU",
            Self::Queued => "waiting for a CPU",
            Self::Storage => "waiting for storage",
            Self::Network => "waiting for the network",
            Self::Sleeping => "sleeping",
            Self::Waiting => "waiting for a thread",
        }
    }
}

/// Between lanes, by index.
pub struct WakeUp {
    pub time: Nanos,
    pub from: usize,
    pub to: usize,
}

pub(super) fn draw(
    scene: Scene,
    accounts: &[Account],
    gpus: &[GpuReport],
    sketch: Sketch,
    grain: Grain,
) -> Picture {
    const SLICES_ON_A_PAGE: usize = 48_000;
    const STACKS_ON_A_PAGE: usize = 4000;
    let timeline = scene.timeline;
    let origin = timeline.extent.start;
    let share = |whole: usize| match grain {
        Grain::Exact => usize::MAX,
        Grain::Page(recordings) => (whole / recordings / accounts.len()).max(1),
    };
    let draw_gpu = |(account, gpu): (&Account, &GpuReport)| {
        let window = account.window;
        let (slices, stories) = slices::cut(scene, account, origin, share(SLICES_ON_A_PAGE));
        GpuPicture {
            label: gpu.label(),
            window: [window.start - origin, window.end - origin],
            slices,
            stories,
            stacks: flames::stacks(scene, account, share(STACKS_ON_A_PAGE)),
            histograms: histograms(scene, account),
        }
    };
    let (lanes, wakes, lanes_left_out) = lanes::draw(timeline, accounts, sketch, grain);
    Picture {
        host: timeline.start.host.clone(),
        length: timeline.extent.len(),
        gpus: accounts.iter().zip(gpus).map(draw_gpu).collect(),
        lanes,
        lanes_left_out,
        wakes,
    }
}

/// Of the waits for storage that cost the most idle time.
fn histograms(scene: Scene, account: &Account) -> Vec<Histogram> {
    const MOST: usize = 4;
    let describer = account.describer(scene);
    let totals = account.tally.totals.iter();
    let mut totals: Vec<_> = totals
        .filter(|(key, total)| {
            matches!(key.subject, Subject::Storage(_) | Subject::Peer(_))
                && total.waits.summary().is_some()
        })
        .collect();
    totals.sort_by(|a, b| b.1.seconds.total_cmp(&a.1.seconds));
    let histogram = |(key, total): (_, &Total)| Histogram {
        title: describer.evidence(key, total, 0).summary,
        buckets: total.waits.buckets(),
    };
    totals.into_iter().take(MOST).map(histogram).collect()
}
