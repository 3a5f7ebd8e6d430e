//! What NVML says of a GPU besides how busy it was, in sums that add up from excerpt to excerpt.

use std::collections::BTreeSet;

use crate::analysis::idle::busy_within;
use crate::analysis::topology::Placed;
use crate::recording::GpuActivity;
use crate::timeline::{Gpu, Nanos, Span, Timeline, seconds, time};

const THERMAL_REASONS: u64 = 0x20 | 0x40;
/// A GPU under full load is meant to run into its power cap, so that loses nothing.
const POWER_CAP: u64 = 0x4;
const POWER_BRAKE: u64 = 0x80;

/// In seconds. Each is absent if NVML did not say.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub unheld: Option<f64>,
    pub multiprocessors: Option<f64>,
    pub tensor_cores: Option<f64>,
    /// Work without a listed process is that of another container.
    pub is_anybodys: bool,
}

impl Usage {
    pub fn of(gpu: &Gpu, timeline: &Timeline) -> Self {
        let span = timeline.recorded().clip(timeline.focus);
        let monitored = |pick: fn(&GpuActivity) -> Option<f32>| {
            let parts = gpu.activity.iter().filter_map(|activity| {
                let read = Span::new(time(activity.from), time(activity.to));
                let percent = pick(activity).filter(|percent| percent.is_finite())?;
                // A reading may reach past the job's end. Its work was done when the GPU was busy.
                let inside =
                    match [read.clip(span), read].map(|each| busy_within(&gpu.windows, each)) {
                        [_, 0] => seconds(read.clip(span).len()),
                        [part, whole] => seconds(read.len()) * seconds(part) / seconds(whole),
                    };
                Some(inside * f64::from(percent) / 100.0)
            });
            parts.reduce(|a, b| a + b)
        };
        let mut windows = gpu.windows.iter();
        Self {
            unheld: gpu
                .held
                .as_ref()
                .map(|held| seconds(Span::total(&span.without(held)))),
            multiprocessors: monitored(|activity| activity.multiprocessors),
            tensor_cores: monitored(|activity| activity.tensor_cores),
            is_anybodys: !gpu.pids.is_empty()
                || windows
                    .any(|window| window.busy > 0.0 && window.span.end >= timeline.extent.start),
        }
    }

    pub fn merge(&mut self, other: Self) {
        let sum = |a: Option<f64>, b: Option<f64>| a.into_iter().chain(b).reduce(|a, b| a + b);
        self.unheld = sum(self.unheld, other.unheld);
        self.multiprocessors = sum(self.multiprocessors, other.multiprocessors);
        self.tensor_cores = sum(self.tensor_cores, other.tensor_cores);
        self.is_anybodys |= other.is_anybodys;
    }
}

#[derive(Clone, Copy, Default)]
pub struct Throttling {
    pub thermal_s: f64,
    pub power_s: f64,
    /// A lowered clock loses the part by which it is lowered, of the time that the GPU was busy.
    pub lost_s: f64,
    /// NVML did not say by how much.
    pub is_upper_bound: bool,
}

impl Throttling {
    pub fn of(gpu: &Gpu, window: Span) -> Self {
        let mut throttling = Self {
            thermal_s: seconds(gpu.time_under(THERMAL_REASONS, window)),
            power_s: seconds(gpu.time_under(POWER_CAP | POWER_BRAKE, window)),
            ..Self::default()
        };
        let events = gpu
            .clock_events
            .iter()
            .filter(|(_, mask)| mask & (THERMAL_REASONS | POWER_BRAKE) != 0);
        for span in events
            .map(|(span, _)| span.clip(window))
            .filter(|span| !span.is_empty())
        {
            let windows = &gpu.windows[span.overlapping(&gpu.windows, |each| each.span)];
            let read: Nanos = windows.iter().map(|each| each.span.clip(span).len()).sum();
            let busy = match read {
                0 => 1.0,
                _ => seconds(busy_within(windows, span)) / seconds(read),
            };
            let next = gpu
                .clock_speeds
                .partition_point(|&(time, _)| time < span.start);
            let speed = gpu.clock_speeds.get(next).or(gpu.clock_speeds.last());
            throttling.lost_s +=
                seconds(span.len()) * busy * (1.0 - speed.map_or(0.0, |speed| speed.1));
            throttling.is_upper_bound |= speed.is_none();
        }
        throttling
    }

    pub fn merge(&mut self, other: Self) {
        self.thermal_s += other.thermal_s;
        self.power_s += other.power_s;
        self.lost_s += other.lost_s;
        self.is_upper_bound |= other.is_upper_bound;
    }
}

/// Counts of NVML's lists of a GPU's processes.
#[derive(Clone, Copy, Default)]
pub struct Sharing {
    pub lists: usize,
    /// Those with both the job's processes and others.
    pub with_others: usize,
    pub with_mps: usize,
}

impl Sharing {
    pub fn of(
        Placed {
            topology,
            placement,
        }: Placed,
        window: Span,
    ) -> Self {
        let (timeline, mut sharing) = (topology.timeline, Self::default());
        let processes = timeline.threads.processes().map(|id| &timeline.threads[id]);
        let own: BTreeSet<_> = processes
            .flat_map(|each| [each.tid, each.host_pid])
            .collect();
        let lists = timeline.records.gpus.iter().filter(|each| {
            placement.gpu.is_some_and(|gpu| gpu.uuid == each.uuid)
                && window.contains(time(each.listed_at))
        });
        for list in lists {
            let jobs = list.pids.iter().filter(|pid| own.contains(pid)).count();
            sharing.lists += 1;
            sharing.with_others += usize::from((1..list.pids.len()).contains(&jobs));
            sharing.with_mps += usize::from(list.has_mps_clients);
        }
        sharing
    }

    pub fn merge(&mut self, other: Self) {
        self.lists += other.lists;
        self.with_others += other.with_others;
        self.with_mps += other.with_mps;
    }
}
