//! Boots Debian's kernels in QEMU, and runs the tests that a host cannot: older kernels, NFS,
//! version 2 of cgroups, memory pressure and device-mapper.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::{apt_install, build, is_on_path, root_command, tools, workspace};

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

pub fn run(shell: &Shell, kernel: Option<&str>, filter: Option<&str>) -> Result<()> {
    for (program, package) in [
        ("qemu-system-x86_64", "qemu-system-x86"),
        ("mmdebstrap", "mmdebstrap"),
        ("cpio", "cpio"),
    ] {
        if !is_on_path(program) {
            apt_install(shell, package)?;
        }
    }
    let chosen: Vec<_> = RELEASES
        .iter()
        .filter(|(_, version)| kernel.is_none_or(|wanted| wanted == *version))
        .collect();
    ensure!(!chosen.is_empty(), "the kernels are 6.1 and 6.12");
    let programs = unpack(shell, "programs", RELEASES[1].0, PROGRAMS)?;
    let tests = build::executable(shell, "in_vm", "dev")?;
    for (release, version) in chosen {
        let kernel = unpack(shell, version, release, "linux-image-cloud-amd64")?;
        let scratch = tempfile::tempdir()?;
        let image = Image {
            programs: &programs,
            kernel: &kernel,
            tests: &tests,
        };
        image
            .boot(shell, scratch.path(), filter.unwrap_or_default())
            .with_context(|| format!("on Linux {version}"))?;
    }
    Ok(())
}

/// Unpacks packages and what they depend on, without running any of their scripts.
fn unpack(shell: &Shell, name: &str, release: &str, packages: &str) -> Result<PathBuf> {
    let root = tools().join(format!("vm-{name}"));
    let complete = tools().join(format!("vm-{name}.complete"));
    if shell.read_file(&complete).ok().as_deref() != Some(packages) {
        if !Path::new("/usr/share/keyrings/debian-archive-keyring.gpg").exists() {
            apt_install(shell, "debian-archive-keyring")?;
        }
        shell.create_dir(tools())?;
        root_command(shell).args(["rm", "-rf"]).arg(&root).run()?;
        root_command(shell)
            .args([
                "mmdebstrap",
                "--quiet",
                "--variant=extract",
                &format!("--include={packages}"),
                release,
            ])
            .arg(&root)
            .arg("http://deb.debian.org/debian")
            .run()?;
        shell.write_file(complete, packages)?;
    }
    Ok(root)
}

struct Image<'a> {
    programs: &'a Path,
    kernel: &'a Path,
    tests: &'a Path,
}

impl Image<'_> {
    fn boot(&self, shell: &Shell, scratch: &Path, filter: &str) -> Result<()> {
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
        let console = cmd!(
            shell,
            "timeout 600 qemu-system-x86_64 -accel tcg -smp 2 -m 2G -nic none -no-reboot
             -display none -serial stdio -kernel {kernel} -initrd {initramfs} -append {line}
             {disks...}"
        )
        .ignore_status()
        .output()?;
        let console =
            String::from_utf8_lossy(&[console.stdout, console.stderr].concat()).into_owned();
        println!("{console}");
        ensure!(console.contains(SUCCESS), "the tests failed");
        Ok(())
    }
}
