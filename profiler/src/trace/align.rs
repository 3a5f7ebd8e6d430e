//! Lines a trace's clock up with that of a recording of the same run, and reads the two together.
//!
//! Steps repeat, but never to the microsecond. So a launch is known by the silence before it. Where the
//! launch probes were off, a range is known by its name and length.

use std::collections::{BTreeMap, HashMap};
use std::iter::zip;

use super::events::Trace;
use super::records::between;
use crate::recording::{Batch, Call, DeviceWork, Part, Source, Traced};

/// Between the profiler's stamp and whyidle's.
const TOLERANCE_NS: u64 = 150_000;
const MOST_LANDMARKS: usize = 300;
/// A landmark that is like more than this many tells too little.
const MOST_CANDIDATES: usize = 20_000;
const FEWEST_MATCHES: usize = 4;
/// A recording says when it started to the second.
const WALL_CLOCK_ERROR_NS: u64 = 1_000_000_000;

#[derive(Clone, Copy)]
struct Landmark {
    /// A range's, or nothing for a launch.
    name: Option<u32>,
    length: u64,
    time: u64,
}

/// A trace's kernels, on a recording's clock and with its process id.
pub struct Aligned {
    work: Vec<DeviceWork>,
    traced: Vec<Traced>,
    /// Since the recording's start.
    pub part: Part,
}

/// Gives nothing if the recording does not have the trace's launches.
pub fn align(trace: &Trace, chunks: impl Iterator<Item = Batch>) -> Option<Aligned> {
    let launches: Vec<_> = trace.launches().collect();
    let silences = zip(&launches, &launches[1..]).map(|(before, &time)| Landmark {
        name: None,
        length: time - before,
        time,
    });
    let ranges = trace.ranges.iter().map(|range| Landmark {
        name: Some(range.name),
        length: range.end - range.start,
        time: range.start,
    });
    let all = [silences.collect(), ranges.collect()];
    let [silences, ranges] = all.clone().map(longest);
    let shortest = silences
        .last()
        .map_or(u64::MAX, |last| last.length.max(2 * TOLERANCE_NS));
    let (start, processes) = landmarks(trace, chunks, shortest);
    let by_wall_clock = start.map(|(time, unix_ns)| {
        trace
            .base_ns
            .saturating_sub(unix_ns)
            .saturating_add(time as i64)
    });
    let known = [silences, ranges].concat();
    let fits = processes.iter().filter_map(|(&pid, recorded)| {
        let shift = best_shift(&known, recorded, by_wall_clock)?;
        Some((
            matches(&all, recorded, shift)?,
            pid == trace.pid,
            pid,
            shift,
        ))
    });
    // Ranks keep in step with each other, so the id comes first.
    let (_, _, pid, shift) = fits.max_by_key(|&(count, is_its_id, ..)| (is_its_id, count))?;
    let moved = |time: u64| time.saturating_add_signed(shift);
    let work = trace.device_work.iter().map(|&work| DeviceWork {
        pid,
        start: moved(work.start),
        launched: moved(work.launched),
        ..work
    });
    let traced = trace.traced.iter().map(|&each| Traced {
        pid,
        from: moved(each.from),
        to: moved(each.to),
        ..each
    });
    let traced: Vec<_> = traced.collect();
    let since_start = |time: u64| time.saturating_sub(start.map_or(0, |start| start.0));
    Some(Aligned {
        part: Part {
            from: traced.iter().map(|each| since_start(each.from)).min(),
            to: traced.iter().map(|each| since_start(each.to)).max(),
        },
        work: work.collect(),
        traced,
    })
}

fn longest(mut landmarks: Vec<Landmark>) -> Vec<Landmark> {
    landmarks.sort_unstable_by_key(|each| std::cmp::Reverse(each.length));
    landmarks.truncate(MOST_LANDMARKS);
    landmarks
}

type ByProcess = BTreeMap<u32, Vec<Landmark>>;

