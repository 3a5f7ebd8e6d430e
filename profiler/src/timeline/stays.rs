//! How long a thread stayed in a call to the driver.

use std::collections::VecDeque;

use super::segment::{Activity, InDriver, Segment};
use super::span::{MICROSECOND, MILLISECOND, Nanos, Span, time};
use super::threads::Thread;
use crate::recording::{Call, CudaCall};

/// A call that has nothing to wait for returns well within this.
pub const CALL_OVERHEAD: Nanos = 100 * MICROSECOND;
/// Between two queries of a loop that waits for the GPU.
const LONGEST_POLL: Nanos = 2 * MILLISECOND;

/// The queries with which `calls` starts, while they ask about the same work and it is pending, and the
/// one that finds it finished.
pub fn polling<'a>(calls: &'a [&'a CudaCall]) -> &'a [&'a CudaCall] {
    let goes_on = |last: &&CudaCall, next: &&CudaCall| {
        last.call() == Call::Pending
            && matches!(next.call(), Call::Pending | Call::Finished)
            && (next.stream, next.function) == (last.stream, last.function)
            && time(next.time) - time(last.time) <= LONGEST_POLL
    };
    calls.chunk_by(goes_on).next().unwrap_or_default()
}

/// A driver may call one of its own exports from another, so the return need not come next.
pub fn return_of(call: &CudaCall, later: &[&CudaCall]) -> Option<Nanos> {
    const DEEPEST_NESTING: usize = 3;
    let mut nearby = later.iter().take(2 * DEEPEST_NESTING + 1);
    let next = nearby.find(|next| next.symbol == call.symbol)?;
    (next.call() == Call::Return).then(|| time(next.time))
}

/// A thread that is off its CPU cannot notice that the GPU has finished, so it returns late.
pub fn last_seen_waiting(thread: &Thread, stay: Span) -> Nanos {
    for segment in thread.segments_in(stay).iter().rev() {
        let span = segment.span.clip(stay);
        match segment.activity {
            Activity::Queued(_) => {}
            Activity::Running { .. } if span.end == stay.end && span.len() < CALL_OVERHEAD => {}
            Activity::Running { .. } | Activity::Blocked(_) => return span.end,
        }
    }
    stay.start
}

/// Splits the thread's segments where it entered or left the driver.
pub fn mark(thread: &mut Thread, stays: &[(Span, InDriver)]) {
    if stays.is_empty() {
        return;
    }
    // They go round once within their own memory, which is most of a timeline's.
    let count = thread.segments.len();
    thread.segments.shrink_to(count + 2 * stays.len());
    thread.segments.reserve_exact(2 * stays.len());
    let mut segments = VecDeque::from(std::mem::take(&mut thread.segments));
    for _ in 0..count {
        let Some(segment) = segments.pop_front() else {
            break;
        };
        let mut add = |span: Span, in_driver| {
            if !span.is_empty() {
                segments.push_back(Segment {
                    span,
                    in_driver,
                    ..segment
                });
            }
        };
        let mut start = segment.span.start;
        for &(stay, doing) in &stays[segment.span.overlapping(stays, |stay| stay.0)] {
            let inside = stay.clip(segment.span);
            add(Span::new(start, inside.start), None);
            add(inside, Some(doing));
            start = inside.end;
        }
        add(Span::new(start, segment.span.end), None);
    }
    thread.segments = segments.into();
}
