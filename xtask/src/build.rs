//! Builds what the tests and benchmarks run.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::{Cmd, Shell, cmd};

use crate::debian::install_unless_present;

const AARCH64: &str = "aarch64-unknown-linux-gnu";

/// Builds whyidle, the simulated driver and the tests, and gives the path of one executable.
pub fn executable(shell: &Shell, name: &str, profile: &str) -> Result<PathBuf> {
    // Apart from the tests, so that its dependencies are built just as an install builds them.
    cmd!(
        shell,
        "cargo build --locked --package whyidle --profile {profile}"
    )
    .run()?;
    let wanted = match name {
        "end_to_end" | "in_vm" => ["--test", "end_to_end", "--test", "in_vm"].to_vec(),
        benchmark => ["--bin", benchmark].to_vec(),
    };
    let build = cmd!(
        shell,
        "cargo build --locked --package whyidle-tests --examples {wanted...} --profile {profile}"
    );
    built_by(build, name)
}

/// `cargo build`, with Debian's cross compiler.
fn for_aarch64(shell: &Shell) -> Result<Cmd<'_>> {
    install_unless_present(
        shell,
        &["aarch64-linux-gnu-gcc"],
        "crossbuild-essential-arm64",
    )?;
    cmd!(shell, "rustup --quiet target add {AARCH64}").run()?;
    let build = cmd!(shell, "cargo build --locked --target {AARCH64}");
    Ok(build.env(
        "CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER",
        "aarch64-linux-gnu-gcc",
    ))
}

/// Unoptimised, since it is not run.
pub fn check_aarch64(shell: &Shell) -> Result<()> {
    let build = for_aarch64(shell)?.args(["--package=whyidle", "--config=profile.dev.opt-level=0"]);
    Ok(build.run()?)
}

pub fn tests_for_aarch64(shell: &Shell) -> Result<PathBuf> {
    for_aarch64(shell)?.arg("--package=whyidle").run()?;
    let wanted =
        "--package whyidle-tests --example simulated_cuda --example simulated_nvml --test in_vm";
    built_by(for_aarch64(shell)?.args(wanted.split(' ')), "in_vm")
}

fn built_by(build: Cmd, name: &str) -> Result<PathBuf> {
    build
        .arg("--message-format=json-render-diagnostics")
        .read()?
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        .filter(|message| message["target"]["name"] == name)
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .with_context(|| format!("cargo built no executable named {name}"))
}
