//! Finds the mount and the disk of a file from `/proc` and `/sys` alone. The file itself is never
//! touched, since it may be on the very mount that is stuck.

use std::collections::{HashMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use procfs::process::MountInfo;

use super::{device_number, text_of};
use crate::recording::{Batch, Disk, Mount};

const TABLE_LIFETIME: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Places {
    /// By mount namespace, with the time of reading.
    tables: HashMap<u64, (Instant, Vec<MountInfo>)>,
    /// For a process that is gone by the time that its file is described.
    latest_namespace: u64,
    /// The kernel reuses its own ids.
    mount_ids: HashMap<(String, PathBuf), u32>,
    /// Each mount and device that a table has lacked. The kernel's internal mounts are in none.
    missed: HashSet<(u32, u32)>,
    recorded_disks: HashSet<u32>,
}

impl Places {
    fn mounts_seen_by(&mut self, pid: u32) -> &[MountInfo] {
        if let Ok(namespace) = std::fs::metadata(format!("/proc/{pid}/ns/mnt")) {
            self.latest_namespace = namespace.ino();
            self.tables
                .retain(|_, (read, _)| read.elapsed() < TABLE_LIFETIME);
        }
        let read = || {
            (
                Instant::now(),
                mount_table(&pid.to_string())
                    .or_else(|| mount_table("self"))
                    .unwrap_or_default(),
            )
        };
        &self
            .tables
            .entry(self.latest_namespace)
            .or_insert_with(read)
            .1
    }

    /// A container's runtime or an automounter may have made a mount since the table was read.
    fn read_mounts_again(&mut self, pid: u32) {
        if let Some(table) = mount_table(&pid.to_string()).filter(|table| !table.is_empty()) {
            self.tables
                .insert(self.latest_namespace, (Instant::now(), table));
        }
    }

    /// From a path within a file system to the path that the process sees, and the id of its mount.
    /// A file system may be mounted in several places, in whole or in part.
    pub fn place_on_device(
        &mut self,
        pid: u32,
        device: u32,
        used_mount: u32,
        within: &Path,
        batch: &mut Batch,
    ) -> (String, u32) {
        let wanted = major_minor(device);
        let is_used =
            |mount: &MountInfo| mount.mnt_id as u32 == used_mount && mount.majmin == wanted;
        if !self.mounts_seen_by(pid).iter().any(is_used) && self.missed.insert((used_mount, device))
        {
            self.read_mounts_again(pid);
        }
        let mut mounts = self
            .mounts_seen_by(pid)
            .iter()
            .filter(|mount| mount.majmin == wanted);
        let holder = mounts
            .clone()
            .filter_map(|mount| Some((mount, within.strip_prefix(unescape(&mount.root)).ok()?)))
            .min_by_key(|(mount, rest)| {
                (mount.mnt_id as u32 != used_mount, rest.as_os_str().len())
            });
        let path = match (holder, within.strip_prefix("/")) {
            (Some((mount, rest)), _) => mount_point(mount).join(rest).components().collect(),
            (None, Ok(rest)) => Path::new("…").join(rest),
            (None, Err(_)) => within.to_owned(),
        };
        let mount = holder.map(|(mount, _)| mount).or(mounts.next()).cloned();
        (
            path.to_string_lossy().into_owned(),
            mount.map_or(0, |mount| self.record_mount(&mount, batch)),
        )
    }

    /// The id of the mount that holds a path as the process sees it, and the disk under it or 0.
    pub fn mount_of_path(&mut self, pid: u32, path: &Path, batch: &mut Batch) -> (u32, u32) {
        let holder = holder_of(path, self.mounts_seen_by(pid));
        if holder.is_some_and(|mount| mount.fs_type == "autofs") {
            self.read_mounts_again(pid);
        }
        let Some(mount) = holder_of(path, self.mounts_seen_by(pid)).cloned() else {
            return (0, 0);
        };
        let disk =
            number_of(&whole_disk(Path::new("/sys/dev/block").join(&mount.majmin))).unwrap_or(0);
        self.record_disk(disk, batch);
        (self.record_mount(&mount, batch), disk)
    }

    fn record_mount(&mut self, mount: &MountInfo, batch: &mut Batch) -> u32 {
        let id = self.mount_ids.len() as u32 + 1;
        *self
            .mount_ids
            .entry((mount.majmin.clone(), mount.mount_point.clone()))
            .or_insert_with(|| {
                batch.mounts.push(Mount {
                    id,
                    path: mount_point(mount).to_string_lossy().into_owned(),
                    file_system: mount.fs_type.clone(),
                });
                id
            })
    }

    pub fn record_disk(&mut self, device: u32, batch: &mut Batch) {
        if device == 0 || !self.recorded_disks.insert(device) {
            return;
        }
        let folder = Path::new("/sys/dev/block").join(major_minor(device));
        let statistics = std::fs::read_to_string("/proc/diskstats").unwrap_or_default();
        let (name, paths) = name_and_paths(&statistics, device);
        let rotational = std::fs::read(folder.join("queue/rotational")).unwrap_or_default();
        let mut members = members_of(&folder);
        let below = members
            .iter()
            .flat_map(|&member| name_and_paths(&statistics, member).1);
        members.extend(below.chain(paths).collect::<Vec<_>>());
        for &member in &members {
            self.record_disk(member, batch);
        }
        batch.disks.push(Disk {
            members,
            device,
            name,
            rotational: rotational.starts_with(b"1"),
        });
    }
}

/// Of mounts on one point, the last hides the others.
fn holder_of<'a>(path: &Path, mounts: &'a [MountInfo]) -> Option<&'a MountInfo> {
    let holders = mounts
        .iter()
        .filter(|mount| path.starts_with(mount_point(mount)));
    holders.max_by_key(|mount| mount.mount_point.as_os_str().len())
}

