//! Runs every test. Everything is built as the user; only the end-to-end tests run as root.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::{Shell, cmd};

use crate::{apt_install, ebpf, install, is_on_path, python, root_command};

pub fn run(shell: &Shell, filter: Option<&str>) -> Result<()> {
    if filter.is_none() {
        ebpf::check(shell)?;
    }
    cmd!(
        shell,
        "cargo test --locked --package whyidle -- {filter...}"
    )
    .run()?;
    end_to_end(shell, filter)?;
    if filter.is_none() {
        install::check(shell)?;
    }
    Ok(())
}

fn end_to_end(shell: &Shell, filter: Option<&str>) -> Result<()> {
    for (program, package) in [("sudo", "sudo"), ("script", "bsdutils")] {
        if !is_on_path(program) {
            apt_install(shell, package)?;
        }
    }
    let python = python::interpreter(shell)?;
    // One job at a time: they would otherwise starve each other.
    root_command(shell)
        .arg(format!("WHYIDLE_TEST_PYTHON={}", python.display()))
        .arg(build(shell, "end_to_end")?)
        .arg("--test-threads=1")
        .args(filter)
        .run()?;
    Ok(())
}

/// Builds whyidle, the simulated driver and the tests, and gives the path of one executable.
fn build(shell: &Shell, name: &str) -> Result<PathBuf> {
    let messages = cmd!(
        shell,
        "cargo build --locked --package whyidle --package whyidle-tests --bins --examples
         --test end_to_end --message-format json-render-diagnostics"
    )
    .read()?;
    messages
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        .filter(|message| message["target"]["name"] == name)
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .with_context(|| format!("cargo built no executable named {name}"))
}
