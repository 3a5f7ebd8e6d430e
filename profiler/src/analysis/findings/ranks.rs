//! Compares the GPUs of one job, on any nodes: who was late, and what that cost the others.

use serde::{Deserialize, Serialize};

use super::gpu_report::GpuReport;
use super::verdict::Verdict;
use crate::analysis::aggregate::{self, Pace};
use crate::analysis::classify::Cause;

/// Of the window.
const NOTABLE: f64 = 0.05;
/// A recording says when it started to the second.
const CLOCK_ERROR_S: f64 = 1.0;

/// Times are summed over its GPUs.
#[derive(Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Node {
    pub host: String,
    pub gpus: usize,
    pub window_s: f64,
    pub idle_s: f64,
    pub lost_to_peers_s: f64,
    /// Of its most starved GPU.
    pub verdict: Verdict,
}

/// The rank that the others waited for.
#[derive(Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Straggler {
    pub host: String,
    pub uuid: String,
    pub index: u32,
    pub rank: Option<u32>,
    /// Absent if its GPU was not idle, but slower or had more to do.
    pub cause: Option<Cause>,
    pub waiting_gpus: usize,
    /// Summed over the waiting GPUs.
    pub lost_s: f64,
    /// The part of `lost_s` in which they spun in a collective.
    pub lost_while_busy_s: f64,
}

impl GpuReport {
    fn lost_share(&self) -> f64 {
        self.share(self.lost_to_peers_s())
    }

    fn own_idle_share(&self) -> f64 {
        self.idle_share() - self.share(self.seconds_of(Cause::PeerWait))
    }

    fn ran_with(&self, other: &Self) -> bool {
        let overlaps = |(own, theirs): (f64, f64)| {
            own < theirs + other.window_s + CLOCK_ERROR_S
                && theirs < own + self.window_s + CLOCK_ERROR_S
        };
        let starts = self.started_unix_s.zip(other.started_unix_s);
        self.slurm_job == other.slurm_job
            && (self.recording == other.recording || starts.is_none_or(overlaps))
    }

    /// In another recording, so that the two cannot be of one job.
    fn stands_in_place_of(&self, other: &Self) -> bool {
        self.recording != other.recording && self.rank().is_some() && self.rank() == other.rank()
    }

    fn pace(&self) -> Pace<'_> {
        Pace {
            host: &self.host,
            slurm_job: self.slurm_job.as_deref(),
            pids: self.processes.iter().map(|process| process.pid).collect(),
            is_rank: self.rank().is_some() || self.seconds_of(Cause::PeerWait) > 0.0,
            is_measured: self.idle_s.is_some(),
            steps: self
                .steps
                .as_ref()
                .map(|steps| (steps.times.count, steps.mean_s)),
        }
    }
}

/// Numbers the jobs, and puts the GPUs of each together.
pub fn tell_jobs_apart(gpus: &mut [GpuReport]) {
    let mut jobs: Vec<Vec<usize>> = Vec::new();
    for index in 0..gpus.len() {
        let (gpu, mut known) = (&gpus[index], jobs.iter());
        let job = known.position(|members| {
            members.iter().any(|&each| gpu.ran_with(&gpus[each]))
                && !members
                    .iter()
                    .any(|&each| gpu.stands_in_place_of(&gpus[each]))
        });
        gpus[index].job = job.unwrap_or(jobs.len());
        jobs.resize(jobs.len().max(gpus[index].job + 1), Vec::new());
        jobs[gpus[index].job].push(index);
    }
    gpus.sort_by_key(|gpu| gpu.job);
}

/// Compares the ranks of each job, and gives the straggler that cost most.
pub fn compare(gpus: &mut [GpuReport]) -> Option<Straggler> {
    let of_each = gpus
        .chunk_by_mut(|a, b| a.job == b.job)
        .filter_map(|ranks| {
            find_spinning(ranks);
            let late = straggler(ranks)?;
            for gpu in ranks.iter_mut().filter(|gpu| gpu.hang.is_none()) {
                let (lost_s, own_s) = (gpu.lost_to_peers_s(), gpu.own_idle_share() * gpu.window_s);
                if !Verdict::is_healthy(lost_s, gpu.window_s)
                    && lost_s > own_s
                    && (&gpu.host, &gpu.uuid) != (&late.host, &late.uuid)
                {
                    gpu.verdict = Verdict::Starved(Cause::PeerWait);
                    gpu.verdict.family().clone_into(&mut gpu.family);
                    gpu.advice.clear();
                }
            }
            Some(late)
        });
    of_each.max_by(|a, b| a.lost_s.total_cmp(&b.lost_s))
}

fn team(gpus: &[GpuReport]) -> Vec<usize> {
    aggregate::team(&gpus.iter().map(GpuReport::pace).collect::<Vec<_>>())
}

/// By totals, which needs no common clock.
fn find_spinning(gpus: &mut [GpuReport]) {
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

fn straggler(gpus: &[GpuReport]) -> Option<Straggler> {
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
