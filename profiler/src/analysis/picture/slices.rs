//! Cuts a GPU's idle time into slices, each with the chain behind it.

use std::collections::{BTreeMap, HashMap};

use super::{Slice, Story};
use crate::analysis::account::{Account, Scene};
use crate::analysis::blame::{Blame, Subject};
use crate::analysis::evidence::short_location;
use crate::analysis::roles::Role;
use crate::analysis::stack_kind;
use crate::analysis::tally::name_of;
use crate::analysis::walk::Piece;
use crate::timeline::{Activity, Nanos};

const DEEPEST_STACK: usize = 6;

/// Gives about `most` slices at most, and the stories that they point to.
pub fn cut(
    scene: Scene,
    account: &Account,
    origin: Nanos,
    most: usize,
) -> (Vec<Slice>, Vec<Story>) {
    let window = account.window;
    let entries = &account.ledger.0;
    let gaps = entries.chunk_by(|a, b| a.gap == b.gap).count();
    let bin = if gaps > most {
        window.len() / (most as Nanos / 2).max(1) + 1
    } else {
        1
    };
    let (mut stories, mut known) = (Vec::new(), HashMap::new());
    let slices = entries
        .chunk_by(|a, b| a.shares_bin_with(b, bin))
        .map(|entries| {
            let mut by_cause = BTreeMap::new();
            for entry in entries {
                *by_cause.entry(entry.cause).or_insert(0.0) += entry.seconds;
            }
            let mut causes: Vec<_> = by_cause.into_iter().collect();
            causes.sort_by(|a, b| b.1.total_cmp(&a.1));
            let largest = entries
                .iter()
                .filter(|entry| entry.cause == causes[0].0)
                .max_by(|a, b| a.seconds.total_cmp(&b.seconds));
            let story = largest
                .and_then(|entry| entry.clue.as_deref())
                .and_then(|clue| {
                    // Each batch may be another file, and the page has room for only so many.
                    let story = tell(scene, clue, stories.len() < most / 8);
                    if !known.contains_key(&story) && stories.len() <= most / 4 {
                        known.insert(story.clone(), stories.len());
                        stories.push(story.clone());
                    }
                    known.get(&story).copied()
                });
            Slice {
                start: entries[0].gap.start - origin,
                end: entries[entries.len() - 1].gap.end - origin,
                causes,
                story,
            }
        });
    (slices.collect(), stories)
}

fn tell(
    Scene { timeline, roles }: Scene,
    ((cause, subject), piece): &(Blame, Piece),
    names_file: bool,
) -> Story {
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
    let location = |frame: &crate::recording::PythonFrame| {
        short_location(&frame.function, &frame.file, frame.line)
    };
    chain.extend(stack_kind::focus(&frames).map(location));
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
        Subject::Rival(rival) => Some(format!("a CPU, behind {}", name_of(timeline, rival))),
        Subject::Wait(on, _) | Subject::Unexplained(on) => Some(on.to_owned()),
        Subject::Rank(process) => process.map(|id| format!("process {}", timeline.threads[id].tid)),
        Subject::Code | Subject::Launches => None,
    });
    Story {
        cause: *cause,
        chain,
        stack: frames
            .into_iter()
            .take(DEEPEST_STACK)
            .map(location)
            .collect(),
    }
}
