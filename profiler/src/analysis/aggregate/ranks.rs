//! Finds the GPUs that keep in step, and the time that they spun for each other.
//!
//! A collective's kernel spins until the last rank arrives, so a waiting GPU looks busy. Ranks that
//! keep in step are taken to have equal work: whatever one idled more than another, that other spun.

use super::device::DeviceTotals;
use crate::analysis::classify::Cause;
use crate::analysis::idle::Method;
use crate::timeline::{Span, Timeline, seconds};

pub struct Pace<'a> {
    pub host: &'a str,
    pub slurm_job: Option<&'a str>,
    pub pids: Vec<u32>,
    pub is_rank: bool,
    pub is_measured: bool,
    /// Their count and their mean.
    pub steps: Option<(u64, f64)>,
}

impl<'a> Pace<'a> {
    fn of(device: &DeviceTotals, timeline: &Timeline<'a>) -> Self {
        let processes = || device.processes.iter();
        let has_rank = processes().any(|&id| timeline.host.rank(id).is_some());
        let count = device.steps.count();
        Self {
            host: "",
            slurm_job: device.slurm_job(timeline),
            pids: processes().map(|&id| timeline.threads[id].tid).collect(),
            is_rank: has_rank
                || device
                    .causes
                    .items
                    .keys()
                    .any(|key| key.cause == Cause::PeerWait),
            is_measured: device.method != Method::Unmeasured,
            steps: (count > 0).then(|| (count as u64, device.steps.training_s() / count as f64)),
        }
    }

    /// Their steps come at the same rate, or for want of steps they are both known to be ranks.
    fn keeps_step_with(&self, other: &Self) -> bool {
        let are_ranks = self.is_rank && other.is_rank;
        let is_one_process =
            self.host == other.host && self.pids.iter().any(|pid| other.pids.contains(pid));
        match self.steps.zip(other.steps) {
            _ if self.slurm_job != other.slurm_job => false,
            _ if is_one_process || !self.is_measured || !other.is_measured => false,
            Some((own, theirs)) => {
                let slack = if are_ranks { 0.1 } else { 0.01 } + 1.0 / own.0.min(theirs.0) as f64;
                (own.1 - theirs.1).abs() <= slack * own.1
            }
            None => are_ranks,
        }
    }
}

/// The indices of the largest set of GPUs that keep in step.
pub fn team(gpus: &[Pace]) -> Vec<usize> {
    let around = |leader: usize| {
        (0..gpus.len())
            .filter(move |&each| each == leader || gpus[leader].keeps_step_with(&gpus[each]))
    };
    let leader = (0..gpus.len()).max_by_key(|&leader| around(leader).count());
    leader.into_iter().flat_map(around).collect()
}

/// Step by step, which also catches ranks that take turns at being late. They must share a clock.
pub fn find_spinning(timeline: &Timeline, devices: &mut [DeviceTotals], steps: &[Vec<Span>]) {
    let paces: Vec<_> = devices
        .iter()
        .map(|each| Pace::of(each, timeline))
        .collect();
    let team = team(&paces);
    // All of it, and that which is no wait for others.
    let idle_s = |device: &DeviceTotals, span| {
        let by_cause = device.intervals.seconds_by_cause(span);
        let all: f64 = by_cause.values().sum();
        (all, all - by_cause.get(&Cause::PeerWait).unwrap_or(&0.0))
    };
    if team.len() < 2 {
        return;
    }
    let shares = team.iter().map(|&index| {
        let device = &devices[index];
        (
            idle_s(device, device.window).1 / device.window_s().max(f64::EPSILON),
            index,
        )
    });
    let idlest = shares.max_by(|a, b| a.0.total_cmp(&b.0));
    for &step in idlest.iter().flat_map(|&(_, index)| &steps[index]) {
        let idle: Vec<_> = team
            .iter()
            .map(|&index| idle_s(&devices[index], step))
            .collect();
        let delay = idle.iter().map(|&(_, own)| own).fold(0.0, f64::max);
        for (&index, (all, _)) in team.iter().zip(idle) {
            let present = seconds(step.clip(devices[index].window).len());
            devices[index].sums.collective_wait_s +=
                (delay - all).clamp(0.0, (present - all).max(0.0));
        }
    }
}
