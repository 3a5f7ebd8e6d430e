//! Turns NVML's readings into windows of time with a known busy share.

use std::collections::{BTreeMap, BTreeSet};

use super::span::{MILLISECOND, Nanos, SECOND, Span, time};
use crate::recording::{Batch, GpuActivity, GpuReadings, Reading};

/// NVML's window is between these, by product.
const SHORTEST_PERIOD: Nanos = SECOND / 6;
const LONGEST_PERIOD: Nanos = 1100 * MILLISECOND;
const USUAL_PERIOD: Nanos = 200 * MILLISECOND;
/// From the end of a window to the first poll that shows it, on average.
const POLL_LAG: Nanos = 18 * MILLISECOND;

pub struct Gpu {
    pub uuid: String,
    pub name: String,
    pub index: u32,
    pub mig_index: Option<u32>,
    /// Sorted and disjoint.
    pub windows: Vec<Window>,
    /// NVML's mask of reasons for lowered clocks, and while it held.
    pub clock_events: Vec<(Span, u64)>,
    pub pids: BTreeSet<u32>,
    /// Those of its NUMA node; empty if NVML did not say.
    pub near_cpus: BTreeSet<u32>,
    /// When any process held it; absent if NVML gave no list.
    pub held: Option<Vec<Span>>,
    /// From 0 to 1, while it was lowered.
    pub clock_speeds: Vec<(Nanos, f64)>,
    pub activity: Vec<GpuActivity>,
}

