//! Tells a job that hung from one that was only shutting down.

use super::Cause;
use super::account::{Account, Scene};
use super::report::Hang;
use super::tally::add_up;
use crate::timeline::{Nanos, SECOND, Span, Timeline, seconds, time};

const SHORTEST: Nanos = 3 * SECOND;
const SHORTEST_WHILE_BUSY: Nanos = 5 * SECOND;
/// A job that ends well gets this long to save and upload, or a fifth of its window up to a limit.
const SHORTEST_AT_EXIT: Nanos = 5 * SECOND;
const LONGEST_EXIT: Nanos = 60 * SECOND;
const IN_STEPS: f64 = 5.0;
const WHILE_BUSY: &str = "the GPU stayed busy while nothing was launched: a kernel, or a collective that waits for another rank, never ended";

/// `pause` is the time since the device's last work. If the job hung, it becomes part of `account`.
pub fn judge(scene: Scene, account: &mut Account, pause: Option<Account>) {
    let until = pause
        .as_ref()
        .map_or(account.window.end, |pause| pause.window.end);
    let quiet = Span::new(account.last_progress.max(account.window.start), until);
    let mut idle = account.ledger.seconds_by_cause(quiet);
    add_up(
        &mut idle,
        pause
            .iter()
            .flat_map(|pause| pause.ledger.seconds_by_cause(quiet)),
    );
    let share = |is_wanted: fn(Cause) -> bool| {
        let wanted = idle.iter().filter(|&(&cause, _)| is_wanted(cause));
        wanted.map(|(_, seconds)| seconds).sum::<f64>() / seconds(quiet.len().max(1))
    };
    let (is_idle, is_in_waits) = (share(|_| true) >= 0.5, share(is_waiting) >= 0.8);
    let is_stuck = match ending(scene.timeline, account) {
        Ending::Well => {
            is_in_waits
                && quiet.len() >= (account.window.len() / 5).clamp(SHORTEST_AT_EXIT, LONGEST_EXIT)
        }
        Ending::Badly => is_idle || !scene.timeline.start.sampled,
        // Without steps, nothing says that it has more to do. During a rest, it may be launching.
        Ending::NotYet => {
            account.steps.count() > 0
                && (is_in_waits || !is_idle && !is_resting(scene.timeline, account))
        }
    };
    let step_s = account.steps.training_s() / account.steps.count().max(1) as f64;
    if !is_stuck
        || quiet.len()
            < if is_idle {
                SHORTEST
            } else {
                SHORTEST_WHILE_BUSY
            }
        || seconds(quiet.len()) < IN_STEPS * step_s
        || share(|cause| cause == Cause::DemandWait) >= 0.5
    {
        return;
    }
    let unexplained = Hang {
        start_s: seconds(quiet.start - account.window.start),
        seconds: seconds(quiet.len()),
        cause: Cause::Unknown,
        summary: if is_idle {
            "what it waited for was not seen"
        } else {
            WHILE_BUSY
        }
        .to_owned(),
        chain: Vec::new(),
    };
    let explained = explain(scene, account, pause.as_ref(), quiet).filter(|_| is_idle);
    account.hang = Some(match explained {
        Some((cause, summary, chain)) => Hang {
            cause,
            summary,
            chain,
            ..unexplained
        },
        None => unexplained,
    });
    if let Some(pause) = pause {
        account.merge(pause);
    }
}

enum Ending {
    Well,
    Badly,
    NotYet,
}

fn ending(timeline: &Timeline, account: &Account) -> Ending {
    let end = timeline.records.ends.first().copied().unwrap_or_default();
    let mut processes = account.processes.iter().map(|&id| &timeline.threads[id]);
    if timeline.start.attached && processes.any(|each| each.life().contains(time(end.time))) {
        Ending::NotYet
    } else if account.has_failed(timeline)
        || !timeline.start.attached && end.exit_status != 0
        || end.stopped
    {
        Ending::Badly
    } else {
        Ending::Well
    }
}

fn is_resting(timeline: &Timeline, account: &Account) -> bool {
    let mut rests = timeline.rests.iter();
    rests.any(|rest| {
        account.processes.contains(&rest.process) && rest.span.end + SECOND >= account.window.end
    })
}

/// A cause, its evidence and its chain. After `attach` the quiet time is in the window, as its last stall.
fn explain(
    scene: Scene,
    account: &Account,
    pause: Option<&Account>,
    quiet: Span,
) -> Option<(Cause, String, Vec<String>)> {
    if let Some(pause) = pause.filter(|pause| pause.window.len() * 2 >= quiet.len()) {
        let describer = pause.describer(scene);
        let largest = describer.causes(&pause.tally).into_iter().next()?;
        let summary = largest.evidence.first()?.summary.clone();
        return Some((
            largest.cause,
            summary,
            describer.path(&pause.tally, &largest),
        ));
    }
    let since_s = seconds(quiet.start - scene.timeline.extent.start);
    let mut longest_first = account.stalls.iter();
    let stall = longest_first.find(|stall| stall.start_s + stall.seconds > since_s)?;
    Some((stall.cause, stall.summary.clone(), stall.chain.clone()))
}

/// As opposed to the work of ending: saving, and computing results.
fn is_waiting(cause: Cause) -> bool {
    use Cause::{PeerWait, PipelineWait, StorageObject, TrainerWait, Unknown};
    matches!(
        cause,
        TrainerWait | PipelineWait | PeerWait | StorageObject | Unknown
    )
}
