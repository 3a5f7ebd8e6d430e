//! Boots Debian's kernels in QEMU, and runs the tests that a host cannot: older kernels, aarch64, NFS,
//! version 2 of cgroups, Slurm, memory pressure and device-mapper.

mod guests;
mod image;

use std::fmt::Write;
use std::panic::resume_unwind;
use std::process::Command;
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::{build, python, root_command, training, workspace};
use guests::{GUESTS, Guest, Machine};
use image::Image;

/// What `tests/vm/init` prints last when every test has passed.
const SUCCESS: &str = "whyidle-vm: status 0";

/// For `run_routine`.
pub fn fetch(shell: &Shell) -> Result<()> {
    routine().try_for_each(|(guest, _)| guest.fetch(shell).map(drop))
}

fn routine() -> impl Iterator<Item = (&'static Guest, Vec<&'static str>)> {
    let wanted = GUESTS.iter().filter(|guest| !guest.routine.is_empty());
    wanted.map(|guest| (guest, guest.routine.to_vec()))
}

/// The oldest kernel that loads the probes, and one that does not.
pub fn run_routine(shell: &Shell) -> Result<()> {
    run_on(shell, routine().collect())
}

pub fn run(shell: &Shell, kernel: Option<&str>, filter: Option<&str>) -> Result<()> {
    let chosen = GUESTS
        .iter()
        .filter(|guest| kernel.is_none_or(|wanted| wanted == guest.name));
    let tests = |guest: &Guest| filter.map_or(guest.all.to_vec(), |filter| vec![filter]);
    let chosen: Vec<_> = chosen.map(|guest| (guest, tests(guest))).collect();
    ensure!(
        !chosen.is_empty(),
        "the kernels are {}",
        GUESTS.map(|guest| guest.name).join(", ")
    );
    run_on(shell, chosen)
}

fn run_on(shell: &Shell, chosen: Vec<(&Guest, Vec<&str>)>) -> Result<()> {
    let mut waiting = Vec::new();
    for (guest, filters) in chosen {
        let tests = match guest.machine {
            Machine::X86 => build::executable(shell, "in_vm", "dev")?,
            Machine::Arm => build::tests_for_aarch64(shell)?,
        };
        let image = Image {
            machine: guest.machine,
            parts: guest.fetch(shell)?,
            tests: &tests,
            arguments: filters.into_iter().map(str::to_owned).collect(),
            gigabytes: 2,
            minutes: 15,
            disk: None,
        };
        let scratch = tempfile::tempdir()?;
        waiting.push((guest.name, image.prepare(shell, scratch.path())?, scratch));
    }
    let waiting = Mutex::new(waiting.iter_mut());
    let next = || waiting.lock().ok()?.next();
    let failures = || {
        let guests = std::iter::from_fn(next);
        guests
            .filter_map(|(name, qemu, _)| (!passes(qemu)).then_some(*name))
            .collect::<Vec<_>>()
    };
    // Two at a time, since a guest mostly uses one CPU.
    let failed = std::thread::scope(|scope| {
        let other = scope.spawn(failures);
        [
            failures(),
            other.join().unwrap_or_else(|panic| resume_unwind(panic)),
        ]
        .concat()
    });
    ensure!(failed.is_empty(), "the tests failed on Linux {failed:?}");
    Ok(())
}

fn passes(qemu: &mut Command) -> bool {
    let printed = qemu.output().map_or_else(
        |error| error.to_string(),
        |output| String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned(),
    );
    println!("{printed}");
    printed.contains(SUCCESS)
}

/// The guest mounts the real programs and their Python at the paths that they have on the host.
pub fn soak(shell: &Shell, kernel: &str, runs: u32) -> Result<()> {
    let guest = GUESTS
        .iter()
        .find(|guest| guest.name == kernel && guest.all.contains(&"resources::"));
    let guest = guest.context("the kernels for this are 6.1 and 6.12")?;
    let (environment, interpreter) = (training::install(shell)?, python::interpreter(shell)?);
    let base = interpreter
        .ancestors()
        .nth(2)
        .context("Python has no prefix")?;
    let (tests, scratch) = (
        build::executable(shell, "in_vm", "dev")?,
        tempfile::tempdir_in(workspace().join("target"))?,
    );
    let (tree, disk) = (
        shell.create_dir(scratch.path().join("tree"))?,
        scratch.path().join("programs"),
    );
    let programs = workspace().join("tests/training");
    let mut folders = String::new();
    for folder in [&environment, base, &programs] {
        let copy = shell.create_dir(tree.join(folder.strip_prefix("/")?))?;
        cmd!(shell, "cp -alT {folder} {copy}").run()?;
        writeln!(folders, "{}", folder.display())?;
    }
    shell.write_file(tree.join("folders"), folders)?;
    root_command(shell)
        .args(["mkfs.ext4", "-q", "-d"])
        .args([&tree, &disk])
        .arg("8G")
        .run()?;
    let image = Image {
        machine: guest.machine,
        parts: guest.fetch(shell)?,
        tests: &tests,
        arguments: ["soak", "--nocapture"].map(str::to_owned).into(),
        gigabytes: 8,
        minutes: 15 * runs,
        disk: Some(&disk),
    };
    shell.write_file(
        scratch.path().join("settings"),
        format!(
            "WHYIDLE_TEST_TRAINING={}\nWHYIDLE_SOAK_RUNS={runs}\n",
            environment.display()
        ),
    )?;
    let mut qemu = image.prepare(shell, scratch.path())?;
    // Shown as it comes, in case the guest dies.
    let log = scratch.path().join("console");
    let console = qemu
        .stdout(std::process::Stdio::piped())
        .spawn()?
        .stdout
        .context("no console")?;
    Command::new("tee").arg(&log).stdin(console).status()?;
    ensure!(shell.read_file(log)?.contains(SUCCESS), "the soak failed");
    Ok(())
}
