//! Python stacks, from the calls that `with_stack=True` traces.

use std::collections::BTreeSet;

use indexmap::IndexSet;

use super::events::{Timed, Trace};
use crate::recording::{Batch, PythonFrame, PythonSample, PythonStack};

const SHORTEST_INTERVAL_NS: u64 = 1_000_000;
const MOST_SAMPLES: u64 = 200_000;
const DEEPEST: usize = 128;

/// Adds the frames and stacks to `lasting`, and gives the samples in order of time.
pub fn sample(
    trace: &Trace,
    tids: &BTreeSet<u32>,
    end: u64,
    lasting: &mut Batch,
) -> Vec<PythonSample> {
    let interval = (end * tids.len() as u64 / MOST_SAMPLES).max(SHORTEST_INTERVAL_NS);
    let (mut stacks, mut samples) = (IndexSet::<Vec<u32>>::new(), Vec::new());
    for &tid in tids {
        let mut calls = trace
            .frames
            .iter()
            .filter(|frame| frame.tid == tid)
            .peekable();
        let mut open: Vec<&Timed> = Vec::new();
        for time in (0..end).step_by(interval as usize) {
            open.retain(|frame| frame.end > time);
            while let Some(call) = calls.next_if(|call| call.start <= time) {
                open.extend((call.end > time).then_some(call));
            }
            if !open.is_empty() {
                let frames = open.iter().rev().take(DEEPEST).map(|frame| frame.name + 1);
                let stack = stacks.insert_full(frames.collect()).0 as u32 + 1;
                samples.push(PythonSample {
                    tid,
                    time,
                    stack,
                    ..PythonSample::default()
                });
            }
        }
    }
    let used: BTreeSet<_> = stacks.iter().flatten().copied().collect();
    let frames = used
        .into_iter()
        .filter_map(|id| frame(id, trace.name(id - 1)));
    lasting.python_frames.extend(frames);
    let stacks = stacks
        .into_iter()
        .zip(1..)
        .map(|(frames, id)| PythonStack { id, frames });
    lasting.python_stacks.extend(stacks);
    samples.sort_by_key(|sample| sample.time);
    samples
}

/// From `torch/optim/sgd.py(104): step`. The profiler has cut the folders of `sys.path` off, so a file
/// in a package is taken for a library's.
fn frame(id: u32, name: &str) -> Option<PythonFrame> {
    let (place, function) = name.rsplit_once("): ")?;
    let (file, line) = place.rsplit_once('(')?;
    let is_in_package = file.contains('/') && !file.starts_with(['/', '<']);
    Some(PythonFrame {
        id,
        function: function.to_owned(),
        file: [if is_in_package { "<sys.path>/" } else { "" }, file].concat(),
        line: line.parse().unwrap_or(0),
    })
}
