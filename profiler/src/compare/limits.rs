//! Holds a run to the limits that `check` was given.

use std::cmp::Reverse;

use super::change::compare;
use super::figures::by_rank;
use super::outcome::{Check, Outcome};
use super::regression;
use super::soundness::{bad_ending, flaw, is_cut_short};
use crate::analysis::classify::Cause;
use crate::analysis::findings::{CauseReport, GpuReport};
use crate::report::Report;
use crate::units::{duration, points};

/// A cause or a family.
#[derive(Clone, Copy)]
pub struct Selector(&'static str);

impl Selector {
    pub fn all() -> impl Iterator<Item = Self> {
        Cause::ALL
            .iter()
            .flat_map(|cause| [Self(cause.name()), Self(cause.family())])
    }

    pub fn name(self) -> &'static str {
        self.0
    }

    fn family(self) -> Self {
        Self(self.0.split('.').next().unwrap_or_default())
    }

    fn covers(self, cause: Cause) -> bool {
        cause.name() == self.0 || cause.family() == self.0
    }
}

/// Shares are of the window, from 0 to 1.
#[derive(Default)]
pub struct Limits {
    pub idle: Option<f64>,
    pub causes: Vec<(Selector, f64)>,
    pub regression: Option<(Report, f64)>,
}

/// Worst first, so that the first is the answer.
pub fn check(run: &Report, limits: &Limits) -> Vec<Check> {
    let cannot_tell = |name: &str, message| {
        vec![Check {
            name: name.to_owned(),
            outcome: Outcome::CannotTell,
            message,
        }]
    };
    if let Some(why) = flaw(run) {
        return cannot_tell(
            "recording",
            format!(
                "the run {}",
                bad_ending(run)
                    .filter(|_| !is_cut_short(run))
                    .unwrap_or(why)
            ),
        );
    }
    let mut checks = Vec::new();
    for (gpu, label) in by_rank(run) {
        let check = |subject: &str, (outcome, message)| Check {
            name: format!("{label} {subject}"),
            outcome,
            message,
        };
        checks.extend(
            limits
                .idle
                .map(|limit| check("idle", check_idle(gpu, limit))),
        );
        checks.extend(
            limits.causes.iter().map(|&(selector, limit)| {
                check(selector.0, check_cause(run, gpu, selector, limit))
            }),
        );
    }
    if let Some((baseline, limit)) = &limits.regression {
        match flaw(baseline).or_else(|| bad_ending(baseline)).map_or_else(
            || compare(baseline, run),
            |why| Err(format!("the baseline {why}")),
        ) {
            Ok(change) => {
                for (((base, _), (new, _)), change) in by_rank(baseline)
                    .into_iter()
                    .zip(by_rank(run))
                    .zip(&change.gpus)
                {
                    checks.extend(regression::check(base, new, change, *limit));
                }
            }
            Err(why) => checks.extend(cannot_tell("baseline", why)),
        }
    }
    // What it did before that can still fail a limit.
    if let Some(how) = bad_ending(run) {
        checks.retain(|check| check.outcome == Outcome::Fail);
        checks.extend(cannot_tell("job", format!("the run {how}")));
    }
    checks.sort_by_key(|each| Reverse(each.outcome));
    checks
}

fn check_idle(gpu: &GpuReport, limit: f64) -> (Outcome, String) {
    let stated = format!(
        "idle {} of {}, limit {}",
        points(gpu.idle_share()),
        duration(gpu.window_s),
        points(limit)
    );
    match gpu.causes.first().filter(|_| gpu.idle_share() > limit) {
        Some(largest) => (
            Outcome::Fail,
            format!("{stated}. Largest cause: {}", describe(largest, gpu)),
        ),
        None => (Outcome::Pass, stated),
    }
}

fn check_cause(run: &Report, gpu: &GpuReport, selector: Selector, limit: f64) -> (Outcome, String) {
    let of = |selector: Selector| {
        gpu.causes
            .iter()
            .filter(move |each| selector.covers(each.cause))
    };
    let share_of = |selector: Selector| {
        let spinning = if selector.covers(Cause::PeerWait) {
            gpu.collective_wait_s
        } else {
            0.0
        };
        of(selector).fold(spinning, |sum, each| sum + each.seconds) / gpu.window_s
    };
    let (share, unknown) = (share_of(selector), Selector(Cause::Unknown.name()));
    let stated = format!("{} of the window, limit {}", points(share), points(limit));
    let family = selector.family();
    if run.is_of_a_trace() && ["storage", "cpu"].contains(&family.0) && gpu.idle_share() > limit {
        let why = format!(
            "a trace does not show {} waits; record the job with `whyidle run`",
            family.0
        );
        return (Outcome::CannotTell, why);
    }
    if run.knows_only_families(gpu) && family.0 != selector.0 && share_of(family) > limit {
        let why = format!(
            "without probes only the family is sure, and {} is {}; limit that instead",
            family.0,
            points(share_of(family))
        );
        return (Outcome::CannotTell, why);
    }
    match of(selector).next() {
        Some(largest) if share > limit => (
            Outcome::Fail,
            format!("{stated}. {}", describe(largest, gpu)),
        ),
        None if share > limit => (Outcome::Fail, format!("{stated}, spinning in collectives")),
        // A sliver of unknown time is in every run.
        _ if selector.0 != unknown.0 && share + share_of(unknown) > limit + 0.005 => (
            Outcome::CannotTell,
            format!(
                "{stated}, but another {} is unknown",
                points(share_of(unknown))
            ),
        ),
        _ => (Outcome::Pass, stated),
    }
}

fn describe(cause: &CauseReport, gpu: &GpuReport) -> String {
    let evidence = cause
        .evidence
        .first()
        .map_or(String::new(), |first| format!(": {}", first.summary));
    format!(
        "{} at {}{evidence}",
        cause.cause.name(),
        points(gpu.share(cause.seconds))
    )
}
