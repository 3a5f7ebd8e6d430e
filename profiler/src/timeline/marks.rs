//! `PyTorch`'s ranges and backward passes, by thread.

use std::collections::BTreeMap;

use super::span::{Nanos, SECOND, Span, time};
use super::threads::{ThreadId, Threads};
use crate::recording::{Batch, Mark, MarkKind};

/// The next record of a rest that goes on comes within this.
const UNRECORDED: Nanos = SECOND;

#[derive(Clone, Copy)]
pub struct Marked<'a> {
    pub span: Span,
    pub record: &'a Mark,
}

/// Each thread's are in order of their starts. A process's rests are with its first thread.
pub struct Marks<'a>(BTreeMap<ThreadId, Vec<Marked<'a>>>);

impl<'a> Marks<'a> {
    pub(super) fn new(records: &'a Batch, threads: &Threads) -> Self {
        let mut by_thread: BTreeMap<ThreadId, Vec<Marked>> = BTreeMap::new();
        for record in &records.marks {
            let start = time(record.start);
            if let Some(thread) = threads.find(record.tid, start) {
                let span = Span::new(start, start + time(record.duration_ns));
                by_thread
                    .entry(thread)
                    .or_default()
                    .push(Marked { span, record });
            }
        }
        for marks in by_thread.values_mut() {
            let identity =
                |mark: &Marked<'a>| (mark.span.start, mark.record.kind, &mark.record.name);
            marks.sort_by_key(|mark| (identity(mark), mark.record.unfinished, -mark.span.end));
            marks.dedup_by_key(|mark| identity(mark));
        }
        Self(by_thread)
    }

    pub fn threads(&self) -> impl Iterator<Item = ThreadId> {
        self.0.keys().copied()
    }

    /// Those of a thread's marks that are wanted, without any that lie inside another. They are disjoint.
    pub fn outermost(
        &self,
        thread: ThreadId,
        is_wanted: impl Fn(&Mark) -> bool,
    ) -> Vec<Marked<'a>> {
        let mut marks = self.0.get(&thread).cloned().unwrap_or_default();
        marks.retain(|mark| is_wanted(mark.record));
        marks.dedup_by(|next, kept| next.span.start < kept.span.end);
        marks
    }

    pub fn rests(&self, process: ThreadId, kind: MarkKind) -> Vec<Span> {
        let rests = self.outermost(process, |mark| mark.kind() == kind);
        Span::union(rests.iter().map(|Marked { span, record }| {
            Span::new(
                span.start,
                span.end + Nanos::from(record.unfinished) * UNRECORDED,
            )
        }))
    }
}
