//! Pairs the starts and ends of `PyTorch`'s ranges and backward passes.

use std::collections::HashMap;
use std::time::Duration;

use crate::analysis::frameworks;
use crate::capture::wire::{self, point};
use crate::recording::{Batch, Mark, MarkKind};

/// Deeper ranges are not recorded.
const DEEPEST: usize = 256;
const SHORT_RANGE_NS: u64 = 1_000_000;
/// Of the user's own, for each process. `PyTorch`'s ranges and the step's are all recorded.
const SHORT_RANGES_A_SECOND: u32 = 500;

/// What the probes of one process have seen since they were last asked.
#[derive(Default)]
pub struct MarkHits {
    pub ranges: u64,
    pub backward: u64,
    /// Where backward passes return to.
    pub return_addresses: Vec<u64>,
    pub pace: Pace,
}

/// How a process is stepping, as far as it takes to choose when probes are off.
#[derive(Clone, Copy, Default)]
pub struct Pace {
    /// It has fetched a batch or run a backward pass.
    pub has_begun: bool,
    pub steps: u64,
    /// Known from the second step on.
    pub step: Option<Duration>,
}

struct OpenRange {
    mark: Mark,
    /// The address of its `RecordFunction`, where that is what ends it.
    record: Option<u64>,
}

#[derive(Default)]
struct Thread {
    ranges: Vec<OpenRange>,
    /// Of ranges deeper than [`DEEPEST`].
    too_deep: usize,
    /// With the stack pointer at its start.
    backward: Option<(Mark, u64)>,
}

#[derive(Default)]
struct Process {
    threads: HashMap<u32, Thread>,
    hits: MarkHits,
    sees_returns: bool,
    last_step_end: u64,
    last_fetch_end: u64,
    /// A second of the clock, and the short ranges in it.
    short_ranges: (u64, u32),
}

#[derive(Default)]
pub struct Marks {
    processes: HashMap<u32, Process>,
    /// What the user calls a step.
    pub step: String,
}

impl Marks {
    pub fn add(&mut self, event: &wire::Mark, name: impl FnOnce() -> String, batch: &mut Batch) {
        let process = self.processes.entry(event.pid).or_default();
        let thread = process.threads.entry(event.tid).or_default();
        let begin = |kind: MarkKind, name| Mark {
            tid: event.tid,
            pid: event.pid,
            start: event.time,
            kind: kind.into(),
            name,
            ..Mark::default()
        };
        let finish = |mark: Mark| Mark {
            duration_ns: event.time.saturating_sub(mark.start),
            ..mark
        };
        let is_backward = matches!(event.point, point::BACKWARD | point::BACKWARD_RETURN);
        process.hits.backward += u64::from(is_backward);
        process.hits.ranges += u64::from(!is_backward);
        process.sees_returns |= event.point == point::BACKWARD_RETURN;

        // Until its return is probed, a pass lasts until the next mark. A nested one is deeper in the stack.
        let has_returned = |(_, stack): &mut (Mark, u64)| {
            is_backward && event.stack >= *stack
                || !process.sees_returns && matches!(event.point, point::ENTER | point::EXIT)
        };
        let ended = thread.backward.take_if(has_returned);
        batch.marks.extend(ended.map(|(mark, _)| finish(mark)));
        let closed = match event.point {
            point::BACKWARD => {
                let addresses = &mut process.hits.return_addresses;
                if addresses.len() < DEEPEST && !addresses.contains(&event.address) {
                    addresses.push(event.address);
                }
                process.hits.pace.has_begun = true;
                let pass = || (begin(MarkKind::Backward, String::new()), event.stack);
                thread.backward.get_or_insert_with(pass);
                None
            }
            point::ENTER => {
                thread.enter(begin(MarkKind::Range, name()));
                None
            }
            _ => thread.leave(event),
        };
        if let Some(range) = closed.map(finish) {
            process.keep_pace(&range, &self.step);
            if range.is_called(&self.step) || process.is_worth_recording(&range) {
                batch.marks.push(range);
            }
        }
    }

    /// Records what is still open, so that a step that never ends is heard of.
    pub fn add_unfinished(&self, now: u64, batch: &mut Batch) {
        for thread in self
            .processes
            .values()
            .flat_map(|each| each.threads.values())
        {
            thread.add_unfinished(now, batch);
        }
    }

    pub fn forget_thread(&mut self, event: &wire::TaskChange, batch: &mut Batch) {
        let process = self.processes.get_mut(&event.pid);
        if let Some(thread) = process.and_then(|process| process.threads.remove(&event.tid)) {
            thread.add_unfinished(event.time, batch);
        }
        if event.tid == event.pid {
            self.processes.remove(&event.pid);
        }
    }

    pub fn note_loss(&mut self) {
        self.forget_open(None, MarkKind::Unknown);
    }

    pub fn note_off_periods(&mut self, off_periods: &[Mark]) {
        for off in off_periods.iter().filter(|off| off.unfinished) {
            self.forget_open(Some(off.pid), off.kind());
        }
    }

    /// After events were lost or the probes were off, an open range may have ended unseen.
    fn forget_open(&mut self, pid: Option<u32>, kind: MarkKind) {
        let processes = self.processes.iter_mut();
        for (_, process) in processes.filter(|&(&id, _)| pid.is_none_or(|pid| pid == id)) {
            for thread in process.threads.values_mut() {
                if kind != MarkKind::RangesOff {
                    thread.backward = None;
                }
                if kind != MarkKind::BackwardOff {
                    (thread.ranges, thread.too_deep) = (Vec::new(), 0);
                }
            }
        }
    }

