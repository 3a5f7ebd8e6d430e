//! What the end-to-end tests are built from. Everything is real but the GPU.
//!
//! This is test support, so a failure to set something up is a panic with the reason.

mod background;
pub mod cases;
mod cgroup;
mod disk;
pub mod faults;
mod footprint;
pub mod generated;
pub mod generated_trace;
mod http;
mod kept;
mod neighbours;
mod outcome;
mod rig;
mod servers;
mod setting;
pub mod training;

pub use background::{Background, signal, wait_for};
pub use cgroup::Cgroup;
pub use footprint::{Footprint, collector_of, peak_megabytes};
pub use http::get;
pub use kept::keep_recording;
pub use outcome::Outcome;
pub use rig::{Rig, nvidia, python, workload};
pub use setting::Setting;
pub use whyidle::recording;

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

/// A file of the repository.
pub fn project_file(path: &str) -> std::path::PathBuf {
    std::path::Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("..")
        .join(path)
}

/// Of a benchmark's figures.
pub fn machine() -> String {
    let cpus = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = cpus
        .lines()
        .find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let kernel = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let kernel = kernel.split('-').next().unwrap_or_default().trim();
    format!(
        "Measured on two CPUs of an {}, under Linux {kernel}.",
        model.map_or("unknown machine", |(_, name)| name)
    )
}

/// The planted strengths assume two CPUs, so this thread and all that it starts keep to two.
fn confine_to_two_cpus() {
    confine(|cpus| &cpus[..cpus.len().min(2)]);
}

/// Keeps this thread, and whatever it starts, to some of the CPUs that it may use.
pub fn confine(choose: fn(&[usize]) -> &[usize]) {
    let size = size_of::<libc::cpu_set_t>();
    // SAFETY: an empty set is all zeros, and both calls are given its true size.
    unsafe {
        let (mut allowed, mut chosen) = (std::mem::zeroed(), std::mem::zeroed());
        assert_eq!(libc::sched_getaffinity(0, size, &raw mut allowed), 0);
        let cpus: Vec<_> = (0..8 * size)
            .filter(|&cpu| libc::CPU_ISSET(cpu, &allowed))
            .collect();
        for &cpu in choose(&cpus) {
            libc::CPU_SET(cpu, &mut chosen);
        }
        assert_eq!(libc::sched_setaffinity(0, size, &raw const chosen), 0);
    }
}

/// A row of a benchmark's summary: what was measured, the target, and the result.
pub type Headline = [String; 3];

pub fn headline(measure: &str, target: &str, result: &str, met: bool) -> Headline {
    let result = if met {
        result.to_owned()
    } else {
        format!("**{result}: missed**")
    };
    [measure.to_owned(), target.to_owned(), result]
}
