//! Boots Debian's kernels in QEMU, and runs the tests that a host cannot: older kernels, NFS,
//! version 2 of cgroups, memory pressure and device-mapper.

use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::debian::{install_unless_present, unpack};
use crate::{build, root_command, workspace};

/// Debian releases, and the kernel that each has. The last also gives the guest its programs,
/// because its glibc is new enough for what any host builds.
const RELEASES: [(&str, &str); 2] = [("bookworm", "6.1"), ("trixie", "6.12")];
const PROGRAMS: &str = "dash,coreutils,mount,util-linux,kmod,e2fsprogs,dmsetup,iproute2,\
                        nfs-kernel-server,netbase,python3,libgcc-s1";
const MODULES: [&str; 9] = [
    "virtio_pci",
    "virtio_blk",
    "loop",
    "ext4",
    "crc32c_generic",
    "dm_mod",
    "nfsd",
    "nfsv4",
    "sch_netem",
];
/// What `tests/vm/init` prints last when every test has passed.
const SUCCESS: &str = "whyidle-vm: status 0";
/// An emulated CPU can run a breakpoint that another has already patched out of a tracepoint.
/// Emulating both on one thread avoids that, but distorts the times that the tests check.
const EMULATORS_FAULT: &str = "Oops: int3";
const MOST_BOOTS: usize = 3;

/// Gives the guest's programs, and each release's kernel.
pub fn fetch(shell: &Shell) -> Result<(PathBuf, Vec<PathBuf>)> {
    install_unless_present(shell, &["qemu-system-x86_64"], "qemu-system-x86")?;
    install_unless_present(shell, &["cpio"], "cpio")?;
    let kernels = RELEASES
        .iter()
        .map(|(release, version)| unpack(shell, version, release, "linux-image-cloud-amd64"));
    Ok((
        unpack(shell, "programs", RELEASES[1].0, PROGRAMS)?,
        kernels.collect::<Result<_>>()?,
    ))
}

pub fn run(shell: &Shell, kernel: Option<&str>, filter: Option<&str>) -> Result<()> {
    let (programs, kernels) = fetch(shell)?;
    let chosen: Vec<_> = RELEASES
        .iter()
        .zip(kernels)
        .filter(|((_, version), _)| kernel.is_none_or(|wanted| wanted == *version))
        .collect();
    ensure!(!chosen.is_empty(), "the kernels are 6.1 and 6.12");
    let tests = build::executable(shell, "in_vm", "dev")?;
    let mut guests = Vec::new();
    for ((_, version), kernel) in chosen {
        let scratch = tempfile::tempdir()?;
        let image = Image {
            programs: &programs,
            kernel: &kernel,
            tests: &tests,
        };
        guests.push((
            version,
            image.prepare(shell, scratch.path(), filter.unwrap_or_default())?,
            scratch,
        ));
    }
    // Side by side, since a guest mostly uses one CPU.
    let consoles = std::thread::scope(|scope| {
        let booting: Vec<_> = guests
            .iter_mut()
            .map(|(_, qemu, _)| scope.spawn(|| boot(qemu)))
            .collect();
        let joined = booting
            .into_iter()
            .map(|each| each.join().unwrap_or_else(|panic| resume_unwind(panic)));
        joined.collect::<Result<Vec<_>>>()
    })?;
    let mut failed: Vec<&str> = Vec::new();
    for (console, (version, ..)) in consoles.iter().zip(&guests) {
        println!("{console}");
        failed.extend((!console.contains(SUCCESS)).then_some(**version));
    }
    ensure!(failed.is_empty(), "the tests failed on Linux {failed:?}");
    Ok(())
}

/// Gives what the guest printed.
fn boot(qemu: &mut Command) -> Result<String> {
    let mut console = String::new();
    for _ in 0..MOST_BOOTS {
        console = String::from_utf8_lossy(&qemu.spawn()?.wait_with_output()?.stdout).into_owned();
        if !console.contains(EMULATORS_FAULT) {
            break;
        }
        eprintln!("the emulator ran a stale breakpoint, and the guest panicked");
    }
    Ok(console)
}

struct Image<'a> {
    programs: &'a Path,
    kernel: &'a Path,
    tests: &'a Path,
}

impl Image<'_> {
    /// Gives the command that boots it.
    fn prepare(&self, shell: &Shell, scratch: &Path, filter: &str) -> Result<Command> {
        let boot = shell.read_dir(self.kernel.join("boot"))?;
        let version = boot
            .iter()
            .find_map(|file| file.file_name()?.to_str()?.strip_prefix("vmlinuz-"));
        let version = version.context("the package has no kernel")?;
        let initramfs = scratch.join("initramfs");
        root_command(shell)
            .arg("sh")
            .arg(workspace().join("tests/vm/pack"))
            .args([self.programs, self.kernel, self.tests, &initramfs])
            .arg(version)
            .args(MODULES)
            .run()?;
        // One for swap and one for device-mapper, both slow.
        let mut disks = Vec::new();
        for name in ["swap", "data"] {
            let path = scratch.join(name);
            std::fs::File::create(&path)?.set_len(256 << 20)?;
            disks.push("-drive".to_owned());
            disks.push(format!(
                "file={},format=raw,if=virtio,cache=unsafe,throttling.iops-read=50",
                path.display()
            ));
        }
        let kernel = self.kernel.join(format!("boot/vmlinuz-{version}"));
        let line = format!("console=ttyS0 quiet panic=-1 mitigations=off -- {filter}");
        // Emulated, so that it runs the same with and without nested virtualisation.
        let mut qemu: Command = cmd!(
            shell,
            "timeout 900 qemu-system-x86_64 -accel tcg -smp 2 -m 2G -nic none -no-reboot
             -display none -serial stdio -kernel {kernel} -initrd {initramfs} -append {line}
             {disks...}"
        )
        .into();
        qemu.stdin(Stdio::null()).stdout(Stdio::piped());
        Ok(qemu)
    }
}
