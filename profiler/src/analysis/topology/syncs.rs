//! The lines on which the host waits for the GPU to read a result.

use foldhash::HashSet;

use crate::recording::PythonSample;
use crate::timeline::{MICROSECOND, Nanos, Span, Timeline};

/// Of a line's time, the wait itself may be only a small part.
const SAME_LINE: Nanos = 30 * MICROSECOND;

#[derive(Default)]
pub struct Syncs {
    stacks: HashSet<u32>,
    /// Those that fell in such a wait, in order.
    samples: Vec<(Nanos, PythonSample)>,
}

impl Syncs {
    pub fn of(timeline: &Timeline) -> Self {
        let mut samples = Vec::new();
        for wait in timeline
            .submissions
            .waits
            .iter()
            .filter(|wait| wait.is_sync)
        {
            let left = wait.waited_until.unwrap_or(wait.entered);
            let span = Span::new(wait.entered - SAME_LINE, left + SAME_LINE);
            samples.extend(timeline.samples.python_in(wait.thread, span));
        }
        samples.sort_by_key(|&(time, _): &(Nanos, PythonSample)| time);
        Self {
            stacks: samples.iter().map(|(_, sample)| sample.stack).collect(),
            samples,
        }
    }

    pub fn is_at_one(&self, sample: Option<PythonSample>) -> bool {
        sample.is_some_and(|sample| self.stacks.contains(&sample.stack))
    }

    /// The sync that the thread was at, or else the one that it had left last.
    pub fn behind(&self, sample: Option<PythonSample>, moment: Nanos) -> Option<PythonSample> {
        if self.is_at_one(sample) {
            return sample;
        }
        let before = self.samples.partition_point(|&(time, _)| time <= moment);
        self.samples
            .get(before.saturating_sub(1))
            .map(|each| each.1)
            .or(sample)
    }
}
