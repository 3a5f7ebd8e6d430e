//! The machines that are emulated, and Debian's packages for each.

use std::path::PathBuf;

use anyhow::Result;
use xshell::Shell;

use crate::debian::{install_unless_present, unpack, unpack_for};

/// It gives every guest its programs, because its glibc is new enough for what any host builds.
const LATEST: &str = "trixie";
const BASICS: &str = "dash,coreutils,mount,util-linux,iproute2,python3,libgcc-s1";
const SERVICES: &str =
    "kmod,e2fsprogs,dmsetup,nfs-kernel-server,netbase,slurmd,slurmctld,slurm-client";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Machine {
    X86,
    Arm,
}

pub struct Guest {
    pub name: &'static str,
    release: &'static str,
    pub machine: Machine,
    /// Filters for the tests that it can run, and for those that `cargo xtask test` runs on it.
    pub all: &'static [&'static str],
    pub routine: &'static [&'static str],
}

pub const GUESTS: [Guest; 4] = [
    Guest {
        name: "5.10",
        release: "bullseye",
        machine: Machine::X86,
        all: &["anywhere::"],
        routine: &["anywhere::"],
    },
    Guest {
        name: "6.1",
        release: "bookworm",
        machine: Machine::X86,
        all: &["anywhere::", "probes::", "resources::", "slurm::"],
        routine: &["probes::"],
    },
    Guest {
        name: "6.12",
        release: LATEST,
        machine: Machine::X86,
        all: &["anywhere::", "probes::", "resources::", "slurm::"],
        routine: &[],
    },
    Guest {
        name: "6.12-aarch64",
        release: LATEST,
        machine: Machine::Arm,
        all: &["anywhere::", "probes::"],
        routine: &[],
    },
];

/// Unpacked packages.
pub struct Parts {
    pub emulator: PathBuf,
    pub programs: PathBuf,
    pub kernel: PathBuf,
}

impl Guest {
    pub fn fetch(&self, shell: &Shell) -> Result<Parts> {
        install_unless_present(shell, &["cpio"], "cpio")?;
        // Not the host's QEMU: under 7.2, switching a tracepoint on or off can hang the guest.
        Ok(match self.machine {
            Machine::X86 => Parts {
                emulator: unpack(shell, "qemu", LATEST, "qemu-system-x86")?,
                programs: unpack(shell, "programs", LATEST, &format!("{BASICS},{SERVICES}"))?,
                kernel: unpack(shell, self.name, self.release, "linux-image-cloud-amd64")?,
            },
            Machine::Arm => Parts {
                emulator: unpack(shell, "qemu-aarch64", LATEST, "qemu-system-arm")?,
                programs: unpack_for(shell, "arm64", "programs-aarch64", LATEST, BASICS)?,
                kernel: unpack_for(
                    shell,
                    "arm64",
                    self.name,
                    self.release,
                    "linux-image-cloud-arm64",
                )?,
            },
        })
    }
}
