//! Explains the latest moments of a recording that is still being made.

mod ledger;

use std::collections::BTreeMap;

use super::Cause;
use super::account::{Account, Scene};
use super::digest::{Digest, Wanted};
use super::report::{Part, Process, Verdict};
use super::tally::add_up;
use super::usage::Throttling;
use crate::recording::Recording;
use crate::timeline::{Gpu, Span, Timeline, seconds};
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
    /// The steps that ended in it, and how long they took together.
    pub steps: usize,
    pub step_time: f64,
    /// The time in each part of a step.
    pub parts: BTreeMap<Part, f64>,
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
        sum.steps += self.steps;
        sum.step_time += self.step_time;
        add_up(&mut sum.parts, self.parts.clone());
        for (&cause, seconds) in &self.idle {
            *sum.idle.entry(cause).or_default() += seconds;
        }
        for (cause, summary) in std::mem::take(&mut self.evidence) {
            sum.evidence.entry(cause).or_insert(summary);
        }
        *self = sum;
    }
}

/// Of the recording's focus, which it should reach some seconds beyond on both sides.
pub fn moments(recording: &Recording) -> Vec<Moment> {
    let timeline = &Timeline::new(recording);
    let (digest, roles) = Digest::of(
        timeline,
        Wanted {
            forecasts: false,
            picture: None,
            restarts: false,
        },
    );
    let mut moments: Vec<_> = timeline
        .gpus
        .iter()
        .map(|gpu| unexplained(gpu, timeline.focus))
        .collect();
    for (device, account) in &digest.accounts {
        if let Some(moment) = moments
            .iter_mut()
            .find(|moment| device.uuid() == Some(&moment.uuid))
        {
            explain(
                moment,
                Scene {
                    timeline,
                    roles: &roles,
                },
                account,
            );
        }
    }
    moments
}

fn unexplained(gpu: &Gpu, span: Span) -> Moment {
    let throttling = Throttling::of(gpu, span);
    Moment {
        uuid: gpu.uuid.clone(),
        name: gpu.name.clone(),
        number: gpu.mig_index.map_or(gpu.index.to_string(), |instance| {
            format!("{}.{instance}", gpu.index)
        }),
        length: seconds(span.len()),
        unallocated: gpu
            .held
            .as_ref()
            .map_or(0.0, |held| seconds(Span::total(&span.without(held)))),
        thermal: throttling.thermal_s,
        power: throttling.power_s,
        ..Moment::default()
    }
}

fn explain(moment: &mut Moment, scene: Scene, account: &Account) {
    let timeline = scene.timeline;
    moment.measured = seconds(account.sums.measured);
    (moment.steps, moment.step_time) = (account.steps.count(), account.steps.training_s());
    moment.parts.clone_from(&account.steps.part_s);
    for each in account.describer(scene).causes(&account.tally) {
        moment.idle.insert(each.cause, each.seconds);
        moment.evidence.extend(
            each.evidence
                .into_iter()
                .next()
                .map(|first| (each.cause, first.summary)),
        );
    }
    let living = account
        .processes
        .iter()
        .filter(|&&id| !timeline.threads[id].life().clip(timeline.focus).is_empty());
    moment.processes = living
        .map(|&id| super::gpu::process(timeline, id))
        .collect();
}
