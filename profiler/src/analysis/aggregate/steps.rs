//! What is kept of the steps and evaluations.

use std::collections::BTreeMap;

use super::intervals::Intervals;
use super::step_spans::StepSpans;
use super::sums::add_up;
use crate::analysis::classify::Cause;
use crate::analysis::steps::{Part, Schedule, StepSource};
use crate::recording::{Call, Mark, MarkKind};
use crate::timeline::{Nanos, Span, Timeline, seconds, time};

#[derive(Clone, Copy)]
pub struct Timed {
    pub end: Nanos,
    pub seconds: f32,
    pub idle_s: f32,
}

#[derive(Default)]
pub struct StepTotals {
    pub source: Option<StepSource>,
    pub steps: Vec<Timed>,
    /// Empty, or of the same steps.
    pub spans: StepSpans,
    /// How many steps had each number of batches. The others were not divided into parts.
    pub batches: BTreeMap<usize, usize>,
    pub part_s: BTreeMap<Part, f64>,
    pub part_idle_s: BTreeMap<Part, f64>,
    /// The bytes sent to the GPU during the steps whose copies were all seen, and how many those were.
    pub copied: (f64, usize),
    /// The samples that `whyidle.step()` was given, and in how many steps.
    pub samples: (f64, usize),
    /// The seconds of each by its start, and its batches unless the recording cut it short.
    pub evaluations: BTreeMap<Nanos, (f64, Option<usize>)>,
    pub evaluation_idle_s: BTreeMap<Cause, f64>,
}

impl StepTotals {
    /// Of the time within `window`.
    pub fn of(
        timeline: &Timeline,
        schedule: &Schedule,
        intervals: &Intervals,
        window: Span,
    ) -> Self {
        let mut totals = Self {
            source: schedule.source,
            copied: copied(timeline, schedule),
            samples: samples(timeline, schedule),
            ..Self::default()
        };
        let evaluations: Vec<_> = schedule.evaluations.iter().map(|each| each.span).collect();
        for step in &schedule.steps {
            let training = step.span.without(&evaluations).into_iter();
            totals.steps.push(Timed {
                end: step.span.end,
                seconds: seconds(step.span.len() - step.evaluating) as f32,
                idle_s: training.map(|span| intervals.idle_s(span)).sum::<f64>() as f32,
            });
            add_up(&mut totals.batches, step.batches.map(|count| (count, 1)));
        }
        for &(span, part) in &schedule.parts {
            let span = span.clip(timeline.focus);
            if !span.is_empty() {
                add_up(&mut totals.part_s, [(part, seconds(span.len()))]);
                add_up(&mut totals.part_idle_s, [(part, intervals.idle_s(span))]);
            }
        }
        for evaluation in &schedule.evaluations {
            let span = evaluation.span.clip(window);
            if !span.is_empty() {
                let is_cut = evaluation.is_open && !timeline.observed.job_start;
                let entry = (seconds(span.len()), (!is_cut).then_some(evaluation.batches));
                totals.evaluations.insert(evaluation.span.start, entry);
                add_up(
                    &mut totals.evaluation_idle_s,
                    intervals.seconds_by_cause(span),
                );
            }
        }
        totals
    }

    pub fn count(&self) -> usize {
        self.steps.len()
    }

    pub fn training_s(&self) -> f64 {
        self.steps
            .iter()
            .fold(0.0, |sum, step| sum + f64::from(step.seconds))
    }

    /// Steps of two kinds do not add up, so those of the better source stay.
    pub fn merge(&mut self, later: Self) {
        let rank = |totals: &Self| (totals.source.is_none(), totals.source);
        if rank(&later) < rank(self) {
            *self = later;
        } else if later.source == self.source {
            self.steps.extend(later.steps);
            self.spans.merge(later.spans);
            add_up(&mut self.batches, later.batches);
            add_up(&mut self.part_s, later.part_s);
            add_up(&mut self.part_idle_s, later.part_idle_s);
            self.copied = (
                self.copied.0 + later.copied.0,
                self.copied.1 + later.copied.1,
            );
            self.samples = (
                self.samples.0 + later.samples.0,
                self.samples.1 + later.samples.1,
            );
            for (start, (seconds, batches)) in later.evaluations {
                let known = self.evaluations.entry(start).or_default();
                *known = (known.0 + seconds, batches);
            }
            add_up(&mut self.evaluation_idle_s, later.evaluation_idle_s);
        }
    }

    pub fn evaluation_s(&self) -> f64 {
        self.evaluations
            .values()
            .fold(0.0, |sum, each| sum + each.0)
    }
}

fn samples(timeline: &Timeline, schedule: &Schedule) -> (f64, usize) {
    let counts = |mark: &Mark| mark.kind() == MarkKind::Step && mark.samples > 0;
    let marks = schedule
        .thread
        .map(|thread| timeline.marks.outermost(thread, counts));
    let ends_one = |end| {
        schedule
            .steps
            .binary_search_by_key(&end, |step| step.span.end)
            .is_ok()
    };
    let counted = marks
        .into_iter()
        .flatten()
        .filter(|mark| ends_one(mark.span.end));
    counted.fold((0.0, 0), |(sum, steps), mark| {
        (sum + mark.record.samples as f64, steps + 1)
    })
}

fn copied(timeline: &Timeline, schedule: &Schedule) -> (f64, usize) {
    let Some(thread) = schedule.thread.map(|id| &timeline.threads[id]) else {
        return (0.0, 0);
    };
    let off_periods = timeline.off_periods.iter();
    let off_periods = off_periods.filter(|off| off.of_waits && off.process == thread.process);
    let off_periods = Span::union(off_periods.map(|off| off.span));
    let mut steps = schedule.steps.clone();
    steps.retain(|step| {
        step.evaluating == 0
            && step.span.start >= timeline.known.start
            && !step.span.meets(&off_periods)
    });
    let pid = timeline.threads[thread.process].tid;
    let copies = timeline
        .calls_to(|name| name.contains("HtoD"))
        .filter(|call| {
            let moment = Span::at(time(call.time));
            call.call() == Call::Copy
                && call.pid == pid
                && !moment.overlapping(&steps, |step| step.span).is_empty()
        });
    (
        copies.fold(0.0, |sum, call| sum + call.bytes as f64),
        steps.len(),
    )
}
