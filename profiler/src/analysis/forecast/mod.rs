//! What a fix would gain. A cause's share is not its gain: removing one bottleneck uncovers the
//! next. See `docs/method.md`.

mod load;
mod model;

use std::collections::BTreeSet;

use super::Cause;
use super::attribution::Attribution;
use super::report::{CauseReport, DiskCondition, Facts, Fix, Forecast};
use super::roles::Roles;
use crate::timeline::{Span, ThreadId, Timeline, seconds};
use model::Model;

/// Of the window.
const SIZEABLE: f64 = 0.05;
/// Further workers have to bring at least this much to be worth advising.
const WORTHWHILE: f64 = 1.05;
/// Of the gain that one more worker would bring if workers were the only limit.
const LEAST_RETURN: f64 = 0.4;
const MOST_WORKERS: usize = 256;

pub struct Run<'a> {
    pub timeline: &'a Timeline<'a>,
    pub roles: &'a Roles,
    pub attribution: &'a Attribution,
    pub window: Span,
    pub steps: &'a [Span],
    /// The thread that launches most.
    pub trainer: ThreadId,
    pub processes: &'a BTreeSet<ThreadId>,
    pub workers: &'a [ThreadId],
}

pub fn ceiling(window_s: f64, idle_s: f64) -> Option<Forecast> {
    (idle_s < window_s).then(|| Forecast {
        fix: Fix::Ceiling,
        speedup: window_s / (window_s - idle_s),
    })
}

/// Also gives the number of workers that the job has now.
pub fn forecast(run: &Run, causes: &[CauseReport]) -> (Vec<Forecast>, usize) {
    let sizeable = |cause: &&CauseReport| cause.seconds >= SIZEABLE * seconds(run.window.len());
    let causes: Vec<_> = causes
        .iter()
        .filter(sizeable)
        .filter(|each| {
            !matches!(
                each.cause,
                Cause::Unknown | Cause::PeerWait | Cause::DemandWait
            )
        })
        .collect();
    let model = Model {
        load: load::measure(run),
        disk_is_saturated: causes.iter().any(|cause| is_at_its_limit(cause)),
    };
    let forecast = |fix| Forecast {
        fix,
        speedup: model.speedup(fix),
    };
    let mut forecasts: Vec<_> = causes
        .iter()
        .map(|each| forecast(Fix::Remove(each.cause)))
        .collect();

    let workers = model.load.workers;
    // How an outside service scales is not for the job's own settings to say.
    let is_own = run
        .workers
        .iter()
        .all(|&id| !run.timeline.threads[id].is_guest);
    if is_own && causes.iter().any(|each| each.cause.yields_to_workers()) && model.load.has_loader()
    {
        let speedup = |count| {
            if count == workers {
                1.0
            } else {
                model.speedup(Fix::Workers(count))
            }
        };
        let pays = |&count: &usize| {
            let least = (LEAST_RETURN / count as f64).min(WORTHWHILE - 1.0);
            speedup(count + 1) >= speedup(count) * (1.0 + least)
        };
        let enough = (workers.max(1)..MOST_WORKERS).find(|count| !pays(count));
        let enough = enough
            .or(Some(MOST_WORKERS))
            .filter(|&count| speedup(count) >= WORTHWHILE);
        forecasts.push(forecast(Fix::Workers(
            enough.unwrap_or((2 * workers).max(1)),
        )));
    }
    (forecasts, workers)
}

/// Such a disk gives no more to a job that asks for more.
fn is_at_its_limit(cause: &CauseReport) -> bool {
    let Some(Facts::Storage {
        disk: Some(disk), ..
    }) = cause.evidence.first().map(|first| &first.facts)
    else {
        return false;
    };
    let is_limited = matches!(
        disk.condition,
        DiskCondition::Throttled | DiskCondition::Neighbour
    );
    cause.cause == Cause::StorageDisk && (is_limited || disk.medium == "HDD")
}
