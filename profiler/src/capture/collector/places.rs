//! Finds the mount and the disk of a file that the probes described, from `/proc` and `/sys` alone.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use procfs::process::{MountInfo, Process};

use super::wire;
use crate::capture::text_of;
use crate::recording::{Batch, Disk, File, Mount};

#[derive(Default)]
pub struct Places {
    /// By device number. A file system may be mounted in several places, in whole or in part.
    mounts: HashMap<u32, Vec<MountInfo>>,
    recorded_mounts: HashSet<u32>,
    recorded_disks: HashSet<u32>,
}

impl Places {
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
        batch.disks.push(Disk {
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
