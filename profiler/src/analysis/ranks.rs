//! Compares the GPUs of one job: who was late, and what that cost the others.
//!
//! A collective's kernel spins until the last rank arrives, so a waiting GPU looks busy. Ranks that
//! keep in step are taken to have equal work: whatever one idled more than another, that other spun.

use super::Cause;
use super::account::Account;
use super::report::{GpuReport, Node, Straggler};
use crate::timeline::{Span, seconds};

/// Of the window.
const NOTABLE: f64 = 0.05;

impl GpuReport {
    fn idle_share(&self) -> f64 {
        self.idle_s.unwrap_or(0.0) / self.window_s.max(f64::EPSILON)
    }

    fn peer_wait_s(&self) -> f64 {
        self.seconds_of(Cause::PeerWait)
    }

    pub fn seconds_of(&self, cause: Cause) -> f64 {
        let found = self.causes.iter().find(|each| each.cause == cause);
        found.map_or(0.0, |each| each.seconds)
    }

    /// Idle or spinning.
    pub fn lost_to_peers_s(&self) -> f64 {
        self.peer_wait_s() + self.collective_wait_s
    }

    fn lost_share(&self) -> f64 {
        self.lost_to_peers_s() / self.window_s.max(f64::EPSILON)
    }

    fn own_idle_share(&self) -> f64 {
        self.idle_share() - self.peer_wait_s() / self.window_s.max(f64::EPSILON)
    }

    pub fn rank(&self) -> Option<u32> {
        self.processes.iter().find_map(|process| process.rank)
    }

    /// Their steps come at the same rate, or for want of steps they are both known to be ranks.
    fn keeps_step_with(&self, other: &Self) -> bool {
        let is_rank = |gpu: &Self| gpu.rank().is_some() || gpu.peer_wait_s() > 0.0;
        let is_one_process = self.host == other.host
            && self
                .processes
                .iter()
                .any(|own| other.processes.iter().any(|theirs| theirs.pid == own.pid));
        match (&self.steps, &other.steps) {
            _ if is_one_process || self.idle_s.and(other.idle_s).is_none() => false,
            (Some(own), Some(theirs)) => {
                let slack = if is_rank(self) && is_rank(other) {
                    0.1
                } else {
                    0.01
                } + 1.0 / own.times.count.min(theirs.times.count) as f64;
                (own.mean_s - theirs.mean_s).abs() <= slack * own.mean_s
            }
            _ => is_rank(self) && is_rank(other),
        }
    }
}

/// The indices of the largest set of GPUs that keep in step.
fn team(gpus: &[GpuReport]) -> Vec<usize> {
    let around = |leader: usize| {
        (0..gpus.len())
            .filter(move |&each| each == leader || gpus[leader].keeps_step_with(&gpus[each]))
    };
    let leader = (0..gpus.len()).max_by_key(|&leader| around(leader).count());
    leader.into_iter().flat_map(around).collect()
}

/// Step by step, which also catches ranks that take turns at being late. They must share a clock.
pub fn find_spinning_within_node(
    accounts: &mut [Account],
    steps: &[Vec<Span>],
    gpus: &[GpuReport],
) {
    let team = team(gpus);
    let idlest = team.iter().copied().max_by(|&a, &b| {
        gpus[a]
            .own_idle_share()
            .total_cmp(&gpus[b].own_idle_share())
    });
    let Some(idlest) = idlest.filter(|_| team.len() > 1) else {
        return;
    };
    for &step in &steps[idlest] {
        let idle_in_step = |&index: &usize| {
            let by_cause = accounts[index].ledger.seconds_by_cause(step);
            let all: f64 = by_cause.values().sum();
            (all, all - by_cause.get(&Cause::PeerWait).unwrap_or(&0.0))
        };
        let idle: Vec<_> = team.iter().map(idle_in_step).collect();
        let delay = idle.iter().map(|&(_, own)| own).fold(0.0, f64::max);
        for (&index, (all, _)) in team.iter().zip(idle) {
            let present: Span = step.clip(accounts[index].window);
            accounts[index].sums.collective_wait_s +=
                (delay - all).clamp(0.0, (seconds(present.len()) - all).max(0.0));
        }
    }
}

/// By totals, which needs no common clock.
pub fn find_spinning(gpus: &mut [GpuReport]) {
    let team = team(gpus);
    let delay = team
        .iter()
        .map(|&index| gpus[index].own_idle_share())
        .fold(0.0, f64::max);
    for index in team {
        let gpu = &mut gpus[index];
        gpu.collective_wait_s = gpu
            .collective_wait_s
            .max((delay - gpu.idle_share()) * gpu.window_s);
    }
}

pub fn straggler(gpus: &[GpuReport]) -> Option<Straggler> {
    let team = team(gpus);
    let late = team
        .iter()
        .copied()
        .min_by(|&a, &b| gpus[a].lost_share().total_cmp(&gpus[b].lost_share()))?;
    let others = || {
        team.iter()
            .filter(|&&each| each != late)
            .map(|&each| &gpus[each])
    };
    let gpu = &gpus[late];
    let waiting: Vec<_> = others()
        .filter(|other| other.lost_share() - gpu.lost_share() >= NOTABLE)
        .collect();
    let delay = waiting
        .iter()
        .map(|other| other.lost_share())
        .reduce(f64::max)?;
    let own_cause = gpu
        .causes
        .iter()
        .map(|each| each.cause)
        .find(|&cause| cause != Cause::PeerWait);
    Some(Straggler {
        host: gpu.host.clone(),
        uuid: gpu.uuid.clone(),
        index: gpu.index,
        rank: gpu.rank(),
        // Otherwise it is late because its kernels take longer.
        cause: own_cause.filter(|_| gpu.own_idle_share() >= delay / 2.0),
        waiting_gpus: waiting.len(),
        lost_s: waiting.iter().map(|other| other.lost_to_peers_s()).sum(),
        lost_while_busy_s: waiting.iter().map(|other| other.collective_wait_s).sum(),
    })
}

/// Slowest first: the straggler's node, then by the idle share that is not a wait for others.
pub fn nodes(gpus: &[GpuReport], straggler: Option<&Straggler>) -> Vec<Node> {
    let mut hosts: Vec<_> = gpus.iter().map(|gpu| &gpu.host).collect();
    hosts.sort_unstable();
    hosts.dedup();
    let describe = |host: &String| {
        let own = || gpus.iter().filter(|gpu| gpu.host == *host);
        let worst = own().max_by(|a, b| a.own_idle_share().total_cmp(&b.own_idle_share()))?;
        let node = Node {
            host: host.clone(),
            gpus: own().count(),
            window_s: own().map(|gpu| gpu.window_s).sum(),
            idle_s: own()
                .filter_map(|gpu| gpu.idle_s)
                .fold(0.0, |sum, idle| sum + idle),
            lost_to_peers_s: own().map(GpuReport::lost_to_peers_s).sum(),
            verdict: worst.verdict,
        };
        let has_straggler = straggler.is_some_and(|late| late.host == *host);
        Some((
            worst.own_idle_share() + f64::from(u8::from(has_straggler)),
            node,
        ))
    };
    let mut nodes: Vec<_> = hosts.into_iter().filter_map(describe).collect();
    nodes.sort_by(|a, b| b.0.total_cmp(&a.0));
    nodes.into_iter().map(|(_, node)| node).collect()
}
