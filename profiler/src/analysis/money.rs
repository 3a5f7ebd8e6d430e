//! How well each GPU was used, where the rest of its time went, and what that cost.

use std::collections::BTreeMap;

use super::Cause;
use super::account::Account;
use super::report::{GpuReport, Ladder, Leak, LeakKind, Method, Report, Rung};
use super::restarts::Restarts;
use super::usage::{Usage, recorded};
use crate::timeline::{Timeline, seconds};

const HOURS_IN_A_MONTH: f64 = 730.0;
const NOT_A_GPU: &str = "the device is no GPU";
const NO_IDLE_TIME: &str = "idle time could not be measured";

/// What only the user knows.
#[derive(Clone, Copy, Default)]
pub struct Assumptions {
    pub gpu_hour_cost: Option<f64>,
    /// The FLOPs of one GPU's step, and its peak FLOPs a second.
    pub flops: Option<(f64, f64)>,
}

/// Goodput and model FLOPs are left to [`settle`] and [`assume`].
pub fn ladder(
    timeline: &Timeline,
    method: Method,
    usage: Option<&Usage>,
    busy_s: Option<f64>,
) -> Ladder {
    let (usage, whole) = (
        usage.copied().unwrap_or_default(),
        seconds(recorded(timeline).len().max(1)),
    );
    let share = |time: f64| (time / whole).clamp(0.0, 1.0);
    let reason = |otherwise| {
        if method == Method::TrainersCpu {
            NOT_A_GPU
        } else {
            otherwise
        }
    };
    let no_monitor =
        reason("NVML offers no performance monitor (GPM) here; it needs Hopper or later");
    let held = usage.unheld.map(|unheld| whole - unheld);
    Ladder {
        // The list is read only five times a second.
        allocated: Rung::or(
            held.map(|held| share(held.max(busy_s.unwrap_or(0.0)))),
            reason("NVML gave no list of processes"),
        ),
        busy: Rung::or(busy_s.map(share), NO_IDLE_TIME),
        sm_activity: Rung::or(usage.multiprocessors.map(share), no_monitor),
        tensor_activity: Rung::or(usage.tensor_cores.map(share), no_monitor),
        model_flops: Rung::or(None, "give --flops-per-step and --peak-flops"),
        goodput: Rung::or(None, NO_IDLE_TIME),
    }
}

/// Seconds for each kind, and whether that is only an upper bound.
#[derive(Default)]
pub struct Books(BTreeMap<LeakKind, (f64, bool)>);

impl Books {
    /// All but stragglers, which other nodes' recordings can change.
    pub fn new(
        usages: &BTreeMap<String, Usage>,
        accounts: &[Account],
        gpus: &[GpuReport],
        restarts: &[Restarts],
    ) -> Self {
        let mut books = Self::default();
        for ((account, gpu), restarts) in accounts.iter().zip(gpus).zip(restarts) {
            let [peers, demand] =
                [Cause::PeerWait, Cause::DemandWait].map(|cause| gpu.seconds_of(cause));
            books.add(
                LeakKind::Starvation,
                gpu.idle_s.unwrap_or(0.0) - peers - demand - restarts.down_s,
                false,
            );
            books.add(LeakKind::Demand, demand, false);
            books.add(
                LeakKind::Restarts,
                restarts.lost_work_s + restarts.down_s,
                false,
            );
            books.add(
                LeakKind::Startup,
                gpu.startup_s - account.startup_busy_s,
                false,
            );
            books.add(
                LeakKind::Throttling,
                account.throttling.lost_s,
                account.throttling.is_upper_bound,
            );
        }
        for (uuid, usage) in usages {
            if !usage.is_anybodys && gpus.iter().all(|used| used.uuid != *uuid) {
                books.add(LeakKind::Unallocated, usage.unheld.unwrap_or(0.0), false);
            }
        }
        books
    }

    pub fn add(&mut self, kind: LeakKind, seconds: f64, is_upper_bound: bool) {
        if seconds > 0.0 {
            let entry = self.0.entry(kind).or_default();
            *entry = (entry.0 + seconds, entry.1 || is_upper_bound);
        }
    }

    pub fn carry_over(&mut self, leaks: &[Leak]) {
        for leak in leaks
            .iter()
            .filter(|leak| leak.leak != LeakKind::Stragglers)
        {
            self.add(leak.leak, leak.gpu_seconds, leak.is_upper_bound);
        }
    }
}

/// Closes the books, once the ranks have been compared.
pub fn settle(mut books: Books, gpus: &mut [GpuReport]) -> Vec<Leak> {
    for gpu in gpus {
        books.add(LeakKind::Stragglers, gpu.lost_to_peers_s(), false);
        let busy_s = (gpu.window_s - gpu.idle_s.unwrap_or(0.0)).max(f64::EPSILON);
        let kept = |wasted: f64| (1.0 - wasted / busy_s).clamp(0.0, 1.0);
        let goodput = gpu
            .utilization
            .busy
            .share
            .map(|busy| busy * kept(gpu.collective_wait_s) * kept(gpu.lost_work_s));
        gpu.utilization.goodput = Rung::or(goodput, NO_IDLE_TIME);
    }
    let leak = |(leak, (gpu_seconds, is_upper_bound))| Leak {
        leak,
        gpu_seconds,
        is_upper_bound,
        cost: None,
        cost_per_month: None,
    };
    let mut leaks: Vec<_> = books.0.into_iter().map(leak).collect();
    leaks.sort_by(|a, b| b.gpu_seconds.total_cmp(&a.gpu_seconds));
    leaks
}

pub fn assume(report: &mut Report, assumptions: Assumptions) {
    let duration_s = report.job.duration_s.max(f64::EPSILON);
    report.gpu_hour_cost = assumptions.gpu_hour_cost;
    for leak in &mut report.leaks {
        leak.cost = assumptions
            .gpu_hour_cost
            .map(|price| price * leak.gpu_seconds / 3600.0);
        leak.cost_per_month = assumptions
            .gpu_hour_cost
            .map(|price| price * leak.gpu_seconds / duration_s * HOURS_IN_A_MONTH);
    }
    let Some((per_step, peak)) = assumptions.flops else {
        return;
    };
    for gpu in &mut report.gpus {
        let share = gpu
            .steps
            .as_ref()
            .map(|steps| per_step * gpu.training_s() / steps.mean_s / (peak * duration_s));
        let reason = if share.is_some() {
            "those FLOPs would be more than the peak; give them for one GPU and one step"
        } else {
            "no steps were found"
        };
        gpu.utilization.model_flops = Rung::or(share.filter(|&share| share <= 1.0), reason);
    }
}
