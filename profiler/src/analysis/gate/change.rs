//! What changed between two runs, by cause.

use std::collections::BTreeSet;

use serde::Serialize;

use super::summary::{Gpu, Summary};
use crate::units::{duration, points};

/// The name of the row for the time in which the device was at work.
const BUSY: &str = "busy";

#[derive(Serialize)]
pub struct Change {
    pub gpus: Vec<GpuChange>,
}

#[derive(Serialize)]
pub struct GpuChange {
    pub label: String,
    /// In seconds, with the change as a share of the baseline. Absent unless both have like steps.
    pub step: Option<Measure>,
    /// The change is a plain difference.
    pub idle_share: Measure,
    /// In seconds a step if there is a `step`, otherwise in shares of the window. Most grown first.
    pub causes: Vec<CauseChange>,
    /// Of the window, before and after.
    #[serde(skip)]
    pub stolen_shares: [f64; 2],
}

#[derive(Clone, Copy, Serialize)]
pub struct Measure {
    pub before: f64,
    pub after: f64,
    pub change: f64,
    /// Half the width of the change's 95% interval.
    pub margin: f64,
}

#[derive(Serialize)]
pub struct CauseChange {
    pub cause: String,
    pub before: f64,
    pub after: f64,
    pub evidence: Option<String>,
}

/// The error says why the two cannot be compared.
pub fn compare(base: &Summary, new: &Summary) -> Result<Change, String> {
    let kinds = |run: &Summary| run.gpus.iter().map(Gpu::is_cpu).collect::<Vec<_>>();
    if base.gpus.len() != new.gpus.len() || new.gpus.is_empty() {
        return Err(format!(
            "the baseline used {} GPUs and the new run {}. Record both with the same number, at least one",
            base.gpus.len(),
            new.gpus.len()
        ));
    }
    if kinds(base) != kinds(new) {
        return Err(
            "only one of the two was recorded with `--device cpu`. Record both alike".to_owned(),
        );
    }
    let pairs = base.gpus.iter().zip(&new.gpus).zip(new.labels());
    Ok(Change {
        gpus: pairs
            .map(|((base, new), label)| compare_gpu(base, new, label))
            .collect(),
    })
}

fn compare_gpu(base: &Gpu, new: &Gpu, label: String) -> GpuChange {
    let step = compare_steps(base, new);
    let names: BTreeSet<_> = base
        .causes
        .iter()
        .chain(&new.causes)
        .map(|each| each.cause.as_str())
        .collect();
    let scales = step.map_or([1.0; 2], |step| [step.before, step.after]);
    let row = |name: &str| {
        let find = |gpu: &Gpu| gpu.causes.iter().position(|each| each.cause == name);
        let share = |gpu: &Gpu| match find(gpu) {
            Some(index) => gpu.causes[index].seconds / gpu.window_s.max(f64::EPSILON),
            None if name == BUSY => 1.0 - gpu.idle_share(),
            None => 0.0,
        };
        let evidence = [new, base]
            .into_iter()
            .find_map(|gpu| Some(gpu.causes[find(gpu)?].evidence.first()?.summary.clone()));
        CauseChange {
            cause: name.to_owned(),
            before: share(base) * scales[0],
            after: share(new) * scales[1],
            evidence,
        }
    };
    let mut causes: Vec<_> = names
        .into_iter()
        .chain(step.map(|_| BUSY))
        .map(row)
        .collect();
    causes.sort_by(|a, b| (b.after - b.before).total_cmp(&(a.after - a.before)));
    let (before, after) = (base.idle_share(), new.idle_share());
    let margin = base.idle_share_margin.hypot(new.idle_share_margin);
    GpuChange {
        label,
        step,
        idle_share: Measure {
            before,
            after,
            change: after - before,
            margin,
        },
        causes,
        stolen_shares: [base, new].map(Gpu::stolen_share),
    }
}

fn compare_steps(base: &Gpu, new: &Gpu) -> Option<Measure> {
    let (before, after) = base.steps.as_ref().zip(new.steps.as_ref())?;
    // A step of one run may be several of the other's, with as many times the launches and the work.
    let growth = |rate: fn(&Gpu) -> f64| rate(new) * after.mean_s / (rate(base) * before.mean_s);
    let (launches, busy) = (
        growth(|gpu| gpu.launches as f64 / gpu.window_s),
        growth(|gpu| 1.0 - gpu.idle_share()),
    );
    let is_regrouped = launches.max(1.0 / launches) > 1.9 && (busy / launches - 1.0).abs() < 0.05;
    let margin = before.settled_margin_s?.hypot(after.settled_margin_s?);
    let (before, after) = (before.settled_mean_s, after.settled_mean_s);
    (before > 0.0 && !is_regrouped).then(|| Measure {
        before,
        after,
        change: after / before - 1.0,
        margin: margin / before,
    })
}

impl GpuChange {
    /// The step time, or where there is none the idle share.
    pub fn measure(&self) -> &Measure {
        self.step.as_ref().unwrap_or(&self.idle_share)
    }

    /// The change in [`Self::measure`], had a hypervisor cost each run all that it may have.
    pub fn change_without_steal(&self) -> f64 {
        let [before, after] = self.stolen_shares;
        match self.step {
            Some(step) => (1.0 + step.change) * (1.0 - after) / (1.0 - before) - 1.0,
            None => self.idle_share.change - after + before,
        }
    }

    /// In the unit of `causes`.
    pub fn amount(&self, value: f64) -> String {
        if self.step.is_some() {
            duration(value)
        } else {
            points(value)
        }
    }

    pub fn signed(&self, value: f64) -> String {
        format!(
            "{}{}",
            if value < 0.0 { "-" } else { "+" },
            self.amount(value.abs())
        )
    }

    pub fn headline(&self) -> String {
        let Measure {
            before,
            after,
            change,
            margin,
        } = *self.measure();
        let (what, unit) = if self.step.is_some() {
            ("step", "%")
        } else {
            ("no like steps; idle", " points")
        };
        format!(
            "{what} {} → {}, {:+.1}{unit} ± {:.1}",
            self.amount(before),
            self.amount(after),
            change * 100.0,
            margin * 100.0
        )
    }

    pub fn growth(&self) -> String {
        let Some(most) = self.causes.first() else {
            return String::new();
        };
        let what = if most.cause == BUSY {
            "The device's own work"
        } else {
            &most.cause
        };
        let evidence = most
            .evidence
            .as_ref()
            .map_or(String::new(), |evidence| format!(": {evidence}"));
        format!(
            "{what} grew most, {} → {}{evidence}",
            self.amount(most.before),
            self.amount(most.after)
        )
    }
}
