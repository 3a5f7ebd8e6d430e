//! What crashes cost: the work since the last checkpoint, and the time until work resumed.

use super::Cause;
use super::account::{Account, Scene};
use super::stack_kind::StackKind;
use crate::timeline::{MILLISECOND, Nanos, Span, Timeline, seconds};

/// A function that only decides whether to save is over sooner.
const SHORTEST_SAVE: Nanos = 10 * MILLISECOND;

#[derive(Clone, Copy, Default)]
pub struct Restarts {
    pub lost_work_s: f64,
    /// The part of the idle time between a crash and the next launch.
    pub down_s: f64,
}

/// The moments at which any rank was seen saving, in order.
pub fn checkpoints<'a>(
    Scene { timeline, roles }: Scene,
    accounts: impl Iterator<Item = &'a Account>,
) -> Vec<Nanos> {
    let entries = accounts.flat_map(|account| &account.ledger.0);
    let stalls = entries
        .filter(|entry| {
            entry.cause == Cause::TrainerCheckpoint && entry.seconds >= seconds(SHORTEST_SAVE)
        })
        .map(|entry| entry.gap.start);

    // A save in the background stalls nothing.
    let in_background = timeline
        .threads
        .ids()
        .flat_map(|id| timeline.samples.python(id).windows(2))
        .filter_map(|pair| {
            let is_saving = pair
                .iter()
                .all(|(_, sample)| roles.task_in(sample.stack) == Some(StackKind::Checkpoint));
            is_saving.then_some(pair[0].0)
        });
    let mut moments: Vec<_> = stalls.chain(in_background).collect();
    moments.retain(|&moment| timeline.focus.contains(moment));
    moments.sort_unstable();
    // The last of each tenth of a second will do.
    moments.reverse();
    moments.dedup_by_key(|moment| *moment / (100 * MILLISECOND));
    moments.reverse();
    moments
}

pub fn of(timeline: &Timeline, account: &Account, checkpoints: &[Nanos]) -> Restarts {
    let idle_s = |span: Span| account.ledger.idle_s(span);
    // Sampling does not see how a process ended, but `run` sees how the job did.
    let job_failed =
        timeline.start.sampled && timeline.records.ends.iter().any(|end| end.exit_status != 0);
    let (mut lost, mut down) = (Vec::new(), Vec::new());
    for process in account.processes.iter().map(|&id| &timeline.threads[id]) {
        let Some(crash) = process.exited.filter(|_| process.failed || job_failed) else {
            continue;
        };
        let saved = checkpoints[..checkpoints.partition_point(|&moment| moment < crash)].last();
        lost.push(
            Span::new(saved.map_or(0, |&saved| saved).max(process.born), crash)
                .clip(account.window),
        );
        let later = account.launching.values().filter(|span| span.end >= crash);
        down.extend(later.map(|span| Span::new(crash, span.start)).min());
    }
    Restarts {
        lost_work_s: Span::union(lost).into_iter().fold(0.0, |sum, span| {
            sum + (seconds(span.len()) - idle_s(span)).max(0.0)
        }),
        down_s: Span::union(down).into_iter().map(idle_s).sum(),
    }
}
