//! What a fix would gain. A cause's share is not its gain: removing one bottleneck uncovers the
//! next. See `docs/method.md`.

mod load;
mod model;

use std::collections::{BTreeMap, BTreeSet};

use super::Cause;
use super::ledger::Ledger;
use super::report::{CauseReport, DiskCondition, Facts, Fix, Forecast};
use super::roles::Roles;
use super::tally::add_up;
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
    pub ledger: &'a Ledger,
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

/// The seconds that each fix would save.
#[derive(Default)]
pub struct Gains {
    by_cause: BTreeMap<Cause, f64>,
    /// For each number of workers, up to where more make no difference. Empty if they cannot help.
    by_workers: Vec<f64>,
    /// How many the job has now.
    pub workers: usize,
}

impl Gains {
    pub fn of(run: &Run, causes: &[CauseReport]) -> Self {
        let model = Model {
            load: load::measure(run),
            disk_is_saturated: causes.iter().any(|cause| {
                cause.seconds >= SIZEABLE * seconds(run.window.len()) && is_at_its_limit(cause)
            }),
        };
        let workers = model.load.workers;
        let by_cause = causes
            .iter()
            .map(|each| (each.cause, model.saving(Fix::Remove(each.cause))));
        let mut by_workers = Vec::new();
        // How an outside service scales is not for the job's own settings to say.
        if model.load.has_loader()
            && run
                .workers
                .iter()
                .all(|&id| !run.timeline.threads[id].is_guest)
        {
            by_workers.resize(workers + 1, 0.0);
            for count in workers + 1..=MOST_WORKERS {
                by_workers.push(model.saving(Fix::Workers(count)));
                if count > 2 * workers + 1 && by_workers[count] <= by_workers[count - 1] {
                    break;
                }
            }
        }
        Self {
            by_cause: by_cause.collect(),
            by_workers,
            workers,
        }
    }

    /// Where the GPU had no work at all, nothing hides behind a cause.
    pub fn of_pause(causes: &[CauseReport]) -> Self {
        Self {
            by_cause: causes
                .iter()
                .map(|each| (each.cause, each.seconds))
                .collect(),
            ..Self::default()
        }
    }

    pub fn merge(&mut self, other: &Self) {
        add_up(&mut self.by_cause, other.by_cause.clone());
        let counts = 0..self.by_workers.len().max(other.by_workers.len());
        self.by_workers = counts
            .map(|count| self.with_workers(count) + other.with_workers(count))
            .collect();
        self.workers = self.workers.max(other.workers);
    }

    fn with_workers(&self, count: usize) -> f64 {
        self.by_workers
            .get(count)
            .or(self.by_workers.last())
            .copied()
            .unwrap_or(0.0)
    }

    pub fn forecast(&self, causes: &[CauseReport], window_s: f64) -> Vec<Forecast> {
        let speedup = |saved: f64| {
            if saved < window_s {
                window_s / (window_s - saved)
            } else {
                1.0
            }
        };
        let sizeable = causes
            .iter()
            .filter(|each| each.seconds >= SIZEABLE * window_s)
            .map(|each| each.cause);
        let causes: Vec<_> = sizeable
            .filter(|cause| !matches!(cause, Cause::Unknown | Cause::PeerWait | Cause::DemandWait))
            .collect();
        let removing = |&cause: &Cause| {
            Some(Forecast {
                fix: Fix::Remove(cause),
                speedup: speedup(*self.by_cause.get(&cause)?),
            })
        };
        let mut forecasts: Vec<_> = causes.iter().filter_map(removing).collect();
        if !self.by_workers.is_empty() && causes.iter().any(|cause| cause.yields_to_workers()) {
            let speedup = |count| speedup(self.with_workers(count));
            let pays = |&count: &usize| {
                let least = (LEAST_RETURN / count as f64).min(WORTHWHILE - 1.0);
                speedup(count + 1) >= speedup(count) * (1.0 + least)
            };
            let enough = (self.workers.max(1)..MOST_WORKERS).find(|count| !pays(count));
            let enough = enough
                .or(Some(MOST_WORKERS))
                .filter(|&count| speedup(count) >= WORTHWHILE);
            let count = enough.unwrap_or((2 * self.workers).max(1));
            forecasts.push(Forecast {
                fix: Fix::Workers(count),
                speedup: speedup(count),
            });
        }
        forecasts
    }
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
