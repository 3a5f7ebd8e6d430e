//! Holds the change between two runs to a limit.

use super::change::{EvaluationChange, GpuChange, Measure};
use super::summary::Gpu;
use super::{Finding, Outcome, likeness};
use crate::units::{duration, points};

/// Of the window. An evaluation that grew by less is not worth a failure.
const NEGLIGIBLE: f64 = 0.01;

const ALIKE_BATCHES: f64 = 0.2;

pub fn check(base: &Gpu, new: &Gpu, change: &GpuChange, limit: f64) -> Vec<Finding> {
    let finding = |subject: &str, (outcome, message)| Finding {
        name: format!("{} {subject}", change.label),
        outcome,
        message,
    };
    let mut findings = vec![finding("regression", training(base, new, change, limit))];
    if new.evaluations.is_some() && change.unlike.is_none() {
        findings.push(finding(
            "evaluation",
            evaluation(base, new, change.evaluation.as_ref(), limit),
        ));
    }
    findings
}

/// Noise decides nothing: a failure needs the whole interval over the limit, and a pass needs it under
/// twice the limit.
fn training(base: &Gpu, new: &Gpu, gpu: &GpuChange, limit: f64) -> (Outcome, String) {
    if let Some(why) = &gpu.unlike {
        return (Outcome::CannotTell, why.clone());
    }
    let Measure { change, margin, .. } = *gpu.measure();
    let stated = format!("{}, limit {}", gpu.headline(), points(limit));
    let cannot_tell = |why: String| (Outcome::CannotTell, format!("{stated}. {why}"));
    let is_over = change > limit;
    let deciding_margin = if is_over {
        change - limit
    } else {
        2.0 * limit - change
    };
    if margin > deciding_margin {
        return cannot_tell(format!(
            "That is within the noise; {}",
            gpu.remedy_for_noise(deciding_margin)
        ));
    }
    if is_over != (gpu.change_without_steal() > limit) {
        let [before, after] = gpu.stolen_shares.map(points);
        return cannot_tell(format!(
            "The hypervisor may have cost the baseline {before} and this run {after}, which could decide it; record the higher one again"
        ));
    }
    if is_over {
        return match likeness::more_work(base, new) {
            Some(how) => cannot_tell(format!("But {how}")),
            None => (Outcome::Fail, format!("{stated}. {}", gpu.growth())),
        };
    }
    match likeness::hidden_slowdown(base, new, limit) {
        Some(how) => cannot_tell(format!("But {how}")),
        None => (Outcome::Pass, stated),
    }
}

fn evaluation(
    base: &Gpu,
    new: &Gpu,
    change: Option<&EvaluationChange>,
    limit: f64,
) -> (Outcome, String) {
    let Some(change) = change else {
        let stated = format!(
            "only this run evaluates, for {}",
            duration(new.evaluation_s())
        );
        return (
            Outcome::Pass,
            format!("{stated}; that is left out of its steps"),
        );
    };
    let [share, new_share] = [base, new].map(|gpu| points(gpu.evaluation_s() / gpu.window_s));
    let stated = format!(
        "{}, limit {}; {share} → {new_share} of the window",
        change.headline(),
        points(limit)
    );
    let Measure {
        change: growth,
        margin,
        ..
    } = change.time;
    let [before, after] = change.batches.map(|count| count as f64);
    let is_alike = (after / before - 1.0).abs() <= 0.1;
    let added_s = new.evaluation_s() * growth / (1.0 + growth);
    if growth <= limit || added_s <= NEGLIGIBLE * new.window_s {
        return (Outcome::Pass, stated);
    }
    if !is_alike {
        let stated = format!("{stated}. Its batches went from {before} to {after}");
        let per_batch = (1.0 + growth) * before / after - 1.0;
        // Batches that take as long as before are more of the same work.
        return if (-ALIKE_BATCHES..=limit.max(margin / 2.0)).contains(&per_batch) {
            (Outcome::Pass, stated)
        } else {
            (
                Outcome::CannotTell,
                format!("{stated}, so it may be other work; record the baseline again"),
            )
        };
    }
    if growth - margin <= limit {
        return (
            Outcome::CannotTell,
            format!("{stated}. That is within the noise; record more evaluations"),
        );
    }
    let cause = change.grown_most.as_ref();
    (
        Outcome::Fail,
        format!(
            "{stated}. {} grew most",
            cause.map_or("The device's own work", |cause| cause.name())
        ),
    )
}
