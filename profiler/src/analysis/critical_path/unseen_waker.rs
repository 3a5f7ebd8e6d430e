//! Who a trainer was probably waiting for, when the wake-up that ended its wait was not seen.
//!
//! These are the job's other threads that were at work meanwhile. Unlike a chain of wake-ups, this
//! can blame work that nothing waited for.

use crate::analysis::frameworks::{self, Frame, Task};
use crate::analysis::topology::{Role, Roles};
use crate::recording::{Operation, State, Target};
use crate::timeline::{Activity, Block, Nanos, SECOND, Segment, Span, ThreadId, Timeline, storage};

pub struct Candidates {
    pub work: Vec<(ThreadId, Segment)>,
    pub hold_the_gil: bool,
}

/// `span` is the wait, and perhaps some time before it.
pub fn candidates(
    timeline: &Timeline,
    roles: &Roles,
    trainer: ThreadId,
    wait: (Span, Block),
    span: Span,
) -> Candidates {
    let threads = &timeline.threads;
    let process = threads[trainer].process;
    let work_of = |in_same_process: bool, span: Span| -> Vec<_> {
        let others = threads.ids().filter(|&id| {
            id != trainer && (threads[id].process == process) == in_same_process && roles.serves(threads, id, &[process].into())
                // A launcher or a shell above the trainer feeds it nothing.
                && (in_same_process || !threads.lineage(process).any(|above| above == threads[id].process))
        });
        others.flat_map(|id| work(timeline, id, span)).collect()
    };
    let samples = timeline.samples.python(trainer);
    let nearest = samples.partition_point(|&(time, _)| time < wait.0.start.midpoint(wait.0.end));
    let sample = samples
        .get(nearest)
        .filter(|(time, _)| *time < wait.0.end)
        .or(samples.get(nearest.wrapping_sub(1)));
    let frames = sample.map(|(_, sample)| timeline.catalog.python_frames(sample.stack));
    let task = sample.and_then(|(_, sample)| roles.task_in(sample.stack));
    // With a futex's address, its time-out was seen too.
    let is_for_gil = (wait.1.key != 0).then(|| wait.1.is_for_gil());
    let is_for_sibling = wait.1.target == Target::Futex
        && frames.is_some()
        && (is_for_gil == Some(true) || !matches!(task, Some(Task::Handoff | Task::Restart)));
    let on_purpose = frames.as_deref().is_none_or(|frames| {
        frames
            .first()
            .is_some_and(|frame| frameworks::is(frame, Frame::Lock))
    });
    if is_for_sibling && (!on_purpose || is_for_gil == Some(true)) {
        let mut work = work_of(true, wait.0);
        work.retain(|(_, segment)| !matches!(segment.activity, Activity::Blocked(_)));
        let can_hold = |id| roles.of(id) != Role::Trainer && !roles.is_native_helper(id);
        if is_for_gil == Some(true) && work.iter().any(|&(id, _)| can_hold(id)) {
            work.retain(|&(id, _)| can_hold(id));
        }
        let holds = |&(id, _): &(ThreadId, Segment)| {
            roles.of(id) != Role::Trainer && !roles.sets_the_pace(id)
        };
        let hold_the_gil = is_for_gil != Some(false) && work.iter().all(holds);
        return Candidates { work, hold_the_gil };
    }
    let is_enough = |work: &[(ThreadId, Segment)]| {
        work.iter()
            .map(|(_, segment)| segment.span.len() as f64)
            .sum::<f64>()
            * 4.0
            >= wait.0.len() as f64
    };
    let mut work = work_of(is_for_sibling, span);
    if !is_enough(&work) {
        work.extend(work_of(!is_for_sibling, span));
    }
    // When everybody is idle, all that the job can be waiting for is a client.
    if !is_enough(&work) {
        let is_own = |&id: &ThreadId| threads[id].process == process;
        let listens = |segment: &&Segment| matches!(segment.activity, Activity::Blocked(block) if block.target == Target::Clients);
        let listening = |id: ThreadId| {
            threads[id]
                .segments_in(wait.0)
                .iter()
                .filter(listens)
                .map(move |segment| {
                    (
                        id,
                        Segment {
                            span: segment.span.clip(wait.0),
                            ..*segment
                        },
                    )
                })
        };
        // A job with workers or ranks listens too, and is more likely stuck.
        let is_alone = on_purpose && task.is_none();
        work = threads
            .ids()
            .filter(is_own)
            .filter(|_| is_alone)
            .flat_map(listening)
            .collect();
    }
    Candidates {
        work,
        hold_the_gil: false,
    }
}

/// Whoever worked in `part`, of those that worked for most of the time around it for which a trainer polled.
pub fn polled(
    timeline: &Timeline,
    roles: &Roles,
    trainer: ThreadId,
    whole: Span,
    part: Span,
) -> Candidates {
    let threads = &timeline.threads;
    let process = threads[trainer].process;
    let around = whole.clip(Span::new(part.start - SECOND / 10, part.end + SECOND / 10));
    let is_busy = |&id: &ThreadId| {
        let work = work(timeline, id, around);
        let sleeps = |segment: &Segment| matches!(segment.activity, Activity::Blocked(block) if block.operation == Operation::Sleep);
        let lengths = work
            .iter()
            .filter(|each| !sleeps(&each.1))
            .map(|each| each.1.span.len());
        lengths.sum::<Nanos>() * 2 > around.len()
    };
    let others = threads.ids().filter(|&id| {
        roles.of(id) != Role::Trainer && threads.lineage(id).any(|above| above == process)
    });
    Candidates {
        work: others
            .filter(is_busy)
            .flat_map(|id| work(timeline, id, part))
            .collect(),
        hold_the_gil: false,
    }
}

fn work(timeline: &Timeline, id: ThreadId, span: Span) -> Vec<(ThreadId, Segment)> {
    let thread = &timeline.threads[id];
    // A helper that sleeps or listens all the time is a watchdog or a logger, not a loader.
    let has_run = || {
        let around = thread.segments_in(Span::new(span.start - SECOND, span.end));
        around
            .iter()
            .any(|segment| matches!(segment.activity, Activity::Running { .. }))
    };
    let is_work = |segment: &&Segment| match segment.activity {
        Activity::Blocked(block) if storage::tier(&block, &timeline.catalog).is_some() => true,
        Activity::Blocked(block) if block.target == Target::Clients => false,
        // Nothing says that it is not waiting for work.
        Activity::Blocked(Block {
            state: State::Sleeping,
            operation: Operation::Other,
            target: Target::Unknown,
            ..
        }) => false,
        Activity::Blocked(block) if block.target == Target::NetworkSocket => {
            block.operation != Operation::Connect && (id == thread.process || has_run())
        }
        Activity::Blocked(block) => {
            id == thread.process
                && !block.awaits_a_thread()
                && block.operation != Operation::Connect
        }
        _ => true,
    };
    let segments = thread.segments_in(span).iter().filter(is_work);
    segments
        .map(|segment| {
            (
                id,
                Segment {
                    span: segment.span.clip(span),
                    ..*segment
                },
            )
        })
        .collect()
}
