//! Builds what the tests and benchmarks run.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::{Shell, cmd};

/// Builds whyidle, the simulated driver and the tests, and gives the path of one executable.
pub fn executable(shell: &Shell, name: &str, profile: &str) -> Result<PathBuf> {
    // Apart from the tests, so that its dependencies are built just as an install builds them.
    cmd!(
        shell,
        "cargo build --locked --package whyidle --profile {profile}"
    )
    .run()?;
    let messages = cmd!(
        shell,
        "cargo build --locked --package whyidle-tests --bins --examples --test end_to_end
         --test in_vm --profile {profile} --message-format json-render-diagnostics"
    )
    .read()?;
    messages
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        .filter(|message| message["target"]["name"] == name)
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .with_context(|| format!("cargo built no executable named {name}"))
}
