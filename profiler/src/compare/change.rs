//! What changed between two runs, by cause.

use std::collections::BTreeSet;

use serde::Serialize;

use super::evaluation::{self, EvaluationChange};
use super::figures::{by_rank, training_share};
use super::functions::{self, FunctionChange};
use super::measure::Measure;
use super::soundness::{bad_ending, flaw};
use super::{likeness, machine};
use crate::analysis::classify::Cause;
use crate::analysis::findings::GpuReport;
use crate::analysis::steps::Part;
use crate::report::Report;
use crate::units::{duration, figure, points};

/// The name of the row for the time in which the device was at work.
const BUSY: &str = "busy";
/// A smaller change is not worth a word, however sure.
const SMALLEST_CHANGE: f64 = 0.01;
/// There is no real change only if one of this size is ruled out.
const REAL_CHANGE: f64 = 0.05;

#[derive(Serialize)]
pub struct Change {
    pub gpus: Vec<GpuChange>,
}

#[derive(Serialize)]
pub struct GpuChange {
    pub label: String,
    pub verdict: Direction,
    /// Why it can't be told, and what would decide it.
    pub why: Option<String>,
    /// In seconds, with the change as a share of the baseline. Absent unless both have like steps.
    /// Where both give their samples, `after` is the time for as many as a baseline step has.
    pub step: Option<Measure>,
    /// Before and after.
    pub samples_per_s: Option<[f64; 2]>,
    /// In seconds a step, most grown first.
    pub parts: Vec<PartChange>,
    pub evaluation: Option<EvaluationChange>,
    /// The change is a plain difference.
    pub idle_share: Measure,
    /// In seconds a step if there is a `step`, otherwise in shares of the window. Most grown first.
    pub causes: Vec<CauseChange>,
    /// The idle time under each, in the unit of `causes`. Most grown first.
    pub functions: Vec<FunctionChange>,
    /// Of the window, before and after.
    #[serde(skip)]
    pub stolen_shares: [f64; 2],
    /// Why the two runs' steps cannot be compared.
    #[serde(skip)]
    pub unlike: Option<String>,
    /// Of the shorter run.
    #[serde(skip)]
    window_s: f64,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    Better,
    Same,
    Worse,
    Unknown,
}

#[derive(Serialize)]
pub struct PartChange {
    pub part: Part,
    pub before: f64,
    pub after: f64,
    /// The GPU's idle time in it, before and after.
    pub idle: [f64; 2],
}

#[derive(Serialize)]
pub struct CauseChange {
    pub cause: String,
    pub before: f64,
    pub after: f64,
    pub evidence: Option<String>,
}

/// The error says why the two cannot be compared.
pub fn compare(base: &Report, new: &Report) -> Result<Change, String> {
    let kinds = |run: &Report| run.gpus.iter().map(GpuReport::is_cpu).collect::<Vec<_>>();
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
    let pairs = by_rank(base).into_iter().zip(by_rank(new));
    let why_not = |run: &Report, which| {
        Some(format!(
            "{which} {}",
            bad_ending(run).or_else(|| flaw(run))?
        ))
    };
    let why_not = why_not(new, "the new run").or_else(|| why_not(base, "the baseline"));
    let judged = |((base, _), (new, label))| {
        let mut change = compare_gpu(base, new, label);
        match why_not
            .clone()
            .map_or_else(|| change.direction(base, new), Err)
        {
            Ok(direction) => change.verdict = direction,
            Err(why) => change.why = Some(why),
        }
        change
    };
    Ok(Change {
        gpus: pairs.map(judged).collect(),
    })
}

fn compare_gpu(base: &GpuReport, new: &GpuReport, label: String) -> GpuChange {
    let has_steps = base.steps.is_some() || new.steps.is_some();
    let compared =
        likeness::steps(base, new).and_then(|scale| Ok((compare_steps(base, new, scale)?, scale)));
    let unlike = compared.clone().err().filter(|_| has_steps);
    let (step, scale) = compared.ok().unzip();
    let mut causes = compare_causes(base, new, step);
    causes.sort_by(|a, b| (b.after - b.before).total_cmp(&(a.after - a.before)));
    let (before, after) = (base.idle_share(), new.idle_share());
    let margin = base.idle_share_margin.hypot(new.idle_share_margin);
    let rate = |gpu: &GpuReport| {
        let steps = gpu.steps.as_ref()?;
        Some(steps.samples_per_step? as f64 / steps.settled_mean_s)
    };
    let unit = |gpu: &GpuReport, scale: Option<f64>| match scale.zip(gpu.steps.as_ref()) {
        Some((scale, steps)) => scale / steps.times.count.max(1) as f64,
        None => gpu.share(1.0),
    };
    GpuChange {
        functions: functions::compare(
            (base, unit(base, scale.and(Some(1.0)))),
            (new, unit(new, scale)),
        ),
        label,
        verdict: Direction::Unknown,
        why: None,
        step,
        samples_per_s: rate(base).zip(rate(new)).map(<[f64; 2]>::from),
        parts: scale
            .map(|scale| compare_parts(base, new, scale))
            .unwrap_or_default(),
        evaluation: evaluation::compare(base, new),
        idle_share: Measure {
            before,
            after,
            change: after - before,
            margin,
        },
        causes,
        stolen_shares: [base, new].map(|gpu| gpu.share(gpu.stolen_s)),
        unlike,
        window_s: base.window_s.min(new.window_s),
    }
}

