//! Cuts a GPU's idle time into slices, each with the chain behind it.

use std::collections::{BTreeMap, HashMap};

use super::clock::since_start;
use super::shapes::{Idle, Path, Slice};
use crate::analysis::aggregate::DeviceTotals;
use crate::analysis::classify::{Attribution, Subject};
use crate::analysis::findings::location;
use crate::analysis::frameworks;
use crate::analysis::topology::{Role, Topology};
use crate::timeline::{Activity, Nanos, Span};

const DEEPEST_STACK: usize = 6;

/// Of the gaps that reach into `window`. Gives about `most` slices at most.
pub fn cut(topology: &Topology, device: &DeviceTotals, window: Span, most: usize) -> Idle {
    let shown = |span| since_start(topology.timeline, span);
    let intervals = device.intervals.within(window);
    let gaps = intervals.chunk_by(|a, b| a.gap == b.gap).count();
    let bin = if gaps > most {
        window.len() / (most as Nanos / 2).max(1) + 1
    } else {
        1
    };
    let (mut paths, mut known) = (Vec::new(), HashMap::new());
    let slices = intervals
        .chunk_by(|a, b| a.shares_bin_with(b, bin))
        .map(|intervals| {
            let mut by_cause = BTreeMap::new();
            for interval in intervals {
                *by_cause.entry(interval.cause).or_insert(0.0) += interval.seconds;
            }
            let mut causes: Vec<_> = by_cause.into_iter().collect();
            causes.sort_by(|a, b| b.1.total_cmp(&a.1));
            let largest = intervals
                .iter()
                .filter(|interval| interval.cause == causes[0].0)
                .max_by(|a, b| a.seconds.total_cmp(&b.seconds));
            let path = largest
                .and_then(|interval| interval.largest.as_deref())
                .and_then(|largest| {
                    // Each batch may be another file, and the page has room for only so many.
                    let path = path_of(topology, largest, paths.len() < most / 8);
                    if !known.contains_key(&path) && paths.len() <= most / 4 {
                        known.insert(path.clone(), paths.len());
                        paths.push(path.clone());
                    }
                    known.get(&path).copied()
                });
            let span = Span::new(
                intervals[0].gap.start,
                intervals[intervals.len() - 1].gap.end,
            );
            Slice {
                span: shown(span),
                is_stall: intervals[0].is_stall && intervals[0].gap == span,
                causes,
                path,
            }
        });
    let unprobed = &device.unprobed[window.overlapping(&device.unprobed, |&span| span)];
    Idle {
        slices: slices.collect(),
        paths,
        inferred: unprobed.iter().copied().map(shown).collect(),
    }
}

fn path_of(
    Topology {
        timeline, roles, ..
    }: &Topology,
    Attribution {
        cause,
        subject,
        piece,
    }: &Attribution,
    names_file: bool,
) -> Path {
    let catalog = &timeline.catalog;
    let name = |id| match roles.of(id) {
        Role::Trainer => format!("{} (trainer)", timeline.threads[id].name),
        _ => timeline.threads[id].name.clone(),
    };
    let mut chain: Vec<_> = piece.chain.threads().map(name).collect();
    chain.reverse();
    chain.dedup();
    let frames = piece
        .code
        .python
        .map(|sample| catalog.python_frames(sample.stack))
        .unwrap_or_default();
    chain.extend(frameworks::users_frame(&frames).map(location));
    let file = || match piece.segment?.activity {
        Activity::Blocked(block) => catalog.file_of(&block).or(catalog.backing_of(&block)),
        _ => catalog.files.get(&piece.code.cpu?.file).copied(),
    };
    chain.extend(match *subject {
        Subject::Storage(_) | Subject::Whole => file().and_then(|file| {
            if names_file {
                Some(file.path.clone())
            } else {
                Some(catalog.mount_of(file)?.path.clone())
            }
        }),
        Subject::Peer(key) => catalog.peers.get(&key).map(|peer| peer.address.clone()),
        Subject::Contender(contender) => {
            Some(format!("a CPU, behind {}", timeline.name_of(contender)))
        }
        Subject::Wait(on, _) | Subject::Unexplained(on) => Some(on.to_owned()),
        Subject::Rank(process) => process.map(|id| format!("process {}", timeline.threads[id].tid)),
        Subject::Code | Subject::Launches | Subject::Program => None,
    });
    Path {
        cause: *cause,
        chain,
        stack: frames
            .into_iter()
            .take(DEEPEST_STACK)
            .map(location)
            .collect(),
    }
}
