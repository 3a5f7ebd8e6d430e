//! Explains the latest moments of a recording that is still being made.

mod ledger;

use std::collections::BTreeMap;

use super::gpu::{Account, POWER_REASONS, THERMAL_REASONS};
use super::report::{GpuReport, Process, Verdict};
use super::{Cause, analyse_with};
use crate::recording::Recording;
use crate::timeline::{Gpu, Nanos, Span, Timeline, seconds};
pub use ledger::{GpuLedger, Ledger};

/// One GPU during one stretch of time. Times are seconds.
#[derive(Clone, Default)]
pub struct Moment {
    pub uuid: String,
    pub name: String,
    /// `0`, or `0.1` for a MIG instance.
    pub number: String,
    pub length: f64,
    /// How much of it a job that is being followed was measured for.
    pub measured: f64,
    pub unallocated: f64,
    pub thermal: f64,
    pub power: f64,
    pub idle: BTreeMap<Cause, f64>,
    /// The summary of each cause's largest evidence.
    pub evidence: BTreeMap<Cause, String>,
    pub processes: Vec<Process>,
}

impl Moment {
    /// Absent unless a job was measured.
    pub fn idle_share(&self) -> Option<f64> {
        (self.measured > 0.0).then(|| {
            (self.idle.values().fold(0.0, |sum, idle| sum + idle) / self.measured).min(1.0)
        })
    }

    pub fn verdict(&self) -> Option<Verdict> {
        let causes = self.idle.iter().map(|(&cause, &seconds)| (cause, seconds));
        (self.measured > 0.0).then(|| Verdict::of(causes, self.measured))
    }

    /// Times add up, and descriptions are the later one's.
    fn extend(&mut self, later: &Self) {
        let mut sum = later.clone();
        sum.length += self.length;
        sum.measured += self.measured;
        sum.unallocated += self.unallocated;
        sum.thermal += self.thermal;
        sum.power += self.power;
        for (&cause, seconds) in &self.idle {
            *sum.idle.entry(cause).or_default() += seconds;
        }
        for (cause, summary) in std::mem::take(&mut self.evidence) {
            sum.evidence.entry(cause).or_insert(summary);
        }
        *self = sum;
    }
}

/// The recording should reach some seconds beyond the stretch on both sides.
pub fn moments(recording: &Recording, from: u64, to: u64) -> Vec<Moment> {
    let span = Span::new(from as Nanos, to as Nanos);
    let (_, moments) = analyse_with(recording, |timeline, accounts, reports| {
        let mut moments: Vec<_> = timeline
            .gpus
            .iter()
            .map(|gpu| unexplained(gpu, span))
            .collect();
        for (account, report) in accounts.iter().zip(reports) {
            if let Some(moment) = moments.iter_mut().find(|moment| moment.uuid == report.uuid) {
                explain(moment, timeline, account, report, span);
            }
        }
        moments
    });
    moments
}

fn unexplained(gpu: &Gpu, span: Span) -> Moment {
    Moment {
        uuid: gpu.uuid.clone(),
        name: gpu.name.clone(),
        number: gpu.mig_index.map_or(gpu.index.to_string(), |instance| {
            format!("{}.{instance}", gpu.index)
        }),
        length: seconds(span.len()),
        measured: 0.0,
        unallocated: gpu
            .held
            .as_ref()
            .map_or(0.0, |held| seconds(Span::total(&span.without(held)))),
        thermal: seconds(gpu.time_under(THERMAL_REASONS, span)),
        power: seconds(gpu.time_under(POWER_REASONS, span)),
        idle: BTreeMap::new(),
        evidence: BTreeMap::new(),
        processes: Vec::new(),
    }
}

fn explain(
    moment: &mut Moment,
    timeline: &Timeline,
    account: &Account,
    report: &GpuReport,
    span: Span,
) {
    let idle = &account.measured.idle;
    if report.idle_s.is_some() {
        moment.measured = seconds(Span::total(&span.clip(idle.window).without(&idle.excluded)));
        moment.idle = account.measured.attribution.seconds_by_cause(span);
    }
    let summaries = report
        .causes
        .iter()
        .filter_map(|each| Some((each.cause, each.evidence.first()?.summary.clone())));
    moment.evidence = summaries.collect();
    let living = account
        .placement
        .processes
        .iter()
        .filter(|&&id| !timeline.threads[id].life().clip(span).is_empty());
    moment.processes = living
        .map(|&id| super::gpu::process(timeline, id))
        .collect();
}
