//! Words the ladder of utilisation, and the list of where GPU time went.

use crate::analysis::report::{Ladder, Leak, LeakKind, Report, Rung};
use crate::units::{duration, money, percent};

/// From flattering to honest.
pub fn rungs(ladder: &Ladder) -> [(&'static str, &Rung); 6] {
    [
        ("allocated", &ladder.allocated),
        ("busy", &ladder.busy),
        ("SM activity", &ladder.sm_activity),
        ("tensor activity", &ladder.tensor_activity),
        ("model FLOPs", &ladder.model_flops),
        ("goodput", &ladder.goodput),
    ]
}

/// The rungs that were measured, and then a line for each reason why some were not.
pub fn ladder_lines(ladder: &Ladder) -> Vec<String> {
    let rungs = rungs(ladder);
    let measured: Vec<_> = rungs
        .iter()
        .filter_map(|(name, rung)| Some(format!("{name} {}", percent(rung.share?, 1.0))))
        .collect();
    let mut missing: Vec<_> = rungs
        .iter()
        .filter_map(|(name, rung)| Some((rung.unavailable?, *name)))
        .collect();
    missing.sort_by_key(|&(reason, _)| {
        rungs
            .iter()
            .position(|(_, rung)| rung.unavailable == Some(reason))
    });
    let reasons = missing.chunk_by(|a, b| a.0 == b.0).map(|alike| {
        let names: Vec<_> = alike.iter().map(|&(_, name)| name).collect();
        format!("{} unavailable: {}", names.join(", "), alike[0].0)
    });
    let first = (!measured.is_empty()).then(|| format!("{} of the whole run", measured.join(", ")));
    first.into_iter().chain(reasons).collect()
}

pub fn heading(report: &Report) -> String {
    match report.gpu_hour_cost {
        Some(price) => format!("GPU time lost, at {} an hour", money(price)),
        None => "GPU time lost (--gpu-hour-cost prices it)".to_owned(),
    }
}

/// A name, a time and a cost. Empty where that would only repeat the verdict.
pub fn rows(report: &Report) -> Vec<[String; 3]> {
    let is_notable = |leak: &&Leak| leak.gpu_seconds >= 0.01 * report.job.duration_s;
    let leaks: Vec<_> = report.leaks.iter().filter(is_notable).collect();
    let has_news = leaks
        .iter()
        .any(|leak| !matches!(leak.leak, LeakKind::Starvation | LeakKind::Startup));
    let row = |leak: &Leak| {
        let name = match leak.leak {
            LeakKind::Starvation => "starvation",
            LeakKind::Startup => "start-up",
            LeakKind::Unallocated => "GPUs that nobody held",
            LeakKind::Throttling => "heat or the power limit",
            LeakKind::Stragglers => "waiting for other ranks",
            LeakKind::Restarts => "crashes and restarts",
            LeakKind::Demand => "no requests",
        };
        let bound = if leak.is_upper_bound { "at most " } else { "" };
        let cost = leak
            .cost
            .zip(leak.cost_per_month)
            .map(|(run, month)| format!("{} for the run, {} a month", money(run), money(month)));
        [
            name.to_owned(),
            format!("{bound}{}", duration(leak.gpu_seconds)),
            cost.unwrap_or_default(),
        ]
    };
    leaks
        .into_iter()
        .filter(|_| has_news || report.gpu_hour_cost.is_some())
        .map(row)
        .collect()
}
