//! Finds the mount and the disk of a file that the probes described, from `/proc` and `/sys` alone.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use aya::maps::MapData;
use procfs::process::{MountInfo, Process};

use super::wire;
use crate::capture::{device_number, text_of};
use crate::recording::{Batch, Disk, File, Mount};

pub struct Places {
    watched_disks: aya::maps::HashMap<MapData, u32, u8>,
    /// By device number. A file system may be mounted in several places, in whole or in part.
    mounts: HashMap<u32, Vec<MountInfo>>,
    recorded_mounts: HashSet<u32>,
    recorded_disks: HashSet<u32>,
}

impl Places {
    pub fn new(watched_disks: aya::maps::HashMap<MapData, u32, u8>) -> Self {
        Self {
            watched_disks,
            mounts: HashMap::new(),
            recorded_mounts: HashSet::new(),
            recorded_disks: HashSet::new(),
        }
    }

    pub fn record_file(&mut self, event: &wire::File, batch: &mut Batch) {
        let names = event
            .names
            .get(..event.names_len as usize)
            .unwrap_or_default();
        let names = names
            .rsplit(|&byte| byte == 0)
            .filter(|name| !name.is_empty());
        let mut within = PathBuf::from(if event.complete == 0 { "…" } else { "/" });
        within.extend(names.map(text_of));

        let mounts = self.mounts.entry(event.device);
        let mounts = mounts.or_insert_with(|| mounts_of(event.device, event.pid));
        let holder = mounts
            .iter()
            .filter_map(|mount| Some((mount, within.strip_prefix(unescape(&mount.root)).ok()?)))
            .min_by_key(|(_, rest)| rest.as_os_str().len());
        let path = match holder {
            Some((mount, rest)) => mount_point(mount).join(rest).components().collect(),
            None if event.complete == 0 => within.clone(),
            None => Path::new("…").join(within.strip_prefix("/").unwrap_or(&within)),
        };
        let mount = holder.map(|(mount, _)| mount).or(mounts.first());
        // The kernel's mount ids start at 0, which in a recording means none.
        let id = mount.map_or(0, |mount| mount.mnt_id as u32 + 1);
        if let Some(mount) = mount
            && self.recorded_mounts.insert(id)
        {
            batch.mounts.push(Mount {
                id,
                path: mount_point(mount).to_string_lossy().into_owned(),
                file_system: mount.fs_type.clone(),
            });
        }
        batch.files.push(File {
            key: event.key,
            path: path.to_string_lossy().into_owned(),
            mount: id,
            disk: event.disk,
            is_directory: event.is_directory != 0,
        });
        self.record_disk(event.disk, batch);
    }

    pub fn record_disk(&mut self, device: u32, batch: &mut Batch) {
        if device == 0 || !self.recorded_disks.insert(device) {
            return;
        }
        let folder = Path::new("/sys/dev/block").join(major_minor(device));
        let target = folder.read_link().unwrap_or_else(|_| folder.clone());
        let rotational = std::fs::read(folder.join("queue/rotational")).unwrap_or_default();
        let members = members_of(&folder);
        for &member in &members {
            // A stacked device passes I/O on without making requests of its own.
            let _ = self.watched_disks.insert(member, 0, 0);
            self.record_disk(member, batch);
        }
        batch.disks.push(Disk {
            members,
            device,
            name: target
                .file_name()
                .unwrap_or_default()
                .to_string_lossy()
                .into_owned(),
            rotational: rotational.starts_with(b"1"),
        });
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
        let mut below = below.path();
        if below.join("partition").exists() {
            below.push("..");
        }
        let deeper = members_of(&below);
        if deeper.is_empty() {
            let number = std::fs::read_to_string(below.join("dev")).unwrap_or_default();
            members.extend(device_number(&number));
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

/// As the process sees them, or as the collector does if the process is gone.
fn mounts_of(device: u32, pid: u32) -> Vec<MountInfo> {
    let seen_by = |process: procfs::ProcResult<Process>| process?.mountinfo();
    let mounts = seen_by(Process::new(pid as i32)).or_else(|_| seen_by(Process::myself()));
    let wanted = major_minor(device);
    let mounts = mounts.into_iter().flatten();
    mounts.filter(|mount| mount.majmin == wanted).collect()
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
        assert_eq!(super::members_of(&at("dm-0")), [8 << 20, 8 << 20 | 16]);
    }
}
