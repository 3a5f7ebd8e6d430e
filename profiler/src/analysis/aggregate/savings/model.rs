//! A few steps take as long as the slowest of the trainer, the loader, the CPUs and the disk.

use super::fix::Fix;
use super::load::{ByCause, Load, Service, Slice};
use crate::analysis::classify::Cause;

pub struct Model {
    pub load: Load,
    pub disk_is_saturated: bool,
}

/// Seconds that each would need for one slice, if it were the only limit.
struct Needs {
    trainer: f64,
    supply: f64,
}

#[derive(Clone, Copy)]
struct Change {
    kind: Fix,
    /// Of the cause that it removes.
    share: f64,
}

impl Change {
    fn removes(self, cause: Cause) -> bool {
        self.kind == Fix::Remove(cause)
    }

    fn keeps(self, cause: Cause) -> f64 {
        if self.removes(cause) {
            1.0 - self.share
        } else {
            1.0
        }
    }
}

/// The ceiling needs no model, so here it stands for no change at all.
const AS_IT_IS: Change = Change {
    kind: Fix::Ceiling,
    share: 0.0,
};
const LEAST_CPUS: f64 = 0.01;

fn kept(times: &ByCause, fix: Change) -> f64 {
    times
        .iter()
        .map(|(&cause, time)| time * fix.keeps(cause))
        .sum()
}

fn kept_share(times: &ByCause, fix: Change) -> f64 {
    let all = kept(times, AS_IT_IS);
    if all > 0.0 {
        kept(times, fix) / all
    } else {
        1.0
    }
}

impl Service {
    fn time(&self, fix: Change) -> f64 {
        let crowded = if fix.removes(Cause::CpuContention) {
            0.0
        } else {
            self.behind_neighbours
        };
        // Relays get the lock for nothing only while the worker waits.
        let handing_over = match self.computing.get(&Cause::PipelineHandoff) {
            _ if fix.removes(Cause::PipelineHandoff) => 0.0,
            counted => self.relays - counted.unwrap_or(&0.0),
        };
        kept(&self.computing, fix)
            + kept(&self.waiting, fix).max(handing_over)
            + crowded * kept_share(&self.computing, fix)
    }
}

impl Slice {
    /// The share of the workers' computing that is left.
    fn computing_kept(&self, fix: Change) -> f64 {
        let computing = |fix| -> f64 {
            self.workers
                .iter()
                .map(|service| kept(&service.computing, fix))
                .sum()
        };
        let all = computing(AS_IT_IS);
        if all > 0.0 { computing(fix) / all } else { 1.0 }
    }
}

impl Model {
    /// In seconds.
    pub fn saving(&self, kind: Fix, share: f64) -> f64 {
        let fix = Change { kind, share };
        let slices = self.load.slices.iter();
        slices
            .map(|slice| slice.weight * (slice.length - self.length(slice, fix)))
            .sum()
    }

    fn length(&self, slice: &Slice, fix: Change) -> f64 {
        let (now, then) = (self.needs(slice, AS_IT_IS), self.needs(slice, fix));
        // Stages that are uneven wait for each other at times, and so take longer than the slower.
        let friction = slice.length - now.trainer.max(now.supply);
        let length = if now.trainer >= now.supply {
            then.supply.max(
                then.trainer
                    + friction
                        * kept_share(&slice.idle_for_loader, fix)
                        * self.supply_ratio(&now, &then, fix),
            )
        } else {
            then.trainer.max(then.supply * slice.length / now.supply)
        };
        length.clamp(slice.gpu_busy.clamp(0.0, slice.length), slice.length)
    }

    fn supply_ratio(&self, now: &Needs, then: &Needs, fix: Change) -> f64 {
        let adds_workers =
            matches!(fix.kind, Fix::Workers(_)) && self.load.workers > 0 && now.supply > 0.0;
        if adds_workers {
            then.supply / now.supply
        } else {
            1.0
        }
    }

