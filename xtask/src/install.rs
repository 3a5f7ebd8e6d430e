//! Checks that each documented way to install gives a binary whose demo works on its own.

use std::path::Path;

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::{root_command, workspace};

/// For the sources that cannot reuse the tests' build.
const UNOPTIMISED: &str = "--config=profile.dev.package.whyidle.opt-level=0";

pub fn from_checkout(shell: &Shell) -> Result<()> {
    install_and_demo(shell, tempfile::tempdir()?.path(), &["--path", "profiler"])
}

pub fn from_git_and_package(shell: &Shell) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let scratch = scratch.path();

    // A repository of the working tree, so that uncommitted work is what gets tested.
    let repository = scratch.join("repository.git");
    let git = || {
        cmd!(
            shell,
            "git -c user.name=xtask -c user.email=xtask@localhost"
        )
        .env("GIT_DIR", &repository)
        .env("GIT_WORK_TREE", workspace())
    };
    cmd!(shell, "git init --quiet --bare {repository}").run()?;
    git().args(["add", "--all"]).run()?;
    git().args(["commit", "--quiet", "--message=test"]).run()?;
    let url = format!("file://{}", repository.display());
    install_and_demo(shell, scratch, &["--git", &url, "whyidle", UNOPTIMISED])?;

    let folder = build_folder();
    cmd!(
        shell,
        "cargo package --locked --package whyidle --allow-dirty --no-verify --target-dir {folder}"
    )
    .run()?;
    let name = concat!("whyidle-", env!("CARGO_PKG_VERSION"));
    // With the archive's fixed dates, cargo would take an earlier build of the package for this one.
    cmd!(
        shell,
        "tar -xzmf {folder}/package/{name}.crate -C {scratch}"
    )
    .run()?;
    let unpacked = scratch.join(name).display().to_string();
    install_and_demo(shell, scratch, &["--path", &unpacked, UNOPTIMISED])
}

/// Shared with the tests, so that the dependencies are compiled once.
fn build_folder() -> std::path::PathBuf {
    workspace().join("target")
}

fn install_and_demo(shell: &Shell, scratch: &Path, source: &[&str]) -> Result<()> {
    let folder = build_folder();
    let profiles = workspace().join(".cargo/config.toml");
    cmd!(
        shell,
        "cargo install --quiet --locked --debug --force --root {scratch} --target-dir {folder}
         --config {profiles} {source...}"
    )
    .run()?;
    let _elsewhere = shell.push_dir(scratch);
    let demo = root_command(shell).arg(scratch.join("bin/whyidle"));
    let report = demo.arg("demo").read()?;
    ensure!(
        report.contains("pipeline.preprocess") && report.contains("probes and the job are real"),
        "the installed demo printed:\n{report}"
    );
    println!("installed, and the demo works");
    Ok(())
}
