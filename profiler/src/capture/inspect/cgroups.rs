//! Reads the limits that apply to a process, from either version of cgroups.

use std::path::{Path, PathBuf};

use crate::capture::device_number;
use crate::recording::{DiskLimit, Limit, Limits};

/// Version 1 spells "no limit" as a number near 2^63.
const UNLIMITED_MEMORY: u64 = 1 << 60;
const DISK_SETTINGS: [(&str, &str); 4] = [
    ("rbps", "blkio.throttle.read_bps_device"),
    ("wbps", "blkio.throttle.write_bps_device"),
    ("riops", "blkio.throttle.read_iops_device"),
    ("wiops", "blkio.throttle.write_iops_device"),
];

struct Hierarchy {
    /// Version 2 has one, which is empty.
    controllers: Vec<String>,
    /// The cgroup that is mounted; in a container, not the top one.
    root: PathBuf,
    mount_point: PathBuf,
}

pub struct Hierarchies(Vec<Hierarchy>);

impl Hierarchies {
    pub fn mounted() -> Self {
        let mounts = procfs::process::Process::myself().and_then(|own| own.mountinfo());
        let hierarchies = mounts.into_iter().flatten().filter_map(|mount| {
            let controllers = match mount.fs_type.as_str() {
                "cgroup" => mount.super_options.into_keys().collect(),
                "cgroup2" => vec![String::new()],
                _ => return None,
            };
            Some(Hierarchy {
                controllers,
                root: mount.root.into(),
                mount_point: mount.mount_point,
            })
        });
        Self(hierarchies.collect())
    }

    /// `membership` is the text of `/proc/PID/cgroup`.
    pub fn limits(&self, membership: &str) -> Limits {
        let mut limits = Limits::default();
        for line in membership.lines() {
            let Some((controllers, path)) = line
                .split_once(':')
                .and_then(|(_, rest)| rest.split_once(':'))
            else {
                continue;
            };
            let mut wanted = controllers
                .split(',')
                .filter(|each| ["", "cpu", "cpuset", "memory", "blkio"].contains(each));
            let Some(hierarchy) = wanted.find_map(|controller| self.with(controller)) else {
                continue;
            };
            for cgroup in Path::new(path).ancestors() {
                if let Ok(within) = cgroup.strip_prefix(&hierarchy.root) {
                    tighten(
                        &mut limits,
                        &hierarchy.mount_point.join(within),
                        &cgroup.to_string_lossy(),
                    );
                }
            }
        }
        limits
    }

    pub fn throttled_periods(&self, cgroup: &str) -> Option<u64> {
        self.sum("cpu", cgroup, &["nr_throttled"])
    }

    /// What cannot be dropped to make room, under the names of both versions.
    pub fn memory_held(&self, cgroup: &str) -> Option<u64> {
        let in_first = self.sum("memory", cgroup, &["total_rss", "total_shmem"]);
        in_first.or_else(|| self.sum("memory", cgroup, &["anon", "shmem"]))
    }

    /// Of some lines of a controller's statistics.
    fn sum(&self, controller: &str, cgroup: &str, keys: &[&str]) -> Option<u64> {
        let hierarchy = self.with(controller).or(self.with(""))?;
        let within = Path::new(cgroup).strip_prefix(&hierarchy.root).ok()?;
        let folder = hierarchy.mount_point.join(within);
        let statistics = std::fs::read_to_string(folder.join(format!("{controller}.stat"))).ok()?;
        let lines = statistics.lines().filter_map(|line| line.split_once(' '));
        let chosen = lines.filter(|(key, _)| keys.contains(key));
        chosen
            .filter_map(|(_, value)| value.parse().ok())
            .reduce(u64::saturating_add)
    }

    fn with(&self, controller: &str) -> Option<&Hierarchy> {
        self.0
            .iter()
            .find(|hierarchy| hierarchy.controllers.iter().any(|each| each == controller))
    }
}

/// From `0-3,8`.
fn cpu_list(text: &str) -> Vec<u32> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse::<u16>().ok()?..=last.parse().ok()?)
    };
    text.trim()
        .split(',')
        .filter_map(range)
        .flatten()
        .map(u32::from)
        .collect()
}

fn tighten(limits: &mut Limits, folder: &Path, cgroup: &str) {
    let read = |file: &str| std::fs::read_to_string(folder.join(file)).unwrap_or_default();
    let number = |text: &str| text.trim().parse::<u64>().ok();
    let lower = |limit: &mut Option<Limit>, value: Option<u64>| {
        if let Some(value) =
            value.filter(|&value| limit.as_ref().is_none_or(|old| value < old.value))
        {
            *limit = Some(Limit {
                cgroup: cgroup.to_owned(),
                value,
            });
        }
    };
    let share = |quota: &str, period: &str| {
        number(quota)?
            .saturating_mul(1000)
            .checked_div(number(period)?)
    };
    lower(
        &mut limits.cpu,
        read("cpu.max")
            .split_once(' ')
            .and_then(|(quota, period)| share(quota, period)),
    );
    lower(
        &mut limits.cpu,
        share(&read("cpu.cfs_quota_us"), &read("cpu.cfs_period_us")),
    );
    for file in ["memory.max", "memory.high", "memory.limit_in_bytes"] {
        lower(
            &mut limits.memory,
            number(&read(file)).filter(|&bytes| bytes < UNLIMITED_MEMORY),
        );
    }

    // The innermost is the narrowest.
    if limits.cpuset.is_empty() {
        limits.cpuset = cpu_list(&(read("cpuset.cpus.effective") + &read("cpuset.effective_cpus")));
    }

    let mut add_disk = |device: &str, setting: &str, value: &str| {
        if let Some((disk, value)) = device_number(device).zip(number(value)) {
            limits.disks.push(DiskLimit {
                cgroup: cgroup.to_owned(),
                disk,
                setting: setting.to_owned(),
                value,
            });
        }
    };
    for (device, settings) in read("io.max")
        .lines()
        .filter_map(|line| line.split_once(' '))
    {
        for (setting, value) in settings.split(' ').filter_map(|each| each.split_once('=')) {
            add_disk(device, setting, value);
        }
    }
    for (setting, file) in DISK_SETTINGS {
        for (device, value) in read(file).lines().filter_map(|line| line.split_once(' ')) {
            add_disk(device, setting, value);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_2_gives_the_tightest_limit_of_any_ancestor() {
        let mount = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(mount.path().join("pod/job")).unwrap();
        for (file, text) in [
            ("pod/cpu.max", "150000 100000\n"),
            ("pod/memory.max", "max\n"),
            (
                "pod/io.max",
                "8:16 rbps=2097152 wbps=max riops=max wiops=max\n",
            ),
            ("pod/job/cpu.max", "400000 100000\n"),
            ("pod/job/memory.high", "1024\n"),
        ] {
            std::fs::write(mount.path().join(file), text).unwrap();
        }
        let hierarchies = Hierarchies(vec![Hierarchy {
            controllers: vec![String::new()],
            root: "/".into(),
            mount_point: mount.path().to_owned(),
        }]);
        let limits = hierarchies.limits("0::/pod/job\n");
        let limit = |cgroup: &str, value| {
            Some(Limit {
                cgroup: cgroup.to_owned(),
                value,
            })
        };
        assert_eq!(
            (limits.cpu, limits.memory),
            (limit("/pod", 1500), limit("/pod/job", 1024))
        );
        let disks: Vec<_> = limits
            .disks
            .iter()
            .map(|each| (each.disk, &*each.setting, each.value))
            .collect();
        assert_eq!(disks, [(8 << 20 | 16, "rbps", 2_097_152)]);
    }
}
