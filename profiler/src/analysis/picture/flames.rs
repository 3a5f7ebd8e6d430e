//! The stacks of the time that a GPU waited for, and of nothing else.

use std::collections::BTreeMap;

use crate::analysis::account::{Account, Scene};
use crate::analysis::blame::Subject;
use crate::analysis::evidence::short_location;
use crate::analysis::report::Facts;

/// They add up to the idle time. Beyond the `most` costliest, a stack is cut down to its cause.
pub fn stacks(scene: Scene, account: &Account, most: usize) -> Vec<(Vec<String>, f64)> {
    let (timeline, catalog) = (scene.timeline, &scene.timeline.catalog);
    let describer = account.describer(scene);
    let mut stacks: BTreeMap<Vec<String>, f64> = BTreeMap::new();
    for (key, total) in &account.tally.totals {
        let waited_for = match (key.subject, describer.evidence(key, total, 0).facts) {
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
        if total.seconds_by_frames.is_empty() {
            *stacks
                .entry(
                    std::iter::once(cause.clone())
                        .chain(waited_for.clone())
                        .collect(),
                )
                .or_default() += total.seconds;
        }
        for (&(thread, stack, symbol), seconds) in &total.seconds_by_frames {
            let mut frames = vec![cause.clone(), timeline.threads[thread].name.clone()];
            let python = catalog.python_frames(stack);
            // A forked worker still has the frames of whoever started it.
            let own = python
                .iter()
                .position(|frame| frame.file.ends_with("multiprocessing/process.py"))
                .unwrap_or(python.len());
            frames.extend(
                python[..own]
                    .iter()
                    .rev()
                    .map(|frame| short_location(&frame.function, &frame.file, frame.line)),
            );
            let native = catalog.symbols.get(&symbol).map(|symbol| {
                format!("{} [{}]", symbol.name, symbol.library)
                    .trim_start()
                    .to_owned()
            });
            frames.extend(waited_for.clone().or(native));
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
