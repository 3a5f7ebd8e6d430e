//! Packs a guest's files, and makes the command that boots it.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use super::guests::{Machine, Parts};
use crate::{root_command, workspace};

const MODULES: &str = "virtio_pci virtio_blk loop ext4 crc32c_generic dm_mod nfsd nfsv4 sch_netem";

pub struct Image<'a> {
    pub machine: Machine,
    pub parts: Parts,
    pub tests: &'a Path,
    /// For the tests' executable.
    pub arguments: Vec<String>,
    pub gigabytes: u32,
    pub minutes: u32,
    /// A file system for the guest to read.
    pub disk: Option<&'a Path>,
}

impl Image<'_> {
    pub fn prepare(&self, shell: &Shell, scratch: &Path) -> Result<Command> {
        let Parts {
            emulator,
            programs,
            kernel,
        } = &self.parts;
        let boot = shell.read_dir(kernel.join("boot"))?;
        let version = boot
            .iter()
            .find_map(|file| file.file_name()?.to_str()?.strip_prefix("vmlinuz-"));
        let version = version.context("the package has no kernel")?;
        let (program, board, console, modules) = match self.machine {
            // NumPy needs more than the default processor has.
            Machine::X86 => (
                "qemu-system-x86_64",
                "-machine pc -cpu Nehalem",
                "ttyS0",
                MODULES,
            ),
            // Grace's own core is a Neoverse too, but emulating its pointer authentication is very slow.
            Machine::Arm => (
                "qemu-system-aarch64",
                "-machine virt -cpu neoverse-n1",
                "ttyAMA0",
                "",
            ),
        };
        let initramfs = scratch.join("initramfs");
        root_command(shell)
            .arg("sh")
            .arg(workspace().join("tests/vm/pack"))
            .args([programs, kernel, self.tests, &initramfs])
            .arg(version)
            .args(modules.split_whitespace())
            .run()?;
        let kernel = kernel.join(format!("boot/vmlinuz-{version}"));
        let line = format!(
            "console={console} quiet panic=-1 mitigations=off no_timer_check -- {}",
            self.arguments.join(" ")
        );
        let (usr, board, disks) = (emulator.join("usr"), board.split(' '), self.disks(scratch)?);
        let libraries = usr.join("lib/x86_64-linux-gnu");
        let (limit, memory) = (format!("{}m", self.minutes), format!("{}G", self.gigabytes));
        // Emulated, so that it runs the same with and without nested virtualisation.
        let mut qemu: Command = cmd!(
            shell,
            "timeout {limit} {libraries}/ld-linux-x86-64.so.2 --library-path {libraries}
             {usr}/bin/{program} -L {usr}/share/qemu -L {usr}/share/seabios {board...}
             -accel tcg -smp 2 -m {memory} -nic none -no-reboot
             -display none -serial stdio -kernel {kernel} -initrd {initramfs} -append {line}
             {disks...}"
        )
        .into();
        qemu.env("QEMU_MODULE_DIR", libraries.join("qemu"))
            .stdin(Stdio::null());
        Ok(qemu)
    }

    /// One for swap and one for device-mapper, both slow.
    fn disks(&self, scratch: &Path) -> Result<Vec<String>> {
        let drive = |path: &Path, more| {
            [
                "-drive".to_owned(),
                format!(
                    "file={},format=raw,if=virtio,cache=unsafe,{more}",
                    path.display()
                ),
            ]
        };
        let mut disks = Vec::new();
        for name in ["swap", "data"] {
            let path = scratch.join(name);
            std::fs::File::create(&path)?.set_len(256 << 20)?;
            disks.extend(drive(&path, "throttling.iops-read=50"));
        }
        disks.extend(
            self.disk
                .into_iter()
                .flat_map(|path| drive(path, "readonly=on")),
        );
        Ok(disks)
    }
}
