//! Where GPU time was lost, and what whyidle itself cost.

use crate::analysis::findings::{Leak, LeakKind};
use crate::report::result::Report;
use crate::units::{bytes, duration, money};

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
            LeakKind::Throttling => "heat or a power brake",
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

pub fn own_cost(report: &Report) -> Option<String> {
    let capture = &report.capture;
    let time = |seconds: f64| {
        // In a shorter run the time is mostly that of starting and stopping.
        if report.job.duration_s < 1.0 {
            return duration(seconds);
        }
        let share = 100.0 * seconds / report.job.duration_s;
        format!("{} ({share:.1}% of one CPU)", duration(seconds))
    };
    let parts = [
        Some(format!(
            "{} in its own processes",
            time(capture.profiler_cpu_s?)
        )),
        capture
            .probes_cpu_s
            .filter(|&seconds| seconds > 0.0)
            .map(|seconds| format!("{} in probes", time(seconds))),
        capture
            .profiler_memory_bytes
            .map(|memory| format!("{} of memory", bytes(memory))),
    ];
    Some(format!(
        "whyidle's own cost: {}",
        parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
    ))
}
