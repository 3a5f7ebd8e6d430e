//! An ext4 file system on a loop device, with shards for a loader to read.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::Command;

use crate::{Rig, must_run};

const SHARDS: usize = 16;
const SHARD_BYTES: usize = 4 << 20;

pub struct LoopDisk {
    mount: PathBuf,
    overlay: Option<PathBuf>,
}

impl LoopDisk {
    /// It is mounted on `data` in the rig's folder.
    pub fn new(rig: &Rig) -> Self {
        let (image, mount) = (rig.path("disk.img"), rig.path("data"));
        File::create(&image).unwrap().set_len(512 << 20).unwrap();
        must_run(
            Command::new("mkfs.ext4")
                .args(["-q", "-E", "lazy_itable_init=0,lazy_journal_init=0"])
                .arg(&image),
        );
        std::fs::create_dir(&mount).unwrap();
        // A device that `mount` sets up goes away with the mount.
        must_run(
            Command::new("mount")
                .args(["-o", "loop,noatime"])
                .args([&image, &mount]),
        );
        let disk = Self {
            mount,
            overlay: None,
        };
        for number in 0..SHARDS {
            let path = disk.mount.join(format!("shard-{number:02}"));
            std::fs::write(&path, vec![1; SHARD_BYTES]).unwrap();
            File::open(path).unwrap().sync_all().unwrap();
        }
        disk
    }

    /// Mounts an overlay of the disk on `merged` in the rig's folder, as a container would have.
    pub fn add_overlay(&mut self, rig: &Rig) {
        for folder in ["upper", "work", "merged"] {
            std::fs::create_dir(rig.path(folder)).unwrap();
        }
        let layers = "lowerdir=data,upperdir=upper,workdir=work";
        must_run(
            rig.command("mount")
                .args(["-t", "overlay", "overlay", "-o", layers, "merged"]),
        );
        self.overlay = Some(rig.path("merged"));
    }

    /// `MAJOR:MINOR`
    pub fn device(&self) -> String {
        let device = self.mount.metadata().unwrap().dev();
        format!("{}:{}", libc::major(device), libc::minor(device))
    }
}

impl Drop for LoopDisk {
    fn drop(&mut self) {
        let _ = Command::new("umount")
            .arg("--lazy")
            .args(&self.overlay)
            .arg(&self.mount)
            .status();
    }
}
