//! Turns totals into causes with evidence that an engineer can check.

use std::collections::{BTreeMap, BTreeSet};

use super::blame::Subject;
use super::latency::Distribution;
use super::report::{CauseReport, DiskFacts, Evidence, Facts, Share};
use super::roles::{Role, Roles};
use super::tally::{Key, Tally, Total, name_of};
use super::{Cause, storage};
use crate::recording::Operation;
use crate::timeline::{Nanos, Other, Span, ThreadId, Timeline};
use crate::units::duration;

const MOST_EVIDENCE: usize = 8;
const MOST_FILES: usize = 5;

pub struct Describer<'a> {
    pub timeline: &'a Timeline<'a>,
    pub roles: &'a Roles,
    pub window: Span,
    pub launches_per_second: f64,
}

impl Describer<'_> {
    pub fn causes(&self, tally: &Tally) -> Vec<CauseReport> {
        let mut by_cause: BTreeMap<Cause, Vec<(&Key, &Total)>> = BTreeMap::new();
        for (key, total) in &tally.totals {
            by_cause.entry(key.cause).or_default().push((key, total));
        }
        let report = |(cause, mut totals): (Cause, Vec<(&Key, &Total)>)| {
            totals.sort_by(|a, b| b.1.seconds.total_cmp(&a.1.seconds));
            let largest = totals.iter().take(MOST_EVIDENCE);
            CauseReport {
                cause,
                seconds: totals.iter().map(|(_, total)| total.seconds).sum(),
                evidence: largest
                    .map(|(key, total)| self.evidence(key, total))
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
        let Some((chain, _)) = total
            .seconds_by_chain
            .iter()
            .max_by(|a, b| a.1.total_cmp(b.1))
        else {
            return Vec::new();
        };
        let mut path: Vec<_> = chain
            .iter()
            .rev()
            .map(|&id| self.label(id, &total.threads()))
            .collect();
        path.dedup();
        path.extend(cause.evidence.first().and_then(|first| match &first.facts {
            Facts::Storage { mount, .. } => mount.clone(),
            Facts::Peer { address } => Some(address.clone()),
            Facts::Wait { on, .. } => Some(on.clone()),
            Facts::Rival { .. } => Some("a CPU".to_owned()),
            _ => None,
        }));
        path
    }

    fn label(&self, id: ThreadId, blamed: &BTreeSet<ThreadId>) -> String {
        let threads = &self.timeline.threads;
        let name = &threads[id].name;
        if self.roles.of(id) == Role::Trainer {
            return format!("{name} (trainer)");
        }
        counted(
            name,
            blamed
                .iter()
                .filter(|&&other| threads[other].name == *name)
                .count(),
        )
    }

    fn evidence(&self, key: &Key, total: &Total) -> Evidence {
        let thread = key.thread_name.clone();
        let who = counted(&thread, total.threads().len());
        let (mut summary, facts) = match key.subject {
            Subject::Code => {
                let threads = total.threads().len();
                (format!("running in {who}"), Facts::Code { thread, threads })
            }
            Subject::Launches => {
                let per_second = self.launches_per_second;
                let summary = format!("gaps under 1 ms between launches, {per_second:.0} a second");
                (summary, Facts::Launches { per_second })
            }
            Subject::Storage {
                mount,
                disk,
                operation,
            } => self.storage(mount, disk, operation, total),
            Subject::Peer(key) => {
                let peer = self.timeline.catalog.peers.get(&key);
                let address = peer
                    .map_or("an unknown peer", |peer| &peer.address)
                    .to_owned();
                (address.clone(), Facts::Peer { address })
            }
            Subject::Rival(rival) => self.rival(rival),
            Subject::Wait(on, outsider) => {
                let ended_by = outsider.map(|pid| name_of(self.timeline, Other::Outsider(pid)));
                let on = ended_by.map_or(on.to_owned(), |name| {
                    format!("{on} to {name} (outside the job)")
                });
                (format!("{on} in {who}"), Facts::Wait { thread, on })
            }
            Subject::Unexplained(reason) => (reason.to_owned(), Facts::Unexplained),
        };
        let waits = total.waits.summary();
        if let Some(waits) = waits {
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
        }
    }

    fn rival(&self, rival: Other) -> (String, Facts) {
        let name = name_of(self.timeline, rival);
        let summary = match rival {
            Other::Thread(_) => format!("behind the job's own {name}"),
            Other::Outsider(_) => format!("behind {name}, which is not part of the job"),
            Other::Kernel(_) => format!("behind the kernel's {name}"),
            _ => "until another CPU fell idle".to_owned(),
        };
        let own = matches!(rival, Other::Thread(_));
        (summary, Facts::Rival { name, own })
    }

    fn storage(
        &self,
        mount: u32,
        disk: u32,
        operation: Operation,
        total: &Total,
    ) -> (String, Facts) {
        let catalog = &self.timeline.catalog;
        let mut files: Vec<_> = total.seconds_by_file.iter().collect();
        files.sort_by(|a, b| b.1.total_cmp(a.1));
        let named = files.into_iter().filter_map(|(key, &seconds)| {
            let path = catalog.files.get(key)?.path.clone();
            Some(Share { path, seconds })
        });
        let files: Vec<_> = named.take(MOST_FILES).collect();
        let mount = catalog.mounts.get(&mount);
        let disk = self.disk(disk);
        let operation = storage::operation_name(operation);

        let dominant = files
            .first()
            .filter(|file| file.seconds > total.seconds / 2.0);
        let place = dominant
            .map(|file| &file.path)
            .or(mount.map(|mount| &mount.path));
        let file_system = mount.map(|mount| mount.file_system.clone());
        let on_disk = disk
            .as_ref()
            .map(|disk| format!("{} {}", disk.medium, disk.name));
        let kind: Vec<_> = file_system.iter().cloned().chain(on_disk).collect();
        let summary = match place {
            Some(place) => format!("{place} ({}), {operation}", kind.join(" on ")),
            None => format!("{operation} of a file that was not identified"),
        };
        let facts = Facts::Storage {
            mount: mount.map(|mount| mount.path.clone()),
            file_system,
            operation,
            files,
            disk,
        };
        (summary, facts)
    }

    fn disk(&self, device: u32) -> Option<DiskFacts> {
        let disk = self.timeline.catalog.disks.get(&device)?;
        let mut latencies = Distribution::default();
        let mut bytes = 0;
        for request in &self.timeline.records.disk_requests {
            if request.disk == device
                && (self.window.start..self.window.end).contains(&(request.issued as Nanos))
            {
                latencies.record(request.latency_ns as Nanos);
                bytes += u64::from(request.bytes);
            }
        }
        // Virtual disks claim to rotate, whatever is under them.
        let is_virtual = ["loop", "vd", "xvd", "nbd", "rbd", "dm-", "md"]
            .iter()
            .any(|kind| disk.name.starts_with(kind));
        let medium = match disk.rotational {
            _ if disk.name.starts_with("nvme") => "NVMe",
            _ if is_virtual => "virtual disk",
            true => "HDD",
            false => "SSD",
        };
        Some(DiskFacts {
            name: disk.name.clone(),
            medium,
            requests: latencies.summary(),
            bytes,
        })
    }
}

fn counted(name: &str, threads: usize) -> String {
    if threads > 1 {
        format!("{name} ×{threads}")
    } else {
        name.to_owned()
    }
}
