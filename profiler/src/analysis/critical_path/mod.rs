//! Stage 5, from a [`Gap`] to [`Piece`]s: whose time the gap was waiting for, and in which code.

mod piece;
mod samples;
mod trainers_waits;
mod unseen_waker;
mod walk;

pub use piece::{Awaited, Piece, Pool, TrainersWait};

use crate::analysis::idle::Gap;
use crate::analysis::topology::Topology;
use samples::Annotator;
use walk::Walker;

pub struct CriticalPath<'a> {
    walker: Walker<'a>,
    annotator: Annotator<'a>,
}

impl<'a> CriticalPath<'a> {
    pub fn new(
        Topology {
            timeline, roles, ..
        }: &'a Topology<'a>,
    ) -> Self {
        Self {
            walker: Walker::new(timeline, roles),
            annotator: Annotator::new(timeline, roles),
        }
    }

    /// The pieces' idle times add up to the gap's. Gaps must come in order.
    pub fn of(&mut self, gap: &Gap, mut found: impl FnMut(Piece)) {
        for piece in self.walker.explain(gap) {
            self.annotator.split(&piece, &mut found);
        }
    }
}