/// The recording's start on its own clock and on the wall's, and each process's landmarks by name and length.
fn landmarks(
    trace: &Trace,
    chunks: impl Iterator<Item = Batch>,
    shortest_silence: u64,
) -> (Option<(u64, i64)>, ByProcess) {
    let (mut start, mut found) = (None, BTreeMap::<_, Vec<_>>::new());
    let mut last_launches: HashMap<u32, u64> = HashMap::new();
    for mut chunk in chunks {
        let wall = |seconds: u64| seconds.saturating_mul(1_000_000_000) as i64;
        start = start.or(chunk
            .starts
            .first()
            .map(|start| (start.time, wall(start.unix_seconds))));
        chunk.cuda_calls.sort_by_key(|call| call.time);
        for call in chunk
            .cuda_calls
            .iter()
            .filter(|call| call.call() == Call::Launch)
        {
            let length = call.time.saturating_sub(
                last_launches
                    .insert(call.pid, call.time)
                    .unwrap_or(u64::MAX),
            );
            if length.saturating_add(TOLERANCE_NS) >= shortest_silence {
                found.entry(call.pid).or_default().push(Landmark {
                    name: None,
                    length,
                    time: call.time,
                });
            }
        }
        for mark in chunk
            .marks
            .iter()
            .filter(|mark| !mark.unfinished && !mark.name.is_empty())
        {
            if let Some(name) = trace.names.get_index_of(&mark.name) {
                let range = Landmark {
                    name: Some(name as u32),
                    length: mark.duration_ns,
                    time: mark.start,
                };
                found.entry(mark.pid).or_default().push(range);
            }
        }
    }
    for list in found.values_mut() {
        list.sort_unstable_by_key(|each| (each.name, each.length));
    }
    (start, found)
}

/// The one on which most pairs of like landmarks agree, and among equals the one that the wall clock suggests.
fn best_shift(
    known: &[Landmark],
    recorded: &[Landmark],
    by_wall_clock: Option<i64>,
) -> Option<i64> {
    let mut shifts = Vec::new();
    for landmark in known {
        let before = |length| {
            recorded.partition_point(|each| (each.name, each.length) < (landmark.name, length))
        };
        let like = &recorded[before(landmark.length.saturating_sub(TOLERANCE_NS))
            ..before(landmark.length + TOLERANCE_NS)];
        if like.len() <= MOST_CANDIDATES {
            shifts.extend(
                like.iter()
                    .map(|each| (each.time as i64).wrapping_sub(landmark.time as i64)),
            );
        }
    }
    shifts.sort_unstable();
    let clusters = shifts.iter().enumerate().map(|(first, &least)| {
        let votes = shifts[first..].partition_point(|shift| shift.abs_diff(least) <= TOLERANCE_NS);
        (
            votes,
            by_wall_clock.is_some_and(|guess| guess.abs_diff(least) <= WALL_CLOCK_ERROR_NS),
            shifts[first + votes / 2],
        )
    });
    clusters.max().map(|(.., shift)| shift)
}

/// Gives nothing unless the trace has most of the recording's landmarks of its time.
fn matches(all: &[Vec<Landmark>; 2], recorded: &[Landmark], shift: i64) -> Option<usize> {
    let (mut seen, mut matched) = (0, 0);
    for landmark in recorded {
        let (list, time) = (
            &all[usize::from(landmark.name.is_some())],
            landmark.time.wrapping_sub(shift as u64),
        );
        if list
            .first()
            .zip(list.last())
            .is_some_and(|(first, last)| (first.time..=last.time).contains(&time))
        {
            let near = between(list, time - TOLERANCE_NS, time + TOLERANCE_NS, |each| {
                each.time
            });
            let is_it = |each: &Landmark| {
                each.name == landmark.name
                    && each.length.abs_diff(landmark.length) <= 2 * TOLERANCE_NS
            };
            (seen, matched) = (seen + 1, matched + usize::from(near.iter().any(is_it)));
        }
    }
    (matched >= FEWEST_MATCHES && 3 * matched >= 2 * seen).then_some(matched)
}

/// A recording's chunks, each with the kernels of its time.
pub struct Beside<'a, S> {
    chunks: &'a mut S,
    traces: &'a [Aligned],
    /// Absent before the first chunk.
    time: Option<u64>,
}

impl<'a, S> Beside<'a, S> {
    pub fn new(chunks: &'a mut S, traces: &'a [Aligned]) -> Self {
        Self {
            chunks,
            traces,
            time: None,
        }
    }
}

impl<S: Source> Source for Beside<'_, S> {
    fn skipped_bytes(&self) -> u64 {
        self.chunks.skipped_bytes()
    }
}

impl<S: Source> Iterator for Beside<'_, S> {
    type Item = Batch;

    fn next(&mut self) -> Option<Batch> {
        let (mut chunk, from) = (self.chunks.next()?, self.time.unwrap_or(0));
        let to = chunk
            .coverage
            .iter()
            .map(|each| each.to)
            .fold(from, u64::max);
        for trace in self.traces {
            chunk
                .traced
                .extend(trace.traced.iter().filter(|_| self.time.is_none()));
            chunk
                .device_work
                .extend(between(&trace.work, from, to, |work| work.start));
        }
        self.time = Some(to);
        Some(chunk)
    }
}
