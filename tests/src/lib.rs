//! What the end-to-end tests are built from. Everything is real but the GPU.
//!
//! This is test support, so a failure to set something up is a panic with the reason.

mod cgroup;
mod disk;
mod hogs;
mod outcome;
mod rig;

pub use cgroup::Cgroup;
pub use disk::LoopDisk;
pub use hogs::CpuHogs;
pub use outcome::Outcome;
pub use rig::{Rig, python, workload};

use std::process::{Command, Output};

/// Runs a command that has to succeed, and gives its standard output.
pub fn must_run(command: &mut Command) -> String {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(
        output.status.success(),
        "{command:?}: {}\n{}",
        output.status,
        stderr_of(&output)
    );
    stdout_of(&output)
}

pub fn stdout_of(output: &Output) -> String {
    String::from_utf8_lossy(&output.stdout).into_owned()
}

pub fn stderr_of(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}
