//! When a thread polled or spun. Nobody wakes such a thread, so there is no waker to follow.

use foldhash::{HashMap, HashSet};

use crate::analysis::frameworks::{self, Task};
use crate::recording::{Operation, PythonSample, Target};
use crate::timeline::{Activity, Block, MILLISECOND, Nanos, Span, ThreadId, Timeline};

const FEWEST_ROUNDS: usize = 3;
/// A loop that runs for longer between two sleeps is working.
const LONGEST_CHECK: Nanos = MILLISECOND / 2;
/// In lines, from the call that asks to the rest of its loop.
const LOOP_REACH: u32 = 3;

/// A thread that spins is as often in the lines around its call as in the call.
pub fn add_loops(timeline: &Timeline, tasks: &mut HashMap<u32, Option<Task>>) {
    let frames = |stack| timeline.catalog.python_frames(stack);
    let mut asking = HashSet::default();
    for (&stack, &task) in tasks.iter().filter(|(_, task)| asks(**task)) {
        let frame = frameworks::own_frame(&frames(stack));
        asking.extend(frame.map(|it| {
            (
                &it.file,
                &it.function,
                it.line,
                task == Some(Task::Receiving),
            )
        }));
    }
    for (&stack, task) in tasks
        .iter_mut()
        .filter(|(_, task)| task.is_none() && !asking.is_empty())
    {
        let Some(&frame) = frames(stack).first() else {
            continue;
        };
        let around = asking.iter().filter(|(file, function, line, _)| {
            (*file, *function) == (&frame.file, &frame.function)
                && line.abs_diff(frame.line) <= LOOP_REACH
        });
        let receives = around.map(|each| each.3).max();
        *task = receives.map(|receives| {
            if receives {
                Task::Receiving
            } else {
                Task::Polling
            }
        });
    }
}

fn asks(task: Option<Task>) -> bool {
    matches!(task, Some(Task::Polling | Task::Receiving))
}

/// In order and disjoint.
pub fn of(
    timeline: &Timeline,
    id: ThreadId,
    is_trainer: bool,
    task_in: impl Fn(u32) -> Option<Task>,
) -> Vec<Span> {
    let samples = timeline.samples.python(id);
    let is_asking = |sample: &(Nanos, PythonSample)| asks(task_in(sample.1.stack));
    let mut spans = Vec::new();
    let mut next = 0;
    for run in samples.chunk_by(|a, b| is_asking(a) == is_asking(b)) {
        let first = next;
        next += run.len();
        if run.len() >= FEWEST_ROUNDS && is_asking(&run[0]) {
            let (before, after) = (first.saturating_sub(1), next.min(samples.len() - 1));
            spans.push(Span::new(
                samples[before].0.midpoint(run[0].0),
                samples[after].0.midpoint(run[run.len() - 1].0),
            ));
        }
    }
    // A loader that sleeps for each sample is not polling.
    if is_trainer {
        spans.extend(sleeping(timeline, id));
    }
    Span::union(spans)
}

fn sleeping(timeline: &Timeline, id: ThreadId) -> Vec<Span> {
    let mut spans = Vec::new();
    let (mut run, mut rounds, mut checked) = (Span::at(0), 0, 0);
    for segment in &timeline.threads[id].segments {
        match segment.activity {
            Activity::Blocked(block) if is_sleep(&block) && segment.in_driver.is_none() => {
                if checked > LONGEST_CHECK || rounds == 0 {
                    spans.extend((rounds >= FEWEST_ROUNDS).then_some(run));
                    (run.start, rounds) = (segment.span.start, 0);
                }
                (run.end, rounds, checked) = (segment.span.end, rounds + 1, 0);
            }
            Activity::Blocked(block) if block.is_for_gil() => {}
            Activity::Queued(_) => {}
            _ => checked += segment.span.len(),
        }
    }
    spans.extend((rounds >= FEWEST_ROUNDS).then_some(run));
    spans
}

fn is_sleep(block: &Block) -> bool {
    block.operation == Operation::Sleep || block.target == Target::Timer
}
