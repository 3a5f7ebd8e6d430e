//! When each process's launches were not watched.

use std::collections::BTreeMap;

use super::span::{MILLISECOND, Nanos, Span, time};
use super::threads::{ThreadId, Threads};
use crate::recording::Batch;

/// The next record of a rest that goes on comes within this.
const UNRECORDED: Nanos = 500 * MILLISECOND;

#[derive(Clone, Copy)]
pub struct Resting {
    pub process: ThreadId,
    pub span: Span,
    /// Nor were its waits.
    pub of_waits: bool,
}

pub(super) fn of(records: &Batch, threads: &Threads) -> Vec<Resting> {
    let latest: BTreeMap<_, _> = records
        .rests
        .iter()
        .map(|rest| ((rest.from, rest.pid), rest))
        .collect();
    let rests = latest.into_values().filter_map(|rest| {
        let end = time(rest.to) + if rest.unfinished { UNRECORDED } else { 0 };
        let process = threads.find(rest.pid, time(rest.from))?;
        Some(Resting {
            process,
            span: Span::new(time(rest.from), end).clip(threads[process].life()),
            of_waits: rest.of_waits,
        })
    });
    rests.collect()
}
