//! Leaves the events of a job's first minutes out of its recording.

use super::carried::Carried;
use super::records::{Batch, Start};

/// Kept from before the delay is over, for the batches and the queue that were under way then.
const LEAD_NS: u64 = 3_000_000_000;

impl Start {
    /// From when the recording has every event.
    pub fn known_from(&self) -> u64 {
        self.delay_ns
            .checked_sub(LEAD_NS)
            .map_or(0, |unrecorded| self.time.saturating_add(unrecorded))
    }
}

pub struct Delay {
    until: u64,
    /// Absent once it is over.
    carried: Option<Carried>,
}

impl Delay {
    pub fn of(first: &Batch) -> Self {
        Self {
            until: first.starts.first().map_or(0, Start::known_from),
            carried: Some(Carried::default()),
        }
    }

    /// `chunk` was collected by `time`.
    pub fn apply(&mut self, chunk: &mut Batch, time: u64) {
        if let Some(carried) = self.carried.take_if(|_| time >= self.until) {
            chunk.append(carried.records());
        } else if let Some(carried) = &mut self.carried {
            carried.learn(&chunk.take_fleeting());
        }
    }
}
