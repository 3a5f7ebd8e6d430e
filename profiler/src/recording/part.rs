//! The part of a recording that is asked about.

use std::ops::Range;

use super::records::Start;

/// In nanoseconds since the recording's start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Part {
    pub from: Option<u64>,
    pub to: Option<u64>,
}

impl Part {
    /// On the recording's own clock. It is unbounded where nothing is left out.
    pub(super) fn within(self, start: &Start) -> Range<u64> {
        let from = self.from.unwrap_or(0).max(start.delay_ns);
        let moment = |offset: u64| start.time.saturating_add(offset);
        (if from > 0 { moment(from) } else { 0 })..self.to.map_or(u64::MAX, moment)
    }
}
