//! The stacks of the time that a GPU waited for, and of nothing else.

use std::collections::BTreeMap;

use super::shapes::{self, Stacks};
use crate::analysis::aggregate::DeviceTotals;
use crate::analysis::classify::Subject;
use crate::analysis::findings::{Describer, Facts, location};
use crate::analysis::frameworks::{self, Frame};
use crate::analysis::topology::Topology;

/// Python's stacks and native functions are sampled at different moments, so no stack has both.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Language {
    Python,
    Native,
}

fn frame(name: String) -> shapes::Frame {
    shapes::Frame {
        name,
        is_users: false,
    }
}

/// They add up to the idle time. Beyond the `most` costliest, a stack is cut down to its cause.
pub fn stacks(
    topology: &Topology,
    device: &DeviceTotals,
    language: Language,
    most: usize,
) -> Stacks {
    let (timeline, catalog) = (topology.timeline, &topology.timeline.catalog);
    let describer = Describer::new(topology, device);
    let mut stacks: BTreeMap<Vec<shapes::Frame>, f64> = BTreeMap::new();
    for (key, item) in &device.causes.items {
        let waited_for = match (key.subject, describer.evidence(key, item, 0).facts) {
            (
                _,
                Facts::Storage {
                    mount, operation, ..
                },
            ) => Some(format!("[{operation} {}]", mount.unwrap_or_default())),
            (_, Facts::Peer { address }) => Some(format!("[{address}]")),
            (Subject::Wait(on, _) | Subject::Unexplained(on), _) => Some(format!("[{on}]")),
            _ => None,
        };
        let cause = key.cause.name().to_owned();
        if item.seconds_by_frames.is_empty() {
            *stacks
                .entry(
                    std::iter::once(cause.clone())
                        .chain(waited_for.clone())
                        .map(frame)
                        .collect(),
                )
                .or_default() += item.seconds;
        }
        for (&(thread, stack, symbol), seconds) in &item.seconds_by_frames {
            let mut frames = vec![
                frame(cause.clone()),
                frame(timeline.threads[thread].name.clone()),
            ];
            let python = catalog.python_frames(if language == Language::Python {
                stack
            } else {
                0
            });
            // A forked worker still has the frames of whoever started it.
            let own = python
                .iter()
                .position(|frame| frameworks::is(frame, Frame::Fork))
                .unwrap_or(python.len());
            frames.extend(python[..own].iter().rev().map(|each| shapes::Frame {
                name: location(each),
                is_users: frameworks::is_users(&each.file),
            }));
            let native = catalog
                .symbols
                .get(&symbol)
                .filter(|_| python.is_empty())
                .map(|symbol| {
                    format!("{} [{}]", symbol.name, symbol.library)
                        .trim_start()
                        .to_owned()
                });
            frames.extend(waited_for.clone().or(native).map(frame));
            *stacks.entry(frames).or_default() += seconds;
        }
    }
    let mut ranked: Vec<_> = stacks.into_iter().collect();
    ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
    let mut kept = BTreeMap::new();
    for (rank, (mut frames, seconds)) in ranked.into_iter().enumerate() {
        frames.truncate(if rank < most { usize::MAX } else { 1 });
        *kept.entry(frames).or_default() += seconds;
    }
    kept.into_iter().collect()
}
