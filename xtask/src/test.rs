//! Runs every test. Everything is built as the user; only the end-to-end tests run as root.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{apt_install, build, ebpf, install, is_on_path, python, root_command, vm};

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
        vm::run(shell, None, None)?;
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
    // One job at a time: they would otherwise starve each other.
    root_command(shell)
        .arg(python::setting(shell)?)
        .arg(build::executable(shell, "end_to_end", "dev")?)
        .arg("--test-threads=1")
        .args(filter)
        .run()?;
    Ok(())
}
