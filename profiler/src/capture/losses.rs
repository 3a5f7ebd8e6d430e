//! Turns a running count of lost events into records of when they were lost.

use super::now;
use crate::recording::Loss;

/// Everything that was lost up to some time.
pub struct Losses {
    events: u64,
    until: u64,
}

impl Losses {
    pub fn from_now() -> Self {
        Self {
            events: 0,
            until: now(),
        }
    }

    /// Those since the last call, if any.
    pub fn count(&mut self, total: u64) -> Option<Loss> {
        let (from, events) = (self.until, total.saturating_sub(self.events));
        (self.events, self.until) = (total, now());
        (events > 0).then_some(Loss {
            from,
            to: self.until,
            events,
        })
    }
}
