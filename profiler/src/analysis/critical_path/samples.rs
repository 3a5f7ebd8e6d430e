//! Says which code each piece of a thread's time was spent in.
//!
//! A piece is divided among the samples in it. One that holds none takes the last sample that fell in
//! a piece of the same sort and about the same length, since its other neighbours do other things.

use foldhash::HashMap;

use super::piece::{Code, Piece, Pool};
use crate::analysis::frameworks::Task;
use crate::analysis::topology::{Fetching, Roles};
use crate::recording::{CpuSample, Operation, PythonSample};
use crate::timeline::{
    Activity, InDriver, MILLISECOND, Nanos, Series, Span, ThreadId, Timeline, time,
};

/// About two intervals of dense sampling.
const SHORT_PIECE: Nanos = 25 * MILLISECOND;

/// A thread, the operation that it is blocked in if it is, whether the piece is short, and whether it is in a fetch.
type Sort = (ThreadId, Option<Operation>, bool, Fetching);

pub struct Annotator<'a> {
    timeline: &'a Timeline<'a>,
    held_cpu: HashMap<Sort, CpuSample>,
    held_python: HashMap<Sort, PythonSample>,
    /// By whether the call copies.
    held_in_driver: HashMap<(ThreadId, bool), PythonSample>,
    roles: &'a Roles,
    /// Saves an allocation for each piece.
    times: Vec<Nanos>,
}

impl<'a> Annotator<'a> {
    pub fn new(timeline: &'a Timeline<'a>, roles: &'a Roles) -> Self {
        Self {
            timeline,
            held_cpu: HashMap::default(),
            held_python: HashMap::default(),
            held_in_driver: HashMap::default(),
            roles,
            times: Vec::new(),
        }
    }

    pub fn split(&mut self, piece: &Piece, mut out: impl FnMut(Piece)) {
        for (span, fetching) in self.roles.fetching(piece.chain.thread, piece.span) {
            if !span.is_empty() {
                self.split_by_samples(
                    Piece {
                        span,
                        ..piece.clone()
                    },
                    fetching,
                    &mut out,
                );
            }
        }
    }

    fn split_by_samples(
        &mut self,
        mut piece: Piece,
        fetching: Fetching,
        mut out: impl FnMut(Piece),
    ) {
        let Some(segment) = piece.segment else {
            return out(piece);
        };
        let thread = piece.chain.thread;
        let samples = &self.timeline.samples;
        if let Some(call @ (InDriver::Copying | InDriver::Waiting)) = segment.in_driver {
            let sort = (thread, call == InDriver::Copying);
            let inside = samples.python_in(thread, segment.span).last();
            self.held_in_driver
                .extend(inside.map(|&(_, sample)| (sort, sample)));
            piece.code.python = self.held_in_driver.get(&sort).copied();
            return out(piece);
        }
        let (operation, searched, cpu) = match segment.activity {
            // A blocked thread stays where it is, so any sample of the whole wait will do.
            Activity::Blocked(block) => (Some(block.operation), segment.span, &[][..]),
            _ => (None, piece.span, samples.cpu_in(thread, piece.span)),
        };
        let python = samples.python_in(thread, searched);
        let sort = (thread, operation, searched.len() < SHORT_PIECE, fetching);
        self.held_cpu
            .extend(cpu.last().map(|&(_, sample)| (sort, sample)));
        self.held_python
            .extend(python.last().map(|&(_, sample)| (sort, sample)));

        let python_times = python
            .iter()
            .map(|&(time, _)| time)
            .filter(|_| operation.is_none());
        let mut times = std::mem::take(&mut self.times);
        times.clear();
        times.extend(cpu.iter().map(|&(time, _)| time).chain(python_times));
        times.sort_unstable();
        let callers = piece
            .chain
            .wait
            .filter(|_| piece.chain.pool == Some(Pool::Training));
        let of_caller = callers.and_then(|wait| {
            Some(PythonSample {
                stack: wait.stack?,
                ..PythonSample::default()
            })
        });
        let code_in = |span: Span| {
            let middle = span.start.midpoint(span.end);
            let python = nearest(python, middle)
                .or_else(|| self.held(sort, middle))
                .or(of_caller);
            Code {
                cpu: nearest(cpu, middle).or_else(|| self.held_cpu.get(&sort).copied()),
                python,
                task: task(
                    python.and_then(|sample| self.roles.task_in(sample.stack)),
                    fetching,
                ),
            }
        };
        for cut in times.windows(2).map(|pair| pair[0].midpoint(pair[1])) {
            let span = Span::new(piece.span.start, cut);
            piece.span.start = cut;
            if !span.is_empty() {
                out(Piece {
                    span,
                    code: code_in(span),
                    ..piece.clone()
                });
            }
        }
        if !piece.span.is_empty() {
            piece.code = code_in(piece.span);
            out(piece);
        }
        self.times = times;
    }

    /// A save or a restart is an event, so a sample of one does not speak for much later pieces.
    fn held(&self, sort: Sort, moment: Nanos) -> Option<PythonSample> {
        if sort.1.is_none()
            && let Some(compiling) = self.between_compiles(sort.0, moment)
        {
            return Some(compiling);
        }
        let held = self.held_python.get(&sort);
        let sample = *held.or_else(|| self.held_python.get(&(sort.0, sort.1, true, sort.3)))?;
        let is_event = matches!(
            self.roles.task_in(sample.stack),
            Some(Task::Checkpoint | Task::Serialise | Task::Restart | Task::Compile)
        );
        (!is_event || moment - time(sample.time) < 8 * SHORT_PIECE).then_some(sample)
    }

    /// A compiler's stacks are deep and change fast, so few can be read.
    fn between_compiles(&self, thread: ThreadId, moment: Nanos) -> Option<PythonSample> {
        if !self.roles.compiles {
            return None;
        }
        let series = self.timeline.samples.python(thread);
        let after = series.partition_point(|&(time, _)| time < moment);
        let around = series.get(after.checked_sub(1)?..=after)?;
        let mut tasks = around.iter().map(|each| self.roles.task_in(each.1.stack));
        tasks
            .all(|task| task == Some(Task::Compile))
            .then_some(around[0].1)
    }
}

/// A mark is sure where a sample is only near.
fn task(sampled: Option<Task>, fetching: Fetching) -> Option<Task> {
    match (fetching, sampled.filter(|task| !task.is_subordinate())) {
        (Fetching::OnItsOwn, None) => Some(Task::Loading),
        (Fetching::FromWorkers, None) => Some(Task::Handoff),
        (Fetching::No, Some(Task::Loading)) => None,
        _ => sampled,
    }
}

fn nearest<T: Copy>(series: &Series<T>, moment: Nanos) -> Option<T> {
    let after = series.partition_point(|&(time, _)| time < moment);
    let around = series[after.saturating_sub(1)..].iter().take(2);
    around
        .min_by_key(|&&(time, _)| (time - moment).abs())
        .map(|&(_, sample)| sample)
}
