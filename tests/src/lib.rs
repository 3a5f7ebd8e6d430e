//! What the end-to-end tests are built from. Everything is real but the GPU.
//!
//! This is test support, so a failure to set something up is a panic with the reason.

mod background;
pub mod cases;
mod cgroup;
mod disk;
mod neighbours;
mod outcome;
mod rig;
mod servers;
mod setting;

pub use background::{Background, signal, wait_for};
pub use cgroup::Cgroup;
pub use outcome::Outcome;
pub use rig::{Rig, python, workload};
pub use setting::Setting;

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

/// The planted strengths assume two CPUs, so this thread and all that it starts keep to two.
fn confine_to_two_cpus() {
    let size = size_of::<libc::cpu_set_t>();
    // SAFETY: an empty set is all zeros, and both calls are given its true size.
    unsafe {
        let (mut allowed, mut chosen) = (std::mem::zeroed(), std::mem::zeroed());
        assert_eq!(libc::sched_getaffinity(0, size, &raw mut allowed), 0);
        for cpu in (0..8 * size)
            .filter(|&cpu| libc::CPU_ISSET(cpu, &allowed))
            .take(2)
        {
            libc::CPU_SET(cpu, &mut chosen);
        }
        assert_eq!(libc::sched_setaffinity(0, size, &raw const chosen), 0);
    }
}
