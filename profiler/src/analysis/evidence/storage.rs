//! Evidence about files, mounts and disks.

use foldhash::HashMap;

use super::{Describer, MOST_LISTED};
use crate::analysis::report::{DiskCondition, DiskFacts, Facts, Share};
use crate::analysis::storage::{Place, operation_name};
use crate::analysis::surroundings::serves;
use crate::analysis::tally::Total;
use crate::recording::{Disk, DiskLimit};
use crate::timeline::Catalog;
use crate::units::bytes;

/// These claim to rotate, whatever is under them.
const VIRTUAL_DISKS: [&str; 5] = ["loop", "vd", "xvd", "nbd", "rbd"];

/// The costliest files, and the costliest directories with the files in them counted.
pub fn files_and_directories(total: &Total, catalog: &Catalog) -> (Vec<Share>, Vec<Share>) {
    let mut files: HashMap<&str, f64> = HashMap::default();
    let mut directories: HashMap<&str, f64> = HashMap::default();
    for (key, seconds) in &total.seconds_by_file {
        let Some(file) = catalog.files.get(key) else {
            continue;
        };
        let mut directory = file.path.as_str();
        if !file.is_directory {
            *files.entry(&file.path).or_default() += seconds;
            directory = directory
                .rfind('/')
                .map_or(directory, |slash| &directory[..slash.max(1)]);
        }
        *directories.entry(directory).or_default() += seconds;
    }
    (costliest(files), costliest(directories))
}

fn costliest(paths: HashMap<&str, f64>) -> Vec<Share> {
    let mut paths: Vec<_> = paths.into_iter().collect();
    let order = |a: &(&str, f64), b: &(&str, f64)| b.1.total_cmp(&a.1).then_with(|| a.0.cmp(b.0));
    if paths.len() > MOST_LISTED {
        paths.select_nth_unstable_by(MOST_LISTED, order);
        paths.truncate(MOST_LISTED);
    }
    paths.sort_by(order);
    paths
        .into_iter()
        .map(|(path, seconds)| Share {
            path: path.to_owned(),
            seconds,
        })
        .collect()
}

/// The most particular path that accounts for most of the time.
pub fn dominant<'a>(files: &'a [Share], directories: &'a [Share]) -> Option<&'a str> {
    let all: f64 = directories.iter().map(|each| each.seconds).sum();
    let mut tops = files.first().into_iter().chain(directories.first());
    tops.find(|top| top.seconds > all / 2.0)
        .map(|top| top.path.as_str())
}

impl Describer<'_> {
    pub(super) fn storage(&self, place: Place, total: &Total) -> (String, Facts) {
        let catalog = &self.timeline.catalog;
        let (files, directories) = if self.is_brief {
            Default::default()
        } else {
            files_and_directories(total, catalog)
        };
        let mount = catalog.mounts.get(&place.mount);
        let disk = catalog
            .disks
            .get(&place.disk)
            .filter(|_| total.waits.summary().is_some());
        let disk = disk.map(|disk| Box::new(self.disk(disk, total)));
        let operation = operation_name(place.operation);

        let file_system = mount.map(|mount| mount.file_system.clone());
        let on_disk = disk
            .as_ref()
            .map(|disk| format!("{} {}", disk.medium, disk.name));
        let kind = file_system
            .iter()
            .cloned()
            .chain(on_disk)
            .collect::<Vec<_>>()
            .join(" on ");
        let path = dominant(&files, &directories).or(mount.map(|mount| mount.path.as_str()));
        let mut parts = vec![match path {
            Some(path) => format!("{path} ({kind})"),
            None if kind.is_empty() => "a file that was not identified".to_owned(),
            None => kind,
        }];
        parts.push(match total.bytes {
            0 => operation.to_owned(),
            moved => format!("{operation} of {}", bytes(moved)),
        });
        parts.extend(disk.as_ref().and_then(|disk| match disk.condition {
            DiskCondition::Throttled => Some("throttled".to_owned()),
            DiskCondition::Neighbour => Some("busy with another process".to_owned()),
            DiskCondition::Slow | DiskCondition::Unknown => None,
        }));
        let facts = Facts::Storage {
            mount: mount.map(|mount| mount.path.clone()),
            file_system,
            operation,
            bytes: total.bytes,
            files,
            directories,
            disk,
        };
        (parts.join(", "), facts)
    }

    fn disk(&self, disk: &Disk, total: &Total) -> DiskFacts {
        let catalog = &self.timeline.catalog;
        let used = &total.surroundings.disk;
        let is_held_back = used.waited_on_nothing * 2.0 > used.waited;
        let limit = self.disk_limit(total, disk).filter(|_| is_held_back);
        let condition = match limit {
            _ if self.timeline.start.sampled => DiskCondition::Unknown,
            Some(_) => DiskCondition::Throttled,
            None if is_held_back => DiskCondition::Unknown,
            None if used.neighbours_bytes * 2 > used.bytes => DiskCondition::Neighbour,
            None => DiskCondition::Slow,
        };
        let members: Vec<_> = disk
            .members
            .iter()
            .filter_map(|member| catalog.disks.get(member).copied())
            .collect();
        DiskFacts {
            name: disk.name.clone(),
            medium: medium(members.first().unwrap_or(&disk)),
            members: members.iter().map(|member| member.name.clone()).collect(),
            condition,
            limit: limit.map(|limit| format!("{}={}", limit.setting, limit.value)),
            limit_cgroup: limit.map(|limit| limit.cgroup.clone()),
            requests: used.latencies.summary(),
            bytes: used.bytes,
            neighbours_bytes: used.neighbours_bytes,
        }
    }

    fn disk_limit(&self, total: &Total, disk: &Disk) -> Option<&DiskLimit> {
        let limits = total.threads().into_iter();
        let limits = limits.filter_map(|id| {
            self.timeline
                .host
                .limits(&self.timeline.threads, id, total.latest)
        });
        limits
            .flat_map(|limits| &limits.disks)
            .find(|limit| serves(disk, limit.disk))
    }
}

fn medium(disk: &Disk) -> &'static str {
    match disk.rotational {
        _ if disk.name.starts_with("nvme") => "NVMe",
        _ if VIRTUAL_DISKS.iter().any(|kind| disk.name.starts_with(kind)) => "virtual disk",
        true => "HDD",
        false => "SSD",
    }
}
