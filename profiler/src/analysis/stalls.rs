//! The longest single gaps, each with its own chain.

use super::attribution::Blamed;
use super::evidence::Describer;
use super::report::Stall;
use super::tally::Tally;
use crate::timeline::{Activity, Span, ThreadId, seconds};

pub fn describe(
    describer: &Describer,
    workers: &[ThreadId],
    span: Span,
    blamed: &Blamed,
) -> Option<Stall> {
    let Describer {
        timeline, roles, ..
    } = describer;
    let mut tally = Tally::default();
    for (blame, piece) in blamed {
        tally.add(timeline, *blame, piece);
    }
    let cause = describer.causes(&tally).into_iter().next()?;
    // Near the end, because the others first run as far ahead as they may.
    let late = span.end - span.len() / 4;
    let has_nothing_to_do = |&&worker: &&ThreadId| {
        let segments = timeline.threads[worker].segments_in(Span::new(late, late + 1));
        matches!(segments, [segment] if matches!(segment.activity, Activity::Blocked(block) if roles.is_wait_for_work(&block)))
    };
    Some(Stall {
        start_s: seconds(span.start - describer.window.start),
        seconds: seconds(span.len()),
        cause: cause.cause,
        chain: describer.path(&tally, &cause),
        summary: cause.evidence.first()?.summary.clone(),
        idle_workers: workers.iter().filter(has_nothing_to_do).count(),
    })
}
