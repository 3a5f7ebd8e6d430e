//! Learns how long each kernel function takes beside the others.
//!
//! A stream's busy period ends either at a wait, which says how long it lasted, or by itself in one of
//! NVML's windows. Each gives an equation in the logarithms of the durations. There are few of them,
//! so they only correct a prior, by ridge regression.

use foldhash::HashMap;

use super::queue::Work;
use super::signals::{Signal, Signals};
use crate::timeline::{MICROSECOND, Nanos, Span};

/// A function that is launched often is brief. On traces of real GPUs, its duration falls with a power
/// of its count that is between 0.25 and 0.8.
const BREVITY: f64 = 0.4;
/// Of a busy period's length, since one function's launches differ too.
const WAIT_ERROR: f64 = 0.3;
const SWEEPS: usize = 10;
/// Further ones teach nothing, so that no recording makes each launch slow.
const MOST_STREAMS: usize = 64;

/// What NVML reported for a window beyond the model's busy time, and the error to be expected of it.
pub struct Residual {
    pub span: Span,
    pub nanos: f64,
    pub error: f64,
}

/// In units of its error.
struct Equation {
    terms: Vec<(u32, f64)>,
    residual: f64,
}

struct BusyPeriod {
    stream: u32,
    start: Nanos,
    end: f64,
    latest_launch: Nanos,
    /// Each launch's function and duration.
    launches: Vec<(u32, f64)>,
}

/// The mean launch weighs 1.
pub fn prior(signals: &Signals) -> Work<'_> {
    let counts = signals.counts.iter().map(|&count| count as f64);
    let all: f64 = counts.clone().map(|count| count.powf(1.0 - BREVITY)).sum();
    let scale = counts.clone().sum::<f64>() / all;
    Work {
        signals,
        weights: counts.map(|count| scale * count.powf(-BREVITY)).collect(),
    }
}

/// One round. Each block's windows follow on from each other.
pub fn improve(work: &mut Work, cost: f64, blocks: &[Vec<Residual>]) {
    let equations: Vec<_> = blocks
        .iter()
        .flat_map(|block| equations(work, cost, block))
        .collect();
    let prior = prior(work.signals).weights;
    let current: Vec<_> = work
        .weights
        .iter()
        .zip(&prior)
        .map(|(now, then)| (now / then).ln())
        .collect();
    // Coordinate descent on the dual problem, which takes no matrix.
    let (mut logs, mut duals) = (vec![0.0; prior.len()], vec![0.0; equations.len()]);
    for _ in 0..SWEEPS {
        for (Equation { terms, residual }, dual) in equations.iter().zip(&mut duals) {
            let change = |function: u32| logs[function as usize] - current[function as usize];
            let explained: f64 = terms
                .iter()
                .map(|&(function, slope)| slope * change(function))
                .sum();
            let norm: f64 = terms.iter().map(|(_, slope)| slope * slope).sum();
            let step = (residual - explained - *dual) / (norm + 1.0);
            *dual += step;
            for &(function, slope) in terms {
                logs[function as usize] += step * slope;
            }
        }
    }
    for (weight, (log, current)) in work.weights.iter_mut().zip(logs.iter().zip(current)) {
        *weight *= (log - current).clamp(-1.0, 1.0).exp();
    }
}

fn equations(work: &Work, cost: f64, windows: &[Residual]) -> Vec<Equation> {
    let Some((first, last)) = windows.first().zip(windows.last()) else {
        return Vec::new();
    };
    let timed = &work.signals.timed;
    let within =
        Span::new(first.span.start, last.span.end).overlapping(timed, |each| Span::at(each.0));
    let mut by_window = vec![Vec::new(); windows.len()];
    let mut end_by_itself = |period: &mut BusyPeriod| {
        let window = windows.partition_point(|each| each.span.end as f64 <= period.end);
        match by_window.get_mut(window) {
            Some(launches) => launches.append(&mut period.launches),
            None => period.launches.clear(),
        }
    };
    let (mut periods, mut found) = (Vec::<BusyPeriod>::new(), Vec::new());
    for &(time, signal) in &timed[within] {
        match signal {
            Signal::Launch {
                stream, function, ..
            } => {
                if periods.len() < MOST_STREAMS && periods.iter().all(|each| each.stream != stream)
                {
                    periods.push(BusyPeriod {
                        stream,
                        start: time,
                        end: 0.0,
                        latest_launch: time,
                        launches: Vec::new(),
                    });
                }
                let Some(period) = periods.iter_mut().find(|each| each.stream == stream) else {
                    continue;
                };
                if period.end <= time as f64 {
                    end_by_itself(period);
                    (period.start, period.end) = (time, time as f64);
                }
                let duration = cost * work.weights[function as usize];
                period.launches.push((function, duration));
                (period.end, period.latest_launch) = (period.end + duration, time);
            }
            Signal::Drained(drained) if drained.later == 0 => {
                for period in &mut periods {
                    let is_ended =
                        period.end > time as f64 || drained.has_waited && drained.stream.is_some();
                    if is_ended
                        && !period.launches.is_empty()
                        && period.latest_launch <= drained.launched_by
                        && work.signals.covers(&drained, period.stream)
                    {
                        let longer = period.end.max(time as f64) - period.start as f64;
                        let error = WAIT_ERROR * longer + (100 * MICROSECOND) as f64;
                        found.push(Equation::of(
                            period.launches.drain(..),
                            time as f64 - period.end,
                            error,
                        ));
                        period.end = 0.0;
                    }
                }
            }
            Signal::Drained(_) | Signal::Await { .. } => {}
        }
    }
    periods.iter_mut().for_each(end_by_itself);
    let of_windows = by_window.into_iter().zip(windows);
    found.extend(
        of_windows.map(|(launches, window)| Equation::of(launches, window.nanos, window.error)),
    );
    found
}

impl Equation {
    fn of(launches: impl IntoIterator<Item = (u32, f64)>, residual: f64, error: f64) -> Self {
        let mut slopes: HashMap<u32, f64> = HashMap::default();
        for (function, duration) in launches {
            *slopes.entry(function).or_default() += duration / error;
        }
        let mut terms: Vec<_> = slopes.into_iter().collect();
        // Sums of floats must not depend on the hasher.
        terms.sort_unstable_by_key(|&(function, _)| function);
        Self {
            terms,
            residual: residual / error,
        }
    }
}
