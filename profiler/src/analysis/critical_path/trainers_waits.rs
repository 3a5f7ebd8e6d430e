//! Says where in its code a trainer waited for another thread.

use foldhash::HashMap;

use super::piece::{Awaited, TrainersWait};
use crate::analysis::frameworks::Task;
use crate::analysis::topology::{Fetching, Roles};
use crate::recording::Target;
use crate::timeline::{Activity, Segment, Span, ThreadId, Timeline};

/// Waits that are alike in this are taken to be on the same line.
type Sort = (ThreadId, Option<Target>, Fetching);

/// A wait that holds no sample takes the last that fell in one of its sort.
#[derive(Default)]
pub struct TrainersWaits(HashMap<Sort, u32>);

impl TrainersWaits {
    pub fn of(
        &mut self,
        timeline: &Timeline,
        roles: &Roles,
        thread: ThreadId,
        segment: &Segment,
    ) -> TrainersWait {
        let span = segment.span;
        let middle = Span::at(span.start.midpoint(span.end));
        let fetching = roles
            .fetching(thread, middle)
            .next()
            .map_or(Fetching::Unknown, |tile| tile.1);
        let target = match segment.activity {
            Activity::Blocked(block) => Some(block.target),
            _ => None,
        };
        let is_for_gil = matches!(segment.activity, Activity::Blocked(block) if block.is_for_gil());
        let inside = timeline.samples.python_in(thread, span);
        let sort = (thread, target.filter(|_| !is_for_gil), fetching);
        self.0.extend(
            inside
                .get(inside.len() / 2)
                .map(|(_, sample)| (sort, sample.stack)),
        );
        let stack = self.0.get(&sort).copied();
        TrainersWait {
            on: if middle.meets(roles.polling(thread)) {
                Awaited::Polling
            } else if target == Some(Target::Futex)
                && !is_for_gil
                && stack.is_some_and(|stack| roles.takes_a_lock(stack))
            {
                Awaited::Lock
            } else {
                Awaited::Other
            },
            stack,
            task: if fetching == Fetching::OnItsOwn {
                Some(Task::Loading)
            } else {
                stack.and_then(|stack| roles.task_in(stack))
            },
            fetching,
        }
    }
}
