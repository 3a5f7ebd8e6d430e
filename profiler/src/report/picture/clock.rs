//! The one clock of pictures and reports.

use crate::timeline::{Span, Timeline};

/// Counted from the start of the recording.
pub fn since_start(timeline: &Timeline, span: Span) -> Span {
    let origin = timeline.extent.start;
    Span::new(span.start - origin, span.end - origin)
}