impl Gpu {
    /// How long within `span` its clocks were lowered for any of these reasons.
    pub fn time_under(&self, reasons: u64, span: Span) -> Nanos {
        let events = self
            .clock_events
            .iter()
            .filter(|(_, mask)| mask & reasons != 0);
        events.map(|(held, _)| held.clip(span).len()).sum()
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Window {
    pub span: Span,
    /// From 0 to 1.
    pub busy: f64,
    pub source: Source,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// The driver said when the window ended.
    Sample,
    /// Its edges are inferred from when the polled value changed.
    Poll,
}

pub fn gpus(records: &Batch) -> Vec<Gpu> {
    let mut by_uuid: BTreeMap<&str, Vec<&GpuReadings>> = BTreeMap::new();
    for readings in &records.gpus {
        by_uuid.entry(&readings.uuid).or_default().push(readings);
    }
    let mut gpus: Vec<_> = by_uuid.values().map(|readings| gpu(readings)).collect();
    gpus.sort_by_key(|gpu| (gpu.index, gpu.mig_index));
    gpus
}

fn gpu(records: &[&GpuReadings]) -> Gpu {
    let series = |pick: fn(&GpuReadings) -> &Vec<Reading>| {
        let readings = records.iter().flat_map(|record| pick(record));
        let mut series: Vec<_> = readings.map(|each| (time(each.time), each.value)).collect();
        series.sort_unstable();
        series
    };
    let mut windows = sampled_windows(&series(|record| &record.samples));
    // Some drivers leave the ring empty while the GPU is idle, and some have no ring.
    let monitored = records
        .iter()
        .flat_map(|record| &record.activity)
        .filter_map(|activity| {
            let busy = activity.busy.filter(|busy| busy.is_finite())?;
            let span = Span::new(time(activity.from), time(activity.to));
            Some(Window {
                span,
                busy: f64::from(busy / 100.0).clamp(0.0, 1.0),
                source: Source::Sample,
            })
        });
    fill_holes(
        &mut windows,
        polled_windows(&series(|record| &record.polls)),
    );
    fill_holes(&mut windows, monitored.collect());
    let clock_events = series(|record| &record.clock_events);
    let until_next = |pair: &[(Nanos, u64)]| {
        (
            Span::new(pair[0].0, pair[1].0.min(pair[0].0 + 6 * SECOND)),
            pair[0].1,
        )
    };
    let speeds = series(|record| &record.clock_speeds).into_iter();
    Gpu {
        held: held(records, &windows),
        clock_speeds: speeds
            .map(|(time, speed)| (time, speed.min(1000) as f64 / 1000.0))
            .collect(),
        activity: records
            .iter()
            .flat_map(|record| &record.activity)
            .copied()
            .collect(),
        near_cpus: (records[0].near_cpus.iter().zip(0..64))
            .flat_map(|(word, index)| {
                (0..64)
                    .filter(move |bit| word >> bit & 1 == 1)
                    .map(move |bit| 64 * index + bit)
            })
            .collect(),
        uuid: records[0].uuid.clone(),
        name: records[0].name.clone(),
        index: records[0].index,
        mig_index: records[0].mig_index,
        windows,
        clock_events: clock_events.windows(2).map(until_next).collect(),
        pids: records
            .iter()
            .flat_map(|record| record.pids.iter().copied())
            .collect(),
    }
}

/// From a list with a process, or from any work, until an empty list. Work counts because lists are
/// seconds apart, and leave out the processes of other containers.
fn held(records: &[&GpuReadings], windows: &[Window]) -> Option<Vec<Span>> {
    let lists = records.iter().filter(|record| record.listed_at != 0);
    let mut states: Vec<_> = lists
        .map(|list| (time(list.listed_at), !list.pids.is_empty()))
        .collect();
    if states.is_empty() {
        return None;
    }
    let busy = windows.iter().filter(|window| window.busy > 0.0);
    states.extend(busy.clone().map(|window| (window.span.start, true)));
    states.sort_unstable();
    let ends = states[1..].iter().map(|next| next.0).chain([Nanos::MAX]);
    let held = (states.iter().zip(ends))
        .filter_map(|(&(start, is_held), end)| is_held.then_some(Span::new(start, end)));
    Some(Span::union(held.chain(busy.map(|window| window.span))))
}

fn fill_holes(windows: &mut Vec<Window>, mut fillers: Vec<Window>) {
    let known = Span::union(windows.iter().map(|window| window.span));
    fillers.sort_by_key(|filler| filler.span);
    let mut reached = Nanos::MIN;
    for filler in fillers {
        let new = Span::new(filler.span.start.max(reached), filler.span.end);
        reached = new.end;
        windows.extend(
            new.without(&known)
                .into_iter()
                .map(|span| Window { span, ..filler }),
        );
    }
    windows.sort_by_key(|window| window.span);
}

fn window(start: Nanos, end: Nanos, percent: u64, source: Source) -> Window {
    Window {
        span: Span::new(start, end),
        busy: percent.min(100) as f64 / 100.0,
        source,
    }
}

/// Things that happen at the ends of windows are a whole number of periods apart.
fn period(moments: &[Nanos]) -> Option<Nanos> {
    let intervals = moments.windows(2).map(|pair| pair[1] - pair[0]);
    let mut intervals: Vec<_> = intervals.filter(|&each| each <= LONGEST_PERIOD).collect();
    intervals.sort_unstable();
    let short = *intervals.get(intervals.len() / 10)?;
    intervals.retain(|&each| each <= short + short / 2);
    Some(intervals.iter().sum::<Nanos>() / intervals.len() as Nanos)
}

fn sampled_windows(samples: &[(Nanos, u64)]) -> Vec<Window> {
    let ends: Vec<_> = samples.iter().map(|&(end, _)| end).collect();
    let period = period(&ends).unwrap_or(USUAL_PERIOD);
    let mut previous_end = Nanos::MIN;
    let windows = samples.iter().map(|&(end, percent)| {
        let follows_on = previous_end >= end - period - period / 2;
        let start = if follows_on {
            previous_end
        } else {
            end - period
        };
        previous_end = end;
        window(start, end, percent, Source::Sample)
    });
    windows.filter(|window| !window.span.is_empty()).collect()
}

/// A value is on show for one period, starting when the window that it describes has ended.
fn polled_windows(polls: &[(Nanos, u64)]) -> Vec<Window> {
    let changes = polls.windows(2).filter(|pair| pair[0].1 != pair[1].1);
    let changes: Vec<_> = changes.map(|pair| pair[1].0).collect();
    let period = period(&changes).map_or(USUAL_PERIOD, |period| period.max(SHORTEST_PERIOD));
    let lag = period + POLL_LAG;
    let mut windows: Vec<Window> = Vec::new();
    for (index, &(shown, percent)) in polls.iter().enumerate() {
        let next = polls.get(index + 1).map(|&(next, _)| next);
        let until = next.filter(|next| next - shown <= LONGEST_PERIOD);
        let slice = window(
            shown - lag,
            until.unwrap_or(shown) - lag,
            percent,
            Source::Poll,
        );
        match windows.last_mut() {
            Some(open)
                if open.span.end == slice.span.start
                    && polls[index - 1].1 == percent
                    && open.span.len() < period - POLL_LAG / 2 =>
            {
                open.span.end = slice.span.end;
            }
            _ => windows.push(slice),
        }
    }
    // The last value describes a whole window, however briefly it was watched.
    if let Some(last) = windows.last_mut() {
        last.span.end = last.span.end.max(last.span.start + period);
    }
    windows.retain(|window| !window.span.is_empty());
    windows
}
