//! Runs every test. Everything is built as the user; only the end-to-end tests run as root.

use std::path::{Path, PathBuf};

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::debian::{install_unless_present, unpack};
use crate::{
    build, ebpf, install, nvidia, python, root_command, side_by_side, training, vm, wheel,
};

pub fn run(shell: &Shell, filter: Option<&str>) -> Result<()> {
    let prepare = |shell: &Shell| {
        if filter.is_none() {
            vm::fetch(shell)?;
            ebpf::check(shell)?;
        }
        training::install(shell)?;
        nvidia::setting(shell)?;
        fetch_for_end_to_end(shell)
    };
    let (prometheus, tests) = side_by_side(prepare, || {
        cmd!(
            shell,
            "cargo test --locked --package whyidle --package xtask -- {filter...}"
        )
        .run()?;
        build::executable(shell, "end_to_end", "dev")
    })?;
    if filter.is_none() {
        wheel::check(shell)?;
    }
    end_to_end(shell, &tests, &prometheus, filter)?;
    if filter.is_none() {
        vm::run(shell, None, None)?;
        install::check(shell)?;
    }
    Ok(())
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

fn end_to_end(shell: &Shell, tests: &Path, prometheus: &Path, filter: Option<&str>) -> Result<()> {
    // One job at a time: they would otherwise starve each other.
    root_command(shell)
        .arg(python::setting(shell)?)
        .arg(training::setting(shell)?)
        .arg(nvidia::setting(shell)?)
        .arg(format!("WHYIDLE_TEST_PROMETHEUS={}", prometheus.display()))
        .arg(tests)
        .arg("--test-threads=1")
        .args(filter)
        .run()?;
    Ok(())
}
