//! What analysis reads at one time.

use std::ops::Range;

use super::records::Batch;

/// A whole recording, or a stretch of one with some time before and after it.
#[derive(Debug)]
pub struct Excerpt {
    pub records: Batch,
    /// Bytes that were part of no sound chunk.
    pub skipped_bytes: u64,
    /// The time that it answers for.
    pub focus: Range<u64>,
    /// The time that all the excerpts answer for.
    pub part: Range<u64>,
    /// Of what came before, it has only the records that still matter.
    pub known_from: u64,
    /// In order: stretches without the threads' turns, which nothing in the focus depends on.
    pub left_out: Vec<Range<u64>>,
}

impl Excerpt {
    pub fn is_last(&self) -> bool {
        self.focus.end == self.part.end
    }
}

impl From<Batch> for Excerpt {
    fn from(records: Batch) -> Self {
        Self {
            records,
            skipped_bytes: 0,
            focus: 0..u64::MAX,
            part: 0..u64::MAX,
            known_from: 0,
            left_out: Vec::new(),
        }
    }
}
