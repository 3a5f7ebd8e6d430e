//! Notes which ranks, CPUs and limits the job has, and how idle the node's CPUs are.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;

use super::cgroups::Hierarchies;
use super::family::Family;
use super::{Inspector, identity};
use crate::capture::now;
use crate::recording::{Affinity, Batch, Change, CpuIdleness, Limits, Throttling};

const INTERVAL: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Allowances {
    hierarchies: Option<Hierarchies>,
    /// As last recorded.
    masks: HashMap<u32, CpuSet>,
    limits: HashMap<u32, Limits>,
}

impl Inspector for Allowances {
    fn learn(&mut self, news: &mut Batch, _: &Family, found: &mut Batch) {
        let new_programs = news.tasks.iter().filter(|task| {
            task.tid == task.pid
                && matches!(task.change(), Change::Exec | Change::Found | Change::Fork)
        });
        found
            .identities
            .extend(new_programs.filter_map(|task| identity::of(task.pid)));
    }

    fn look(&mut self, family: &Family, found: &mut Batch) -> Duration {
        let time = now();
        let hierarchies = self.hierarchies.get_or_insert_with(Hierarchies::mounted);
        let (old_masks, old_limits) = (
            std::mem::take(&mut self.masks),
            std::mem::take(&mut self.limits),
        );
        let mut by_membership = HashMap::new();
        for (&pid, process) in &family.processes {
            for &tid in process.threads.keys().chain([&pid]) {
                let Ok(mask) = sched_getaffinity(Pid::from_raw(tid as i32)) else {
                    continue;
                };
                if old_masks.get(&tid) != Some(&mask) {
                    let cpus = (0..CpuSet::count()).filter(|&cpu| mask.is_set(cpu) == Ok(true));
                    let cpus = cpus.map(|cpu| cpu as u32).collect();
                    found.affinities.push(Affinity { tid, time, cpus });
                }
                self.masks.insert(tid, mask);
            }
            let Ok(membership) = std::fs::read_to_string(format!("/proc/{pid}/cgroup")) else {
                continue;
            };
            let limits = by_membership
                .entry(membership)
                .or_insert_with_key(|text| hierarchies.limits(text));
            if old_limits.get(&pid).unwrap_or(&Limits::default()) != limits {
                found.limits.push(Limits {
                    pid,
                    time,
                    ..limits.clone()
                });
            }
            self.limits.insert(pid, limits.clone());
        }
        let quotas: BTreeSet<_> = by_membership
            .values()
            .filter_map(|limits| Some(&limits.cpu.as_ref()?.cgroup))
            .collect();
        found
            .throttlings
            .extend(quotas.into_iter().filter_map(|cgroup| {
                Some(Throttling {
                    time,
                    cgroup: cgroup.clone(),
                    periods: hierarchies.throttled_periods(cgroup)?,
                })
            }));
        let statistics = std::fs::read_to_string("/proc/stat").unwrap_or_default();
        let (cpus, idle_ms) = statistics.lines().filter_map(idle_time).unzip();
        found.cpu_idleness.push(CpuIdleness {
            time: now(),
            cpus,
            idle_ms,
        });
        INTERVAL
    }
}

/// From a line of `/proc/stat`: the CPU's number, which parsers of that file leave out, and its
/// idle and I/O wait time.
fn idle_time(line: &str) -> Option<(u32, u64)> {
    let mut columns = line.strip_prefix("cpu")?.split(' ');
    let cpu = columns.next()?.parse().ok()?;
    let ticks: u64 = columns
        .skip(3)
        .take(2)
        .filter_map(|ticks| ticks.parse::<u64>().ok())
        .sum();
    Some((cpu, ticks * 1000 / procfs::ticks_per_second()))
}
