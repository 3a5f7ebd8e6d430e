//! With no GPU, the trainer's own computing is the device, and the rest of its time is idle.

use super::Cause;
use super::attribution::Explainer;
use super::idle::{Gap, Idle};
use super::report::Method;
use super::roles::{Role, Roles};
use super::stack_kind::{self, StackKind};
use crate::timeline::{MILLISECOND, Nanos, Span, ThreadId, Timeline};

/// Less computing than this between two fetches is part of one fetch.
const SHORTEST_STEP: Nanos = 2 * MILLISECOND;
const FEWEST_STEPS: usize = 5;

/// Also gives the steps, each from the end of one fetch to the end of the next.
pub fn measure(timeline: &Timeline, roles: &Roles, trainer: ThreadId) -> (Idle, Vec<Span>) {
    let window = window(timeline, trainer);
    let mut explainer = Explainer::new(timeline, roles);
    let (mut busy, mut fetches) = (Vec::new(), Vec::new());
    for segment in timeline.threads[trainer].segments_in(window) {
        let span = segment.span.clip(window);
        for ((cause, _), piece) in explainer.explain(&Gap {
            span,
            thread: trainer,
            within_burst: false,
        }) {
            let is_own = piece
                .chain
                .threads()
                .all(|id| roles.of(id) == Role::Trainer);
            if cause == Cause::TrainerCompute {
                busy.push(piece.span.clip(span));
            } else if !is_own && cause != Cause::PeerWait
                || matches!(
                    piece.code.kind,
                    Some(StackKind::Loading | StackKind::Handoff)
                )
            {
                fetches.push(if is_own { piece.span } else { span });
            }
        }
    }
    let busy = Span::union(busy);
    let excluded = Span::union(timeline.missing.iter().map(|hole| hole.clip(window)));
    let gaps = window
        .without(&busy)
        .into_iter()
        .flat_map(|span| span.without(&excluded));
    let gaps = gaps
        .map(|span| Gap {
            span,
            thread: trainer,
            within_burst: false,
        })
        .collect();

    let mut ends: Vec<_> = Span::union(fetches)
        .windows(2)
        .filter(|pair| pair[1].start - pair[0].end >= SHORTEST_STEP)
        .map(|pair| pair[0].end)
        .collect();
    // Without wake-ups, a fetch that does not have to wait is mostly missed.
    if ends.len() <= FEWEST_STEPS || timeline.start.sampled {
        ends.clear();
    }
    let steps = ends
        .windows(2)
        .map(|pair| Span::new(pair[0], pair[1]))
        .collect();
    (
        Idle {
            gaps,
            excluded,
            ..Idle::of(Method::TrainersCpu, window)
        },
        steps,
    )
}

/// From the first batch's arrival to the last fetch. Without a `DataLoader`, from the last import.
fn window(timeline: &Timeline, trainer: ThreadId) -> Span {
    let thread = &timeline.threads[trainer];
    let recorded = Span::new(
        thread.born,
        thread.segments.last().map_or(0, |last| last.span.end),
    );
    if thread.was_found && timeline.start.attached {
        return recorded;
    }
    let samples = timeline.samples.python(trainer);
    let frames = |index: usize| timeline.catalog.python_frames(samples[index].1.stack);
    let is_fetching = |&index: &usize| stack_kind::is_fetching(&frames(index));
    let first_fetch = (0..samples.len()).find(is_fetching);
    let first_batch =
        first_fetch.and_then(|first| (first..samples.len()).find(|index| !is_fetching(index)));
    let last_fetch = (0..samples.len()).rfind(is_fetching);
    let last_import =
        || (0..samples.len() / 2).rfind(|&index| stack_kind::is_importing(&frames(index)));
    match first_batch.zip(last_fetch) {
        Some((first, last)) if first < last => Span::new(samples[first].0, samples[last].0),
        _ => Span::new(
            last_import().map_or(recorded.start, |index| samples[index].0),
            recorded.end,
        ),
    }
    .clip(recorded)
}
