//! Runs the tests. Everything is built as the user; only the end-to-end tests run as root.

use std::path::{Path, PathBuf};

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::debian::{install_unless_present, unpack};
use crate::{
    build, ebpf, install, nvidia, python, root_command, side_by_side, training, vm, wheel,
};

/// Modules of the end-to-end tests that leave a CPU free, and whose results don't depend on its staying so.
const UNDEMANDING: [&str; 13] = [
    "attach::",
    "big_node::",
    "containers::",
    "driver::",
    "faults::",
    "fuzz::",
    "job::",
    "money::",
    "parts::",
    "privileges::",
    "replays::",
    "shared_node::",
    "traces::",
];

pub fn run(shell: &Shell, filter: Option<&str>, all: bool) -> Result<()> {
    let prepare = |shell: &Shell| {
        training::install(shell)?;
        nvidia::setting(shell)?;
        fetch_for_end_to_end(shell)
    };
    let (prometheus, tests) =
        side_by_side(prepare, || build::executable(shell, "end_to_end", "dev"))?;
    let end_to_end = |filters: &[&str]| end_to_end(shell, &tests, &prometheus, filters);
    if let Some(filter) = filter {
        unit_tests(shell, Some(filter))?;
        return end_to_end(&[filter]);
    }
    let meanwhile = |shell: &Shell| {
        use_only_idle_cpus(shell)?;
        unit_tests(shell, None)?;
        ebpf::check(shell)?;
        vm::fetch(shell)?;
        build::check_aarch64(shell)
    };
    side_by_side(meanwhile, || end_to_end(&UNDEMANDING))?;
    end_to_end(&UNDEMANDING.map(|module| ["--skip", module]).concat())?;
    wheel::check(shell)?;
    install::from_checkout(shell)?;
    if all {
        vm::run(shell, None, None)?;
        install::from_git_and_package(shell)
    } else {
        vm::run_routine(shell)
    }
}

/// For this thread, and whatever it starts.
fn use_only_idle_cpus(shell: &Shell) -> Result<()> {
    let own = std::fs::read_link("/proc/thread-self")?;
    let thread = own.file_name().unwrap_or_default();
    Ok(cmd!(shell, "chrt --idle --pid 0 {thread}").run()?)
}

fn unit_tests(shell: &Shell, filter: Option<&str>) -> Result<()> {
    Ok(cmd!(
        shell,
        "cargo test --locked --package whyidle --package xtask -- {filter...}"
    )
    .run()?)
}

pub fn install_browser(shell: &Shell) -> Result<()> {
    install_unless_present(
        shell,
        &["chromium", "chromium-browser", "google-chrome"],
        "chromium",
    )
}

/// Gives the folder of Prometheus's programs.
fn fetch_for_end_to_end(shell: &Shell) -> Result<PathBuf> {
    install_unless_present(shell, &["sudo"], "sudo")?;
    install_unless_present(shell, &["script"], "bsdutils")?;
    install_unless_present(shell, &["tmux"], "tmux")?;
    install_browser(shell)?;
    // Only unpacked, because installing it would start a server on every address.
    Ok(unpack(shell, "prometheus", "bookworm", "prometheus")?.join("usr/bin"))
}

fn end_to_end(shell: &Shell, tests: &Path, prometheus: &Path, filters: &[&str]) -> Result<()> {
    // One job at a time: they would otherwise starve each other.
    root_command(shell)
        .arg(python::setting(shell)?)
        .arg(training::setting(shell)?)
        .arg(nvidia::setting(shell)?)
        .arg(format!("WHYIDLE_TEST_PROMETHEUS={}", prometheus.display()))
        .arg(tests)
        .arg("--test-threads=1")
        .args(filters)
        .run()?;
    Ok(())
}