    fn needs(&self, slice: &Slice, fix: Change) -> Needs {
        let (workers, moves_out) = match fix.kind {
            Fix::Workers(count) => (count, self.load.workers == 0),
            _ => (self.load.workers, false),
        };
        let services = if moves_out {
            std::slice::from_ref(&slice.inline)
        } else {
            &slice.workers[..]
        };
        let moved = if moves_out {
            slice.inline.time(AS_IT_IS)
        } else {
            0.0
        };
        // Work that a loader no longer does no longer keeps the trainer from a CPU.
        let saved = kept(&slice.idle_serial, AS_IT_IS) - kept(&slice.idle_serial, fix)
            + slice.trainer_behind_loader * (1.0 - slice.computing_kept(fix));
        let trainer = slice
            .gpu_busy
            .max(slice.length - slice.trainer_waits_for_loader - moved - saved);
        if workers == 0 {
            return Needs {
                trainer,
                supply: 0.0,
            };
        }

        // Batches are delivered in order, so the busiest worker sets the pace.
        let times = || {
            services
                .iter()
                .map(|service| service.time(fix) + service.pool)
        };
        let busiest = times().fold(0.0, f64::max) * self.load.workers.max(1) as f64;
        let longest = services.iter().flat_map(|service| &service.longest);
        let longest = longest.fold(0.0, |most, (&cause, time)| {
            (time * fix.keeps(cause)).max(most)
        });
        let loader = (busiest.max(times().sum()) / workers as f64).max(longest);

        let on_disk = services
            .iter()
            .any(|service| service.waiting.contains_key(&Cause::StorageDisk));
        let disk_holds =
            self.disk_is_saturated && on_disk && !moves_out && !fix.removes(Cause::StorageDisk);
        let disk = if disk_holds { slice.length } else { 0.0 };
        let cpus = self.cpu_needs(slice, fix, workers, trainer, moves_out);
        Needs {
            trainer,
            supply: loader.max(disk).max(cpus),
        }
    }

    fn cpu_needs(
        &self,
        slice: &Slice,
        fix: Change,
        workers: usize,
        trainer: f64,
        moves_out: bool,
    ) -> f64 {
        let load = &self.load;
        let moved = if moves_out {
            kept(&slice.inline.computing, fix)
        } else {
            0.0
        };
        let pool = if moves_out { slice.inline.pool } else { 0.0 };
        let work = slice.loaders_cpu * slice.computing_kept(fix) + moved + pool;
        let other_work = slice.other_cpu - moved - pool;

        let cpus = match fix.kind {
            // Whoever was in the way, the fix is to have a CPU for every thread that wants one.
            Fix::Remove(Cause::CpuContention) => f64::MAX,
            Fix::Remove(Cause::CpuAffinity) => load.node_cpus - load.neighbours_cpus,
            _ => load.masked_cpus - load.neighbours_cpus,
        };
        let cpus = cpus.max(LEAST_CPUS);
        let under_quota = match load.quota.filter(|_| !fix.removes(Cause::CpuQuota)) {
            Some(quota) => (work + other_work.min(trainer)) / quota.max(LEAST_CPUS),
            None => 0.0,
        };
        // Where the workers are pinned to one CPU, the trainer is free to use another.
        let is_apart = load.masked_cpus < load.node_cpus
            && !fix.removes(Cause::CpuAffinity)
            && load.masked_cpus <= 1.0;
        if is_apart {
            return under_quota.max(work / cpus);
        }
        // A spinning trainer takes its fair share of the CPUs, and hands it back once it blocks.
        let workers = workers as f64;
        let beside_trainer = cpus * workers / (workers + 1.0);
        let trainer_runs = (slice.trainer_runnable - moved).clamp(0.0, trainer.max(0.0));
        let shared = if work <= beside_trainer * trainer_runs {
            work / beside_trainer
        } else {
            trainer_runs + (work - beside_trainer * trainer_runs) / cpus
        };
        let in_all = (work + (other_work - slice.trainer_spinning).min(trainer)) / cpus;
        shared.max(in_all).max(under_quota)
    }
}
