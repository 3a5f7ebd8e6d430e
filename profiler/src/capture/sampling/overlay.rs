//! Moves a thread's sampled waits to where its slow calls say that they were.
//!
//! Samples know how long it ran and was blocked, but when only to within their interval. So running time
//! that a call covers is not dropped: it takes the place of sampled waiting nearby.

use std::collections::VecDeque;

use crate::recording::{State, Turn};
use crate::timeline::{MILLISECOND, Nanos, Span};

const LEAST_BLUR: Nanos = 50 * MILLISECOND;
/// A shorter wait for a CPU is the ordinary end of a call, and does not divide it.
const WAKE_UP: Nanos = MILLISECOND / 2;

#[derive(Default)]
pub struct Overlay {
    /// Each either waits, or runs and then queues.
    pub sampled: VecDeque<Turn>,
    /// In order and disjoint.
    calls: VecDeque<Turn>,
    /// Running time that has not been given a new place. It is negative if it was given one in advance.
    displaced: Nanos,
    /// Of the latest sampled turn of work, which is about the interval of sampling.
    latest_length: Nanos,
    /// Read, written and fetched, in running time that has no place yet.
    bytes: [u64; 3],
    /// A call's wait that the next sampled turn may prolong, with the call's start.
    open: Option<(Turn, u64)>,
}

fn span_of(turn: &Turn) -> Span {
    let start = turn.start as Nanos;
    Span::new(
        start,
        start + (turn.running_ns + turn.blocked_ns + turn.queued_ns) as Nanos,
    )
}

fn running_in(turn: &Turn) -> Span {
    Span::new(turn.start as Nanos, (turn.start + turn.running_ns) as Nanos)
}

impl Overlay {
    pub fn add_call(&mut self, call: Turn) {
        // One in a signal handler lies within another.
        if self
            .calls
            .back()
            .is_none_or(|last| span_of(last).end <= span_of(&call).start)
        {
            self.calls.push_back(call);
        }
    }

    /// Gives up the turns that ended before `until`. Calls that end later can no longer change them.
    pub fn release(&mut self, until: u64, turns: &mut Vec<Turn>) {
        while let Some(turn) = self
            .sampled
            .pop_front_if(|turn| (span_of(turn).end as u64) < until)
        {
            let span = span_of(&turn);
            while self
                .calls
                .pop_front_if(|call| span_of(call).end <= span.start)
                .is_some()
            {}
            if turn.blocked_ns > 0 {
                self.place_wait(&turn, turns);
            } else {
                self.place_work(&turn, turns);
            }
        }
        let is_over = |(wait, _): &mut (Turn, u64)| {
            until == u64::MAX
                || self
                    .calls
                    .front()
                    .is_none_or(|call| span_of(call).end <= span_of(wait).end)
        };
        turns.extend(self.open.take_if(is_over).map(|open| open.0));
    }

    /// How far from its place sampling may have put some time.
    fn blur(&self) -> Nanos {
        LEAST_BLUR.max(2 * self.latest_length)
    }

    /// Tiles `span`, with the call that covers each tile.
    fn tiles(&self, span: Span) -> Vec<(Span, Option<Turn>)> {
        let (mut tiles, mut reached) = (Vec::new(), span.start);
        for call in self
            .calls
            .iter()
            .take_while(|call| span_of(call).start < span.end)
        {
            let covered = span_of(call).clip(span);
            if !covered.is_empty() {
                tiles.extend([
                    (Span::new(reached, covered.start), None),
                    (covered, Some(*call)),
                ]);
                reached = covered.end;
            }
        }
        tiles.push((Span::new(reached, span.end), None));
        tiles.retain(|(tile, _)| !tile.is_empty());
        tiles
    }

    fn place_work(&mut self, turn: &Turn, turns: &mut Vec<Turn>) {
        let moved = [turn.bytes_read, turn.bytes_written, turn.bytes_fetched];
        for (kept, bytes) in self.bytes.iter_mut().zip(moved) {
            *kept += bytes;
        }
        self.latest_length = span_of(turn).len();
        let running = running_in(turn);
        let tiles = self.tiles(running);
        let mut left: Nanos = tiles
            .iter()
            .filter(|tile| tile.1.is_none())
            .map(|tile| tile.0.len())
            .sum();
        self.displaced = (self.displaced + running.len() - left).min(self.blur());
        for (tile, call) in tiles {
            if let Some(call) = call {
                self.wait_in(&call, tile, turns);
            } else {
                self.run(turn, tile, tile.len() as f64 / left as f64, turns);
                left -= tile.len();
            }
        }
        for (tile, call) in self.tiles(Span::new(running.end, span_of(turn).end)) {
            if let Some(call) = call.filter(|_| tile.len() < WAKE_UP) {
                self.wait_in(&call, tile, turns);
            } else {
                let queued_ns = tile.len() as u64;
                self.push(
                    Turn {
                        queued_ns,
                        ..blank(turn, tile)
                    },
                    turns,
                );
            }
        }
    }

