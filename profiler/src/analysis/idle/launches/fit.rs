//! Sets the queue model so that it agrees with NVML, first overall and then window by window.

use super::durations::{self, Residual};
use super::queue::{Queue, Setting, Work};
use super::signals::Signals;
use crate::timeline::{MILLISECOND, SECOND, Source, Span};

const LEAST_COST: f64 = 1.0;
const GREATEST_COST: f64 = 1000.0 * SECOND as f64;
const HALVINGS: usize = 17;
/// The overall setting of a longer run is fitted to some blocks of windows, spread over it.
const ENOUGH_SIGNALS: usize = 5000;
const WINDOWS_IN_A_BLOCK: usize = 10;
const FEWEST_BLOCKS: usize = 3;
const LEARNING_ROUNDS: usize = 3;
/// A disagreement with NVML that cannot be made good soon is forgotten.
const GREATEST_DEBT: f64 = 250.0 * MILLISECOND as f64;

pub struct Stretch {
    pub span: Span,
    /// Nanoseconds, where NVML has a reading.
    pub busy: Option<f64>,
    pub source: Source,
}

impl Stretch {
    pub fn unread(span: Span) -> Self {
        Self {
            span,
            busy: None,
            source: Source::Poll,
        }
    }

    /// The edges of a window are known only so well, and work near one may count on either side.
    fn tolerance(&self) -> f64 {
        let milliseconds = match self.source {
            Source::Sample => 10,
            Source::Poll => 40,
        };
        (milliseconds * MILLISECOND) as f64
    }
}

pub struct Fitted {
    /// Nanoseconds before each launch, and then after the last.
    pub idle_before: Vec<f64>,
    pub foreign_work: f64,
}

/// One dial from never busy (0) to always busy (3). It overrules the probes, below 1 or above 2,
/// only when no cost per launch can agree with NVML.
fn setting(dial: f64) -> Setting {
    Setting {
        trust_in_holds: dial.min(1.0),
        cost: LEAST_COST * (GREATEST_COST / LEAST_COST).powf((dial - 1.0).clamp(0.0, 1.0)),
        kept_idle: (3.0 - dial).clamp(f64::EPSILON, 1.0),
    }
}

fn solve(wanted: f64, busy_at: impl Fn(Setting) -> f64) -> Setting {
    let (mut low, mut high) = (0.0, 3.0);
    for _ in 0..HALVINGS {
        let middle = f64::midpoint(low, high);
        if busy_at(setting(middle)) < wanted {
            low = middle;
        } else {
            high = middle;
        }
    }
    setting(high)
}

/// From the overall setting, which it leaves where a window disagrees with it.
pub fn by_window(work: &Work, overall: Setting, stretches: &[Stretch], launches: usize) -> Fitted {
    let mut fitted = Fitted {
        idle_before: vec![0.0; launches + 1],
        foreign_work: 0.0,
    };
    let mut queue = Queue::default();
    // Busy time that NVML has reported and the model has not yet matched.
    let mut debt = 0.0;
    let mut unmatched = 0.0;
    // Before which launch, and how long.
    let mut idle_times = Vec::new();
    for stretch in stretches {
        let before = queue.clone();
        let mut play = |setting| {
            idle_times.clear();
            queue.clone_from(&before);
            queue.play(work, stretch.span, setting, |launch, idle| {
                idle_times.push((launch, idle));
            })
        };
        let (mut chosen, mut busy) = (overall, play(overall));
        if let Some(reported) = stretch.busy {
            let busy_at = |setting| before.clone().play(work, stretch.span, setting, |_, _| ());
            let (owed, tolerance) = (debt + reported, stretch.tolerance());
            if (owed - busy).abs() > tolerance {
                chosen = solve(busy.clamp(owed - tolerance, owed + tolerance), busy_at);
                busy = play(chosen);
            }
            if chosen.kept_idle < 1.0 {
                fitted.foreign_work += busy
                    - busy_at(Setting {
                        kept_idle: 1.0,
                        ..chosen
                    });
            }
            unmatched += reported - busy;
            debt = (owed - busy).clamp(-GREATEST_DEBT, GREATEST_DEBT);
        }
        for &(launch, idle) in &idle_times {
            // Work that was not seen does not make the job's own last any longer.
            let kept = if launch == launches {
                chosen.kept_idle
            } else {
                1.0
            };
            fitted.idle_before[launch] += idle / kept;
        }
    }
    // What the tolerance let pass is shared out, so that the total is NVML's.
    let between_launches = &mut fitted.idle_before[..launches];
    let idle: f64 = between_launches.iter().sum();
    let scale = (1.0 - unmatched / idle.max(1.0)).clamp(0.0, 2.0);
    for each in between_launches {
        *each *= scale;
    }
    fitted
}

pub fn overall<'a>(signals: &'a Signals, stretches: &[Stretch]) -> (Work<'a>, Setting) {
    let blocks = stretches.chunks(WINDOWS_IN_A_BLOCK);
    let stride = (signals.timed.len() / ENOUGH_SIGNALS).min(blocks.len() / FEWEST_BLOCKS);
    let blocks: Vec<_> = if stride > 1 {
        blocks.step_by(stride).collect()
    } else {
        vec![stretches]
    };
    let mut work = durations::prior(signals);
    let readings = blocks
        .iter()
        .copied()
        .flatten()
        .filter_map(|each| each.busy);
    let Some(reported) = readings.reduce(|a, b| a + b) else {
        let cost = signals.cost_by_waits().unwrap_or(0.0).max(LEAST_COST);
        work.weights.fill(1.0);
        return (
            work,
            Setting {
                cost,
                ..setting(1.0)
            },
        );
    };
    let solve_for = |work: &Work| {
        solve(reported, |setting| {
            let all = blocks
                .iter()
                .flat_map(|block| residuals(work, setting, block));
            reported - all.map(|each| each.nanos).sum::<f64>()
        })
    };
    let first = solve_for(&work);
    if work.weights.len() < 2 || first.trust_in_holds < 1.0 || first.kept_idle < 1.0 {
        return (work, first);
    }
    for _ in 0..LEARNING_ROUNDS {
        let all = blocks
            .iter()
            .map(|block| residuals(&work, first, block).collect());
        let all: Vec<_> = all.collect();
        durations::improve(&mut work, first.cost, &all);
    }
    let second = solve_for(&work);
    (work, second)
}

fn residuals(work: &Work, setting: Setting, block: &[Stretch]) -> impl Iterator<Item = Residual> {
    let mut queue = Queue::empty_at(work.signals, block[0].span.start);
    block.iter().map(move |stretch| {
        let busy = queue.play(work, stretch.span, setting, |_, _| ());
        Residual {
            span: stretch.span,
            nanos: stretch.busy.map_or(0.0, |reported| reported - busy),
            error: stretch.busy.map_or(f64::INFINITY, |_| stretch.tolerance()),
        }
    })
}
