//! One thread's marks, sorted by what they mean.

use crate::analysis::frameworks::{self, Range, Task, is_fetch, is_optimizer_step};
use crate::analysis::topology::Topology;
use crate::recording::{Mark, MarkKind, PythonSample};
use crate::timeline::{Marked, Nanos, Span, ThreadId, time};

/// Each list is in order, and its spans are disjoint.
pub struct Trace<'a> {
    pub thread: ThreadId,
    pub fetches: Vec<Span>,
    pub backward: Vec<Span>,
    /// Those that finished. A wrapped optimizer's step is part of its wrapper's.
    pub optimizer_steps: Vec<Marked<'a>>,
    /// With the clearing of gradients.
    pub optimizing: Vec<Span>,
    /// The finished ranges that the user calls a step, or else the moments of `whyidle.step()`.
    pub named: Vec<Span>,
    pub ranges_off: &'a [Span],
    pub backward_off: &'a [Span],
    pub last_progress: Nanos,
}

impl<'a> Trace<'a> {
    pub fn of(
        Topology {
            timeline, roles, ..
        }: &'a Topology,
        thread: ThreadId,
    ) -> Self {
        let (marks, process) = (&timeline.marks, timeline.threads[thread].process);
        let spans = |marks: Vec<Marked>| marks.iter().map(|mark| mark.span).collect();
        let step = timeline.job.steps.name.as_deref().unwrap_or_default();
        let is_work = |mark: &Mark| {
            matches!(
                mark.kind(),
                MarkKind::Range | MarkKind::Backward | MarkKind::Step
            )
        };
        let finished = marks.outermost(thread, |mark| is_work(mark) && !mark.unfinished);
        let mut optimizer_steps =
            marks.outermost(thread, |mark| is_optimizer_step(mark) && !mark.unfinished);
        // One that runs as a hook of the backward pass does so for each parameter.
        optimizer_steps.retain(|call| {
            let start = Span::at(call.span.start);
            let passes = marks.of_process(process, MarkKind::Backward);
            !passes[start.overlapping(passes, |&pass| pass)]
                .iter()
                .any(|pass| pass.start < start.start && pass.end > call.span.end)
        });
        // A compiler runs one to trace it.
        let is_traced = |mark: &Mark| {
            let samples = timeline.samples.python(thread);
            let after = samples.partition_point(|&(moment, _)| moment < time(mark.start));
            let around = samples
                .get(after.wrapping_sub(1)..after + 1)
                .unwrap_or_default();
            let compiles = |(_, sample): &(Nanos, PythonSample)| {
                roles.task_in(sample.stack) == Some(Task::Compile)
            };
            !around.is_empty() && around.iter().all(compiles)
        };
        Self {
            thread,
            fetches: spans(marks.outermost(thread, is_fetch)),
            backward: spans(marks.outermost(thread, |mark| {
                mark.kind() == MarkKind::Backward && !is_traced(mark)
            })),
            optimizer_steps,
            optimizing: spans(marks.outermost(thread, |mark| {
                matches!(
                    frameworks::range(mark),
                    Some(Range::OptimizerStep | Range::ZeroGrad)
                )
            })),
            named: spans(marks.outermost(thread, |mark| match step {
                "" => mark.kind() == MarkKind::Step,
                name => mark.is_called(name) && !mark.unfinished,
            })),
            ranges_off: marks.of_process(process, MarkKind::RangesOff),
            backward_off: marks.of_process(process, MarkKind::BackwardOff),
            last_progress: finished.last().map_or(0, |last| last.span.end),
        }
    }

    pub fn was_watched(&self, span: Span) -> bool {
        !span.meets(self.ranges_off) && !span.meets(self.backward_off)
    }

    /// The fetches before the first backward pass.
    pub fn leading_fetches(&self, span: Span) -> &[Span] {
        let until = starting_in(&self.backward, span).first();
        starting_in(
            &self.fetches,
            Span::new(span.start, until.map_or(span.end, |pass| pass.start)),
        )
    }
}

pub fn starting_in(spans: &[Span], within: Span) -> &[Span] {
    &spans[within.overlapping(spans, |span| Span::at(span.start))]
}
