//! The GPU as a set of queues: a launch adds work to its stream, and a finished wait empties it.

use super::signals::{Signal, Signals};
use crate::timeline::{MILLISECOND, Nanos, Span};

/// Launches closer together than this are one burst.
pub const SILENCE: Nanos = MILLISECOND;
/// Beyond this the oldest is forgotten, so that no recording makes each step slow.
const MOST_BUSY_STREAMS: usize = 64;

/// How busy the model makes the GPU.
#[derive(Clone, Copy, Debug)]
pub struct Setting {
    /// The share of each hold that counts as busy.
    pub trust_in_holds: f64,
    /// Nanoseconds of work in the mean launch.
    pub cost: f64,
    /// The share of the remaining idle time that is kept; the rest went to work that was not seen.
    pub kept_idle: f64,
}

/// The calls, and what each function's launch weighs beside the mean one.
pub struct Work<'a> {
    pub signals: &'a Signals,
    pub weights: Vec<f64>,
}

#[derive(Clone, Copy)]
struct Backlog {
    stream: u32,
    /// In mean launches, so that it keeps its meaning when the cost changes.
    work: f64,
    latest_launch: Nanos,
}

#[derive(Clone, Default)]
pub struct Queue {
    backlogs: Vec<Backlog>,
    next_signal: usize,
    next_launch: usize,
}

impl Queue {
    /// Only for the busy time, since it does not know the launches before.
    pub fn empty_at(signals: &Signals, moment: Nanos) -> Self {
        Self {
            next_signal: signals.timed.partition_point(|&(time, _)| time < moment),
            ..Self::default()
        }
    }

    /// Plays `span`, which must follow on from the last. Tells `idle` of each idle time and the
    /// launch that it comes before, and gives the busy time.
    pub fn play(
        &mut self,
        work: &Work,
        span: Span,
        setting: Setting,
        mut idle: impl FnMut(usize, f64),
    ) -> f64 {
        let signals = work.signals;
        let mut holds = &signals.holds[span.overlapping(&signals.holds, |&hold| hold)];
        // Holds that are not all busy say little of where the work was, so the bursts get some too.
        let in_bursts = setting.trust_in_holds * (1.0 - setting.trust_in_holds);
        let mut busy = span.len() as f64;
        let mut now = span.start;
        loop {
            let next = signals
                .timed
                .get(self.next_signal)
                .filter(|(time, _)| *time < span.end);
            let until = next.map_or(span.end, |&(time, _)| time.max(now));
            let drained_at = self.work_for(until - now, setting.cost);
            let empty = Span::new(now + drained_at, until);
            if !empty.is_empty() {
                while let [past, later @ ..] = holds
                    && past.end <= empty.start
                {
                    holds = later;
                }
                let inside = holds.iter().take_while(|hold| hold.start < empty.end);
                let held: Nanos = inside.map(|hold| hold.clip(empty).len()).sum();
                let elsewhere = if until - now < SILENCE {
                    in_bursts
                } else {
                    0.0
                };
                let time = held as f64 * (1.0 - setting.trust_in_holds)
                    + (empty.len() - held) as f64 * (1.0 - elsewhere);
                busy -= time * setting.kept_idle;
                idle(self.next_launch, time * setting.kept_idle);
            }
            let Some((time, signal)) = next else {
                return busy;
            };
            self.apply(work, *time, signal);
            self.next_signal += 1;
            now = until;
        }
    }

    /// Streams run side by side. Gives how long it took until all were empty.
    fn work_for(&mut self, time: Nanos, cost: f64) -> Nanos {
        let (mut longest, done) = (0.0, time as f64 / cost);
        self.backlogs.retain_mut(|backlog| {
            if backlog.work > longest {
                longest = backlog.work;
            }
            backlog.work -= done;
            backlog.work > 0.0
        });
        (longest * cost).min(time as f64) as Nanos
    }

    #[inline]
    fn apply(&mut self, work: &Work, time: Nanos, signal: &Signal) {
        match *signal {
            Signal::Launch {
                stream,
                function,
                index,
            } => {
                self.next_launch = index as usize + 1;
                let backlog = self.backlog(stream);
                backlog.work += work.weights[function as usize];
                backlog.latest_launch = time;
            }
            Signal::Await { stream, on, later } => {
                let awaited = self.backlogs.iter().find(|each| each.stream == on);
                let left = awaited.map_or(0.0, |awaited| awaited.work - f64::from(later));
                let backlog = self.backlog(stream);
                backlog.work = backlog.work.max(left);
            }
            Signal::Drained(ref drained) => {
                for backlog in &mut self.backlogs {
                    // Another thread may have launched more while this one waited.
                    if work.signals.covers(drained, backlog.stream)
                        && backlog.latest_launch <= drained.launched_by
                    {
                        backlog.work = backlog.work.min(drained.later.into());
                    }
                }
            }
        }
    }

    fn backlog(&mut self, stream: u32) -> &mut Backlog {
        let found = self.backlogs.iter().position(|each| each.stream == stream);
        let index = found.unwrap_or_else(|| {
            if self.backlogs.len() == MOST_BUSY_STREAMS {
                self.backlogs.remove(0);
            }
            self.backlogs.push(Backlog {
                stream,
                work: 0.0,
                latest_launch: 0,
            });
            self.backlogs.len() - 1
        });
        &mut self.backlogs[index]
    }
}
