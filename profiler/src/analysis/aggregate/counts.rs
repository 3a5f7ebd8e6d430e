//! The plain sums of one device.

use super::intervals::Intervals;
use super::usage::Sharing;
use crate::analysis::classify::Cause;
use crate::analysis::idle::{Measured, Method};
use crate::analysis::steps::median;
use crate::analysis::topology::Placed;
use crate::timeline::{Nanos, Span, seconds};

#[derive(Clone, Copy, Default)]
pub struct Sums {
    /// The part of the window that was measured, and the part of that in which no launch was watched.
    pub measured: Nanos,
    pub unprobed: Nanos,
    pub without_nvml: Nanos,
    pub foreign_work: Nanos,
    pub stolen: Nanos,
    pub sharing: Sharing,
    pub launches: usize,
    /// In the steps whose calls were all watched, and how many those are.
    pub syncs: usize,
    pub steps_with_syncs_watched: usize,
    pub within_bursts_s: f64,
    pub collective_wait_s: f64,
}

impl Sums {
    pub(super) fn of(
        measured: &Measured,
        intervals: &Intervals,
        window: Span,
        stolen: Nanos,
    ) -> Self {
        let idle = &measured.idle;
        let within = |spans: &[Span]| {
            spans
                .iter()
                .map(|span| span.clip(window).len())
                .sum::<Nanos>()
        };
        let unprobed: Vec<_> = idle
            .unprobed
            .iter()
            .map(|each| each.span.clip(window))
            .collect();
        let in_bursts = idle.gaps.iter().filter(|gap| gap.within_burst);
        let seen = in_bursts.map(|gap| seconds(gap.span.clip(window).len()) * gap.idle_share);
        let inferred = unprobed.iter().filter_map(|&span| {
            let mut by_cause = intervals.seconds_by_cause(span);
            let short =
                [Cause::TrainerLaunch, Cause::TrainerSync].map(|cause| by_cause.remove(&cause));
            short.into_iter().flatten().reduce(|a, b| a + b)
        });
        let is_measured =
            idle.method != Method::Unmeasured || !unprobed.is_empty() || !idle.gaps.is_empty();
        let launches = measured.launches.iter();
        let syncs = syncs_by_step(measured);
        Self {
            syncs: median(syncs.iter().copied()).unwrap_or(0) * syncs.len(),
            steps_with_syncs_watched: syncs.len(),
            measured: if is_measured {
                window.len() - within(&idle.excluded)
            } else {
                0
            },
            unprobed: Span::total(&unprobed),
            without_nvml: within(&idle.without_nvml),
            foreign_work: idle.foreign_work.min(window.len()),
            stolen,
            sharing: Sharing::of(measured.placed, window),
            launches: launches
                .filter(|launch| (window.start..=window.end).contains(&launch.time))
                .count(),
            within_bursts_s: seen.chain(inferred).fold(0.0, |sum, idle| sum + idle),
            collective_wait_s: 0.0,
        }
    }

    pub(super) fn merge(&mut self, other: Self) {
        self.measured += other.measured;
        self.unprobed += other.unprobed;
        self.without_nvml += other.without_nvml;
        self.foreign_work += other.foreign_work;
        self.stolen += other.stolen;
        self.sharing.merge(other.sharing);
        self.launches += other.launches;
        self.syncs += other.syncs;
        self.steps_with_syncs_watched += other.steps_with_syncs_watched;
        self.within_bursts_s += other.within_bursts_s;
        self.collective_wait_s += other.collective_wait_s;
    }
}

fn syncs_by_step(measured: &Measured) -> Vec<usize> {
    let Placed {
        topology,
        placement,
    } = measured.placed;
    let off_periods = topology.timeline.off_periods.iter();
    let unwatched = Span::union(
        off_periods
            .filter(|off| placement.processes.contains(&off.process))
            .map(|off| off.span),
    );
    let waits = &topology.timeline.submissions.waits;
    let count = |step: Span| {
        let within = waits[step.overlapping(waits, |wait| Span::at(wait.entered))].iter();
        within
            .filter(|wait| wait.is_sync && placement.lanes.contains(&wait.lane))
            .count()
    };
    let steps = measured.schedule.spans().into_iter();
    steps
        .filter(|step| !step.meets(&unwatched))
        .map(count)
        .collect()
}
