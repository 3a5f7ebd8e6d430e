//! The longest single gaps, each with its own chain.

use super::attribution::{Blamed, LONGEST_STALLS};
use super::evidence::Describer;
use super::report::Stall;
use super::tally::Tally;
use crate::timeline::{Activity, Span, ThreadId, seconds};

/// Its start counts from that of the recording.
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
    tally.close(timeline, span);
    let cause = describer.causes(&tally).into_iter().next()?;
    // Near the end, because the others first run as far ahead as they may.
    let late = span.end - span.len() / 4;
    let has_nothing_to_do = |&&worker: &&ThreadId| {
        let segments = timeline.threads[worker].segments_in(Span::at(late));
        matches!(segments, [segment] if matches!(segment.activity, Activity::Blocked(block) if roles.is_wait_for_work(&block)))
    };
    Some(Stall {
        start_s: seconds(span.start - timeline.extent.start),
        seconds: seconds(span.len()),
        cause: cause.cause,
        chain: describer.path(&tally, &cause),
        summary: cause.evidence.first()?.summary.clone(),
        idle_workers: workers.iter().filter(has_nothing_to_do).count(),
    })
}

/// Keeps the longest. A stall that two parts of a recording share is put back together.
pub fn merge(stalls: &mut Vec<Stall>, later: Vec<Stall>) {
    const ROUNDING_S: f64 = 0.01;
    for stall in later {
        let goes_on = |earlier: &&mut Stall| {
            (earlier.start_s + earlier.seconds - stall.start_s).abs() < ROUNDING_S
        };
        match stalls.iter_mut().find(goes_on) {
            Some(earlier) => {
                let (start_s, seconds) = (earlier.start_s, earlier.seconds + stall.seconds);
                let longer = if stall.seconds > earlier.seconds {
                    stall
                } else {
                    earlier.clone()
                };
                *earlier = Stall {
                    start_s,
                    seconds,
                    ..longer
                };
            }
            None => stalls.push(stall),
        }
    }
    stalls.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    stalls.truncate(LONGEST_STALLS);
}