    fn place_wait(&mut self, wait: &Turn, turns: &mut Vec<Turn>) {
        let span = span_of(wait);
        let soon = self
            .sampled
            .iter()
            .take_while(|next| span_of(next).start < span.end + self.blur());
        let covered = soon
            .flat_map(|next| self.tiles(running_in(next)))
            .filter(|tile| tile.1.is_some());
        let displaced_soon: Nanos = covered.map(|tile| tile.0.len()).sum();
        let tiles = self.tiles(span);
        // A wait that no call touches is of another kind, and stays.
        let is_blurred = tiles.iter().any(|tile| tile.1.is_some());
        for (tile, call) in tiles {
            if let Some(mut call) = call {
                // The kernel function that it slept in may say which file system or disk it waited for.
                if wait.operation == call.operation && wait.stack != 0 {
                    (call.state, call.stack) = (wait.state, wait.stack);
                }
                self.wait_in(&call, tile, turns);
                continue;
            }
            let owed = self.displaced + if is_blurred { displaced_soon } else { 0 };
            let ran = Span::new(tile.start, tile.start + owed.clamp(0, tile.len()));
            self.displaced = (self.displaced - ran.len()).max(-self.blur());
            if !ran.is_empty() {
                self.run(wait, ran, 0.0, turns);
            }
            if ran.end < tile.end {
                let (start, blocked_ns) = (ran.end as u64, (tile.end - ran.end) as u64);
                self.push(
                    Turn {
                        start,
                        blocked_ns,
                        ..*wait
                    },
                    turns,
                );
            }
        }
    }

    fn run(&mut self, of: &Turn, span: Span, share_of_bytes: f64, turns: &mut Vec<Turn>) {
        let [bytes_read, bytes_written, bytes_fetched] = self.bytes.each_mut().map(|kept| {
            let taken = ((*kept as f64 * share_of_bytes) as u64).min(*kept);
            *kept -= taken;
            taken
        });
        let turn = Turn {
            running_ns: span.len() as u64,
            bytes_read,
            bytes_written,
            bytes_fetched,
            ..blank(of, span)
        };
        self.push(turn, turns);
    }

    fn wait_in(&mut self, call: &Turn, span: Span, turns: &mut Vec<Turn>) {
        match &mut self.open {
            Some((wait, start))
                if *start == call.start
                    && span_of(wait).end == span.start
                    && wait.blocked_ns < super::thread::LONGEST_TURN_NS =>
            {
                wait.blocked_ns += span.len() as u64;
                if call.stack != 0 {
                    (wait.state, wait.stack) = (call.state, call.stack);
                }
            }
            open => {
                let wait = Turn {
                    start: span.start as u64,
                    blocked_ns: span.len() as u64,
                    ..*call
                };
                turns.extend(open.replace((wait, call.start)).map(|open| open.0));
            }
        }
    }

    fn push(&mut self, turn: Turn, turns: &mut Vec<Turn>) {
        turns.extend(self.open.take().map(|open| open.0));
        match turns.last_mut() {
            Some(last)
                if turn.queued_ns > 0
                    && last.tid == turn.tid
                    && running_in(last).end == span_of(&turn).start =>
            {
                last.queued_ns = turn.queued_ns;
            }
            _ => turns.push(turn),
        }
    }
}

fn blank(of: &Turn, span: Span) -> Turn {
    Turn {
        tid: of.tid,
        pid: of.pid,
        start: span.start as u64,
        state: State::Preempted.into(),
        ..Turn::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    /// In milliseconds: the sampled turns' running and blocked times, and the calls' starts and lengths.
    /// Gives the waits' starts and lengths, and all the running time.
    fn overlaid(sampled: &[(u64, u64)], calls: &[(u64, u64)]) -> (Vec<(u64, u64)>, u64) {
        let (mut overlay, mut turns, mut start) = (Overlay::default(), Vec::new(), 0);
        let turn = |start, running, blocked| Turn {
            start: start * MS,
            running_ns: running * MS,
            blocked_ns: blocked * MS,
            ..Turn::default()
        };
        for &(running, blocked) in sampled {
            overlay.sampled.push_back(turn(start, running, blocked));
            start += running + blocked;
        }
        for &(start, length) in calls {
            overlay.add_call(turn(start, 0, length));
        }
        overlay.release(u64::MAX, &mut turns);
        let waits = turns.iter().filter(|turn| turn.blocked_ns > 0);
        (
            waits
                .map(|turn| (turn.start / MS, turn.blocked_ns / MS))
                .collect(),
            turns.iter().map(|turn| turn.running_ns / MS).sum(),
        )
    }

    #[test]
    fn a_wait_moves_to_its_call_and_the_running_time_stays_the_same() {
        let sampled = [(20, 0), (0, 40), (20, 0)];
        for start in [14, 20, 27] {
            assert_eq!(overlaid(&sampled, &[(start, 40)]), (vec![(start, 40)], 40));
        }
        assert_eq!(overlaid(&sampled, &[]), (vec![(20, 40)], 40));
    }

    #[test]
    fn short_calls_that_were_sampled_as_one_wait_are_not_counted_twice() {
        let calls: Vec<_> = (0..10).map(|index| (2 * index, 1)).collect();
        assert_eq!(overlaid(&[(10, 0), (0, 10)], &calls), (calls, 10));
    }
}