fn compare_causes(base: &GpuReport, new: &GpuReport, step: Option<Measure>) -> Vec<CauseChange> {
    let amounts = |share: &dyn Fn(&GpuReport) -> f64| match step {
        Some(step) => (share(base) * step.before, share(new) * step.after),
        None => (share(base), share(new)),
    };
    let row = |(name, cause): (&str, Cause)| {
        let (before, after) = amounts(&|gpu| match step {
            Some(_) => training_share(gpu, cause),
            None => gpu.share(gpu.seconds_of(cause)),
        });
        let mut both = new
            .causes
            .iter()
            .chain(&base.causes)
            .filter(|each| each.cause == cause);
        let evidence = both.find_map(|each| Some(each.evidence.first()?.summary.clone()));
        CauseChange {
            cause: name.to_owned(),
            before,
            after,
            evidence,
        }
    };
    let busy = step.map(|_| {
        let (before, after) = amounts(&|gpu| {
            1.0 - gpu
                .causes
                .iter()
                .map(|each| training_share(gpu, each.cause))
                .sum::<f64>()
        });
        CauseChange {
            cause: BUSY.to_owned(),
            before,
            after,
            evidence: None,
        }
    });
    let all = base.causes.iter().chain(&new.causes);
    let named: BTreeSet<_> = all.map(|each| (each.cause.name(), each.cause)).collect();
    named.into_iter().map(row).chain(busy).collect()
}

fn compare_steps(base: &GpuReport, new: &GpuReport, scale: f64) -> Result<Measure, String> {
    let time = |gpu: &GpuReport, scale: f64| {
        let steps = gpu.steps.as_ref()?;
        Some((
            steps.settled_mean_s * scale,
            steps.settled_margin_s? * scale,
        ))
    };
    let measure = || Measure::of_times(time(base, 1.0)?, time(new, scale)?);
    measure().ok_or_else(|| "there are too few steps to compare. Record ten or more".to_owned())
}

fn compare_parts(base: &GpuReport, new: &GpuReport, scale: f64) -> Vec<PartChange> {
    let [before, after] =
        [base, new].map(|gpu| gpu.steps.as_ref().map_or(&[][..], |steps| &steps.parts));
    let alike = before
        .iter()
        .map(|each| each.part)
        .eq(after.iter().map(|each| each.part));
    let pairs = before.iter().zip(after).filter(|_| alike);
    let mut parts: Vec<_> = pairs
        .map(|(before, after)| PartChange {
            part: before.part,
            before: before.seconds,
            after: after.seconds * scale,
            idle: [before.idle_s, after.idle_s * scale],
        })
        .collect();
    parts.sort_by(|a, b| (b.after - b.before).total_cmp(&(a.after - a.before)));
    parts
}

impl GpuChange {
    fn direction(&self, base: &GpuReport, new: &GpuReport) -> Result<Direction, String> {
        let Measure { change, margin, .. } = *self.measure();
        if let Some(why) = &self.unlike {
            return Err(why.clone());
        }
        let is_sure = change.abs() > margin.max(SMALLEST_CHANGE);
        let limit = if is_sure { 0.0 } else { REAL_CHANGE };
        if let Some(how) = machine::may_decide(base, new, self.step, limit) {
            return Err(how);
        }
        if is_sure && change > 0.0 {
            return likeness::more_work(base, new).map_or(Ok(Direction::Worse), Err);
        }
        if let Some(how) = likeness::hidden_slowdown(base, new, REAL_CHANGE) {
            return Err(how);
        }
        if is_sure {
            Ok(Direction::Better)
        } else if change.abs() + margin <= REAL_CHANGE {
            Ok(Direction::Same)
        } else {
            let deciding_margin = change.abs().max(REAL_CHANGE - change.abs());
            Err(format!(
                "the change is within the noise; {}",
                self.remedy_for_noise(deciding_margin)
            ))
        }
    }

    /// A margin shrinks with the square root of the run's length.
    pub fn remedy_for_noise(&self, deciding_margin: f64) -> String {
        const TO_BE_SAFE: f64 = 1.5;
        let factor = (self.measure().margin / deciding_margin.max(0.001)).powi(2) * TO_BE_SAFE;
        format!(
            "runs of about {} each would decide",
            duration((self.window_s * factor).ceil())
        )
    }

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

    /// Without those that hardly matter.
    pub fn notable_causes(&self) -> impl Iterator<Item = &CauseChange> {
        let least = 0.002 * self.step.map_or(1.0, |step| step.before);
        self.causes
            .iter()
            .filter(move |each| each.before.max(each.after) >= least)
    }

    /// Those that changed by more than a fiftieth of the step or window.
    pub fn notable_functions(&self) -> impl Iterator<Item = &FunctionChange> {
        let least = 0.02 * self.step.map_or(1.0, |step| step.before);
        self.functions
            .iter()
            .filter(move |each| each.growth().abs() >= least)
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
        let measure = self.measure();
        let (what, unit) = if self.step.is_some() {
            ("step", "%")
        } else {
            ("no like steps; idle", " points")
        };
        let change = measure.describe_change(unit);
        if let Some(rates) = self.samples_per_s.filter(|_| self.step.is_some()) {
            let [before, after] = rates.map(figure);
            return format!("{before} → {after} samples a second, time for a sample {change}");
        }
        let [before, after] = [measure.before, measure.after].map(|value| self.amount(value));
        format!("{what} {before} → {after}, {change}")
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
        let part =
            self.parts
                .first()
                .filter(|_| self.parts.len() > 1)
                .map_or(String::new(), |most| {
                    format!(
                        "Of the step, {} went {} → {}. ",
                        most.part.name(),
                        duration(most.before),
                        duration(most.after)
                    )
                });
        format!(
            "{part}{what} grew most, {} → {}{evidence}",
            self.amount(most.before),
            self.amount(most.after)
        )
    }
}
