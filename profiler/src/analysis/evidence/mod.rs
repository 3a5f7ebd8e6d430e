//! Turns totals into causes with evidence that an engineer can check.

mod code;
mod host;
mod storage;

use std::collections::{BTreeMap, BTreeSet};

use super::Cause;
use super::blame::Subject;
use super::report::{CauseReport, Evidence, Facts, Process};
use super::roles::{Role, Roles};
use super::tally::{Key, Tally, Total, name_of};
use crate::timeline::{Other, Span, ThreadId, Timeline};
use crate::units::{counted, duration};

pub use code::short as short_location;

const MOST_EVIDENCE: usize = 8;
const MOST_LISTED: usize = 5;

pub struct Describer<'a> {
    pub timeline: &'a Timeline<'a>,
    pub roles: &'a Roles,
    pub window: Span,
    pub launches_per_second: f64,
    pub steps: usize,
    /// Leaves out files and functions, which take long to work out.
    pub is_brief: bool,
}

fn largest_first<K>(totals: &BTreeMap<K, f64>) -> impl Iterator<Item = (&K, f64)> {
    let mut ranked: Vec<_> = totals
        .iter()
        .map(|(key, &seconds)| (key, seconds))
        .collect();
    ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
    ranked.into_iter()
}

impl Describer<'_> {
    pub fn causes(&self, tally: &Tally) -> Vec<CauseReport> {
        let mut by_cause: BTreeMap<Cause, Vec<(&Key, &Total)>> = BTreeMap::new();
        for (key, total) in &tally.totals {
            by_cause.entry(key.cause).or_default().push((key, total));
        }
        let report = |(cause, mut totals): (Cause, Vec<(&Key, &Total)>)| {
            totals.sort_by(|a, b| b.1.seconds.total_cmp(&a.1.seconds));
            let stalls = tally.stalls.get(&cause).copied().unwrap_or(0);
            let largest = totals.iter().take(MOST_EVIDENCE);
            CauseReport {
                cause,
                seconds: totals.iter().map(|(_, total)| total.seconds).sum(),
                evidence: largest
                    .map(|(key, total)| self.evidence(key, total, stalls))
                    .collect(),
            }
        };
        let mut causes: Vec<_> = by_cause.into_iter().map(report).collect();
        causes.retain(|cause| cause.seconds > 0.0);
        causes.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
        causes
    }

    /// The costliest chain of a cause, from the trainer to the thing that was waited for.
    pub fn path(&self, tally: &Tally, cause: &CauseReport) -> Vec<String> {
        let totals = tally
            .totals
            .iter()
            .filter(|(key, _)| key.cause == cause.cause);
        let Some((_, total)) = totals.max_by(|a, b| a.1.seconds.total_cmp(&b.1.seconds)) else {
            return Vec::new();
        };
        let Some((chain, _)) = largest_first(&total.seconds_by_chain).next() else {
            return Vec::new();
        };
        let mut path: Vec<_> = chain
            .iter()
            .rev()
            .map(|&id| self.label(id, &total.threads()))
            .collect();
        path.dedup();
        path.extend(cause.evidence.first().and_then(|first| {
            match &first.facts {
                Facts::Storage {
                    files,
                    directories,
                    mount,
                    ..
                } => storage::dominant(files, directories)
                    .map(str::to_owned)
                    .or(mount.clone()),
                Facts::Peer { address } => Some(address.clone()),
                Facts::Rival { .. } | Facts::Affinity { .. } | Facts::Quota { .. } => {
                    Some("a CPU".to_owned())
                }
                Facts::Wait { on, .. } if first.functions.is_empty() => Some(on.clone()),
                _ => first
                    .functions
                    .first()
                    .map(|top| code::short(&top.function, &top.file, top.line)),
            }
        }));
        path
    }

    fn label(&self, id: ThreadId, blamed: &BTreeSet<ThreadId>) -> String {
        let threads = &self.timeline.threads;
        let name = &threads[id].name;
        if self.roles.of(id) == Role::Trainer {
            return format!("{name} (trainer)");
        }
        if threads[id].is_guest {
            return format!("{name} (outside the job)");
        }
        times(
            name,
            blamed
                .iter()
                .filter(|&&other| threads[other].name == *name)
                .count(),
        )
    }

    pub fn evidence(&self, key: &Key, total: &Total, stalls: usize) -> Evidence {
        let catalog = &self.timeline.catalog;
        let (functions, native) = if self.is_brief {
            Default::default()
        } else {
            (
                code::functions(total, catalog),
                code::native(total, catalog),
            )
        };
        let place_in_code = code::headline(&functions, &native, total, catalog);
        let (mut summary, facts) = match key.subject {
            Subject::Code => self.code(key, total, place_in_code),
            Subject::Launches => {
                let per_second = self.launches_per_second;
                let summary = format!("gaps under 1 ms between launches, {per_second:.0} a second");
                (summary, Facts::Launches { per_second })
            }
            Subject::Storage(place) => self.storage(place, total),
            Subject::Peer(key) => {
                let address = catalog
                    .peers
                    .get(&key)
                    .map_or("an unknown peer", |peer| &peer.address);
                (
                    address.to_owned(),
                    Facts::Peer {
                        address: address.to_owned(),
                    },
                )
            }
            Subject::Rank(process) => {
                let process = process.map(|id| super::gpu::process(self.timeline, id));
                let summary = match &process {
                    Some(Process {
                        rank: Some(rank),
                        pid,
                        ..
                    }) => format!("rank {rank} (process {pid})"),
                    Some(Process { name, pid, .. }) => format!("{name} (process {pid})"),
                    None => "a collective, or a rank on another node".to_owned(),
                };
                (summary, Facts::Rank { process })
            }
            Subject::Rival(rival) => self.rival(rival, total),
            Subject::Wait(on, outsider) => {
                let ended_by = outsider.map(|pid| name_of(self.timeline, Other::Outsider(pid)));
                let on = ended_by.map_or(on.to_owned(), |name| {
                    format!("{on} to {name} (outside the job)")
                });
                let thread = key.thread_name().to_owned();
                let place = place_in_code.unwrap_or_else(|| times(&thread, total.threads().len()));
                let verb = if key.cause == Cause::DemandWait {
                    "waiting for "
                } else {
                    ""
                };
                (format!("{verb}{on} in {place}"), Facts::Wait { thread, on })
            }
            Subject::Whole => self.whole(key.cause, total, stalls),
            Subject::Unexplained(reason) => (reason.to_owned(), Facts::Unexplained),
        };
        let waits = total.waits.summary();
        if let Some(waits) = waits.filter(|_| key.subject != Subject::Whole) {
            summary = format!(
                "{summary}, p50 {}, p99 {}",
                duration(waits.p50_s),
                duration(waits.p99_s)
            );
        }
        Evidence {
            summary,
            seconds: total.seconds,
            facts,
            waits,
            functions,
            native,
        }
    }

    fn code(&self, key: &Key, total: &Total, place_in_code: Option<String>) -> (String, Facts) {
        let threads = total.threads();
        let on_trainer = threads.iter().all(|&id| self.roles.of(id) == Role::Trainer);
        let tids: Vec<_> = threads
            .iter()
            .map(|&id| self.timeline.threads[id].tid)
            .collect();
        let who = match tids[..] {
            _ if on_trainer => "the trainer's thread".to_owned(),
            [tid] => format!("{} (thread {tid})", key.thread_name()),
            _ => times(key.thread_name(), tids.len()),
        };
        let outside_job = threads.iter().any(|&id| self.timeline.threads[id].is_guest);
        let who = if outside_job {
            format!("{who}, outside the job")
        } else {
            who
        };
        let summary = match (key.cause, place_in_code) {
            (Cause::TrainerCompute, place)
                if self.timeline.start.sampled
                    && !self.timeline.start.on_cpu
                    && self.window.start > self.timeline.extent.start =>
            {
                format!(
                    "{}; launches and copies count here too",
                    place.unwrap_or(who)
                )
            }
            (Cause::TrainerTransfer, _) => format!("copies on {who}"),
            (Cause::TrainerGc, Some(place)) => format!("collections in {place}"),
            (Cause::TrainerGil, Some(place)) => format!("held by {who} in {place}"),
            (Cause::TrainerGil, None) => format!("held by {who}"),
            (Cause::TrainerCompute, Some(place)) => place,
            (_, Some(place)) => format!("{place}, on {who}"),
            (_, None) => format!("running on {who}"),
        };
        (
            summary,
            Facts::Code {
                thread: key.thread_name().to_owned(),
                tids,
                on_trainer,
                outside_job,
            },
        )
    }

    fn whole(&self, cause: Cause, total: &Total, stalls: usize) -> (String, Facts) {
        let seconds_each = total.seconds / stalls.max(1) as f64;
        let tell = |what| {
            if stalls == 0 {
                return format!("{what}s");
            }
            format!(
                "{} of {} each",
                counted(stalls.max(1) as f64, what),
                duration(seconds_each)
            )
        };
        match cause {
            Cause::CpuAffinity => self.affinity(total),
            Cause::CpuQuota => self.quota(total),
            Cause::CpuMemory => self.memory(total),
            Cause::PipelineRestart => (
                tell("restart"),
                Facts::Restart {
                    restarts: stalls,
                    seconds_each,
                },
            ),
            Cause::TrainerCheckpoint => {
                let (files, directories) =
                    storage::files_and_directories(total, &self.timeline.catalog);
                let place = storage::dominant(&files, &directories)
                    .map_or(String::new(), |path| format!(" to {path}"));
                (
                    tell("save") + &place,
                    Facts::Checkpoint {
                        saves: stalls,
                        seconds_each,
                        files,
                    },
                )
            }
            _ => {
                let handoffs = total.surroundings.handoffs;
                let per_step =
                    (handoffs > 0 && self.steps > 0).then(|| handoffs as f64 / self.steps as f64);
                let count = per_step.map_or(String::new(), |count| {
                    format!(", {} a step", counted(count.round(), "hand-off"))
                });
                (
                    format!("pickling, shared memory and queues{count}"),
                    Facts::Handoff { per_step },
                )
            }
        }
    }
}

fn times(name: &str, threads: usize) -> String {
    if threads > 1 {
        format!("{name} ×{threads}")
    } else {
        name.to_owned()
    }
}
