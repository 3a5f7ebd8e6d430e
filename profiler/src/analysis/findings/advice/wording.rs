//! Chooses among a cause's pieces of advice, and fills in their words.

use crate::analysis::aggregate::{DiskCondition, LoaderTotals};
use crate::analysis::classify::{Cause, When, fill};
use crate::analysis::critical_path::Awaited;
use crate::analysis::findings::evidence::{Evidence, Facts, Location};
use crate::units::{bytes, counted};

/// In a step.
const MANY_HANDOFFS: f64 = 12.0;
const MANY_SYNCS: f64 = 8.0;
const LARGE_BATCH: u64 = 16 << 20;

pub struct Subject<'a> {
    pub cause: Cause,
    pub evidence: &'a Evidence,
    pub code: Option<String>,
    pub thread: String,
    pub wait: Option<(Awaited, Location)>,
    /// Those on its line that the recording notes.
    pub callees: Vec<&'a str>,
    pub loader: Option<&'a LoaderTotals>,
}

/// Also says whether it is about one place in the code, rather than about the whole cause.
pub fn remedy(subject: &Subject) -> Option<(String, bool)> {
    let mut declared = subject.cause.declared().advice.iter();
    let (_, wording) = declared.find(|&&(when, _)| fits(when, subject))?;
    Some((fill(wording, &values(subject))?, wording.contains("{code}")))
}

fn batch_bytes(subject: &Subject) -> Option<u64> {
    subject.loader?.batch_bytes
}

fn fits(when: When, subject: &Subject) -> bool {
    let awaited = subject.wait.as_ref().map(|wait| wait.0);
    match (when, &subject.evidence.facts) {
        (When::Always, _)
        | (When::OnFile, Facts::Storage { .. })
        | (When::OnProgram, Facts::Program { .. }) => true,
        (When::OnThread, Facts::Code { on_trainer, .. }) => !on_trainer,
        (When::Calls(callee), _) => subject.callees.contains(&callee),
        (When::OnLock, _) => awaited == Some(Awaited::Lock),
        (When::Polling, _) => awaited == Some(Awaited::Polling),
        (When::ManyHandoffs, Facts::Handoff { per_step }) => {
            per_step.is_some_and(|count| count >= MANY_HANDOFFS)
        }
        (When::LargeBatches, _) => batch_bytes(subject) >= Some(LARGE_BATCH),
        (When::ManySyncs, Facts::Sync { per_step }) => {
            per_step.is_some_and(|count| count >= MANY_SYNCS)
        }
        (
            When::DiskThrottled,
            Facts::Storage {
                disk: Some(disk), ..
            },
        ) => disk.condition == DiskCondition::Throttled,
        (
            When::DiskShared,
            Facts::Storage {
                disk: Some(disk), ..
            },
        ) => disk.condition == DiskCondition::Neighbour,
        (When::SmallFiles, Facts::Storage { operation, .. }) => operation == "open/stat",
        (When::BehindOwnThreads, Facts::Contender { own, .. }) => *own,
        _ => false,
    }
}

/// For the `{words}` of a cause's advice.
fn values(subject: &Subject) -> Vec<(&'static str, String)> {
    let or = |value: Option<&String>, otherwise: &str| {
        value
            .filter(|text| !text.is_empty())
            .map_or(otherwise, |text| text)
            .to_owned()
    };
    // A loader's thread does nothing but load, so it stands for its code.
    let unnamed = match subject.cause.family() {
        "pipeline" => subject.thread.clone(),
        _ => format!("the code on {}", subject.thread),
    };
    let mut values = vec![
        ("code", or(subject.code.as_ref(), &unnamed)),
        ("thread", subject.thread.clone()),
    ];
    values.extend(
        subject
            .wait
            .as_ref()
            .map(|(_, at)| ("waiting", at.to_string())),
    );
    values.extend(batch_bytes(subject).map(|count| ("batch", bytes(count))));
    match &subject.evidence.facts {
        Facts::Storage {
            mount,
            operation,
            disk,
            ..
        } => {
            values.extend([
                ("mount", or(mount.as_ref(), "that mount")),
                ("operation", operation.clone()),
            ]);
            if let Some(disk) = disk {
                values.push(("disk", disk.name.clone()));
                values.extend(disk.limit.clone().map(|limit| ("limit", limit)));
                values.extend(disk.limit_cgroup.clone().map(|cgroup| ("cgroup", cgroup)));
            }
        }
        Facts::Peer { address } => values.push(("address", address.clone())),
        Facts::Contender {
            name,
            runnable_threads,
            usable_cpus,
            ..
        } => values.extend([
            ("contender", or(Some(name), "other work")),
            ("cpus", usable_cpus.to_string()),
            (
                "cpus_wanted",
                counted(runnable_threads.max(usable_cpus + 1.0).round(), "CPU"),
            ),
        ]),
        Facts::Affinity { cpu_mask, .. } => values.push(("mask", cpu_mask.clone())),
        Facts::Quota { cgroup, .. } => {
            values.push(("cgroup", or(cgroup.as_ref(), "the job's cgroup")));
        }
        _ => {}
    }
    values
}