/// From the text of `/proc/diskstats`. Under native multipath, the requests for `nvme0n1` go to paths
/// such as `nvme0c1n1`, which `/sys/dev` hides. A path goes by its namespace's name.
fn name_and_paths(statistics: &str, device: u32) -> (String, Vec<u32>) {
    let disks = statistics.lines().filter_map(|line| {
        let mut words = line.split_whitespace();
        let (number, name) = (
            device_number(&format!("{}:{}", words.next()?, words.next()?))?,
            words.next()?,
        );
        let of_path = name.strip_prefix("nvme").and_then(|rest| {
            let (subsystem, rest) = rest.split_once('c')?;
            Some(format!("nvme{subsystem}n{}", rest.split_once('n')?.1))
        });
        Some((
            number,
            of_path.is_some(),
            of_path.unwrap_or(name.to_owned()),
        ))
    });
    match disks.clone().find(|disk| disk.0 == device) {
        None => (major_minor(device), Vec::new()),
        Some((_, is_path, name)) => {
            let paths = disks.filter(|disk| !is_path && disk.0 != 0 && disk.1 && disk.2 == name);
            let paths = paths.map(|disk| disk.0).collect();
            (name, paths)
        }
    }
}

/// The whole disks at the bottom of a stack of device-mapper and md devices.
fn members_of(folder: &Path) -> Vec<u32> {
    let mut members = Vec::new();
    for below in folder
        .join("slaves")
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
    {
        let below = whole_disk(below.path());
        let deeper = members_of(&below);
        if deeper.is_empty() {
            members.extend(number_of(&below));
        }
        members.extend(deeper);
    }
    members.sort_unstable();
    members.dedup();
    members
}

fn major_minor(device: u32) -> String {
    format!("{}:{}", device >> 20, device & 0xf_ffff)
}

fn whole_disk(folder: PathBuf) -> PathBuf {
    if folder.join("partition").exists() {
        folder.join("..")
    } else {
        folder
    }
}

fn number_of(folder: &Path) -> Option<u32> {
    device_number(&std::fs::read_to_string(folder.join("dev")).ok()?)
}

/// Line by line, so that one odd name does not hide every mount.
fn mount_table(process: &str) -> Option<Vec<MountInfo>> {
    let table = text_of(&std::fs::read(format!("/proc/{process}/mountinfo")).ok()?);
    Some(
        table
            .lines()
            .filter_map(|line| MountInfo::from_line(line).ok())
            .collect(),
    )
}

fn mount_point(mount: &MountInfo) -> PathBuf {
    unescape(&mount.mount_point.to_string_lossy()).into()
}

fn unescape(path: &str) -> String {
    [
        ("\\040", " "),
        ("\\011", "\t"),
        ("\\012", "\n"),
        ("\\134", "\\"),
    ]
    .iter()
    .fold(path.to_owned(), |path, (code, letter)| {
        path.replace(code, letter)
    })
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_path_under_an_automounter_gets_the_mount_that_was_made_for_it() {
        let (mut places, mut batch) = (Places::default(), Batch::default());
        let pid = std::process::id();
        places.mounts_seen_by(pid);
        let before = MountInfo::from_line("9 1 0:9 / /proc rw - autofs map rw").unwrap();
        places.tables.values_mut().next().unwrap().1 = vec![before];
        places.mount_of_path(pid, Path::new("/proc/self/stat"), &mut batch);
        assert_eq!(batch.mounts[0].file_system, "proc");
    }

    #[test]
    fn an_nvme_namespace_leads_to_its_hidden_paths() {
        let statistics = " 259 0 nvme0c0n1 5\n 259 1 nvme0n1 0\n 259 2 nvme0c1n1 7\n 259 3 nvme0c0n2 7\n 8 0 sdc 1\n";
        let of = |device| name_and_paths(statistics, device);
        assert_eq!(
            of(259 << 20 | 1),
            ("nvme0n1".to_owned(), vec![259 << 20, 259 << 20 | 2])
        );
        assert_eq!(of(259 << 20 | 2), ("nvme0n1".to_owned(), Vec::new()));
        assert_eq!(of(8 << 20), ("sdc".to_owned(), Vec::new()));
    }

    #[test]
    fn a_volume_on_a_mirror_of_a_partition_and_a_disk_leads_to_both_disks() {
        let sys = tempfile::tempdir().unwrap();
        let at = |path: &str| sys.path().join(path);
        for (device, number) in [
            ("dm-0", "253:0"),
            ("md0", "9:0"),
            ("sda", "8:0"),
            ("sda/sda1", "8:1"),
            ("sdb", "8:16"),
        ] {
            std::fs::create_dir_all(at(device).join("slaves")).unwrap();
            std::fs::write(at(device).join("dev"), format!("{number}\n")).unwrap();
        }
        std::fs::write(at("sda/sda1/partition"), "1").unwrap();
        for (link, device) in [
            ("dm-0/slaves/md0", "md0"),
            ("md0/slaves/sda1", "sda/sda1"),
            ("md0/slaves/sdb", "sdb"),
        ] {
            symlink(at(device), at(link)).unwrap();
        }
        assert_eq!(members_of(&at("dm-0")), [8 << 20, 8 << 20 | 16]);
    }
}