    pub fn take_hits(&mut self) -> HashMap<u32, MarkHits> {
        let processes = self.processes.iter_mut();
        let active = processes.filter(|(_, each)| each.hits.ranges + each.hits.backward > 0);
        let take = |(&pid, process): (&u32, &mut Process)| {
            let fresh = MarkHits {
                pace: process.hits.pace,
                ..MarkHits::default()
            };
            (pid, std::mem::replace(&mut process.hits, fresh))
        };
        active.map(take).collect()
    }
}

impl Thread {
    fn enter(&mut self, mark: Mark) {
        // An exception may have skipped the return.
        if frameworks::is_fetch(&mark) {
            self.backward = None;
        }
        if self.ranges.len() < DEEPEST {
            self.ranges.push(OpenRange { mark, record: None });
        } else {
            self.too_deep += 1;
        }
    }

    /// Gives the range that the event ends, if any.
    fn leave(&mut self, event: &wire::Mark) -> Option<Mark> {
        match event.point {
            point::EXIT if self.too_deep > 0 => self.too_deep -= 1,
            point::EXIT => return Some(self.ranges.pop()?.mark),
            // C++ code makes records too, but never between a range's start and its own.
            point::CONSTRUCT => drop(self.ranges.last_mut()?.record.get_or_insert(event.address)),
            point::END => {
                let is_its = |open: &OpenRange| open.record == Some(event.address);
                return Some(
                    self.ranges
                        .remove(self.ranges.iter().rposition(is_its)?)
                        .mark,
                );
            }
            _ => {}
        }
        None
    }

    fn add_unfinished(&self, now: u64, batch: &mut Batch) {
        let ranges = self.ranges.iter().map(|open| &open.mark);
        let open = ranges.chain(self.backward.iter().map(|(mark, _)| mark));
        batch.marks.extend(open.map(|mark| Mark {
            duration_ns: now.saturating_sub(mark.start),
            unfinished: true,
            ..mark.clone()
        }));
    }
}

impl Process {
    fn keep_pace(&mut self, range: &Mark, step: &str) {
        let (pace, end) = (&mut self.hits.pace, range.start + range.duration_ns);
        if frameworks::is_fetch(range) {
            (pace.has_begun, self.last_fetch_end) = (true, end);
        }
        // Several optimizers may follow one fetch.
        let has_new_batch = self.last_fetch_end == 0 || self.last_fetch_end > self.last_step_end;
        let ends_step = match step {
            "" => frameworks::is_optimizer_step(range) && has_new_batch,
            name => range.is_called(name),
        };
        if ends_step {
            let since_last = Duration::from_nanos(end.saturating_sub(self.last_step_end));
            // One long step, as with an evaluation in it, moves the figure only so far.
            let bounded = pace
                .step
                .map_or(since_last, |step| since_last.min(step * 2));
            pace.step = (pace.steps > 0).then_some(bounded);
            (pace.has_begun, pace.steps, self.last_step_end) = (true, pace.steps + 1, end);
        }
    }

    fn is_worth_recording(&mut self, range: &Mark) -> bool {
        if range.duration_ns >= SHORT_RANGE_NS || frameworks::range(range).is_some() {
            return true;
        }
        let second = range.start / 1_000_000_000;
        if self.short_ranges.0 != second {
            self.short_ranges = (second, 0);
        }
        self.short_ranges.1 += 1;
        self.short_ranges.1 <= SHORT_RANGES_A_SECOND
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::*;

    /// Each event is a point, a stack pointer or address, and a name. They are 10 ms apart.
    fn pair(events: &[(u32, u64, &str)]) -> Vec<(String, u64, u64)> {
        const APART: u64 = 10_000_000;
        let (mut marks, mut batch) = (Marks::default(), Batch::default());
        for (&(point, word, name), index) in events.iter().zip(0..) {
            let event = wire::Mark {
                point,
                time: index * APART,
                stack: word,
                address: word,
                ..wire::Mark::zeroed()
            };
            marks.add(&event, || name.to_owned(), &mut batch);
        }
        let row = |mark: Mark| (mark.name, mark.start / APART, mark.duration_ns / APART);
        batch.marks.into_iter().map(row).collect()
    }

    #[test]
    fn ranges_nest_and_a_stray_end_is_ignored() {
        let (enter, exit) = (point::ENTER, (point::EXIT, 0, ""));
        let marks = pair(&[exit, (enter, 0, "outer"), (enter, 0, "inner"), exit, exit]);
        assert_eq!(marks, [("inner".into(), 2, 1), ("outer".into(), 1, 3)]);
    }

    #[test]
    fn in_a_stripped_build_only_its_own_record_ends_a_range() {
        let marks = pair(&[
            (point::ENTER, 0, "range"),
            (point::CONSTRUCT, 7, ""),
            (point::CONSTRUCT, 8, ""),
            (point::END, 8, ""),
            (point::END, 7, ""),
            (point::END, 7, ""),
        ]);
        assert_eq!(marks, [("range".into(), 0, 4)]);
    }

    #[test]
    fn a_backward_pass_within_another_is_part_of_it() {
        let marks = pair(&[
            (point::BACKWARD, 900, ""),
            (point::BACKWARD, 500, ""),
            (point::BACKWARD_RETURN, 508, ""),
            (point::BACKWARD_RETURN, 908, ""),
        ]);
        assert_eq!(marks, [(String::new(), 0, 3)]);
    }
}
