//! Checks that each documented way to install gives a binary whose demo works on its own.

use std::ffi::OsStr;
use std::path::Path;

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::{root_command, workspace};

pub fn check(shell: &Shell) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let scratch = scratch.path();
    let checkout = workspace().join("profiler");
    install_and_demo(shell, scratch, &["--path".as_ref(), checkout.as_ref()])?;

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
    install_and_demo(shell, scratch, &["--git", &url, "whyidle"].map(OsStr::new))?;

    let folder = build_folder();
    cmd!(
        shell,
        "cargo package --locked --package whyidle --allow-dirty --no-verify --target-dir {folder}"
    )
    .run()?;
    let name = concat!("whyidle-", env!("CARGO_PKG_VERSION"));
    cmd!(shell, "tar -xzf {folder}/package/{name}.crate -C {scratch}").run()?;
    let unpacked = scratch.join(name);
    install_and_demo(shell, scratch, &["--path".as_ref(), unpacked.as_ref()])
}

/// Shared with the tests, so that the dependencies are compiled once.
fn build_folder() -> std::path::PathBuf {
    workspace().join("target")
}

fn install_and_demo(shell: &Shell, scratch: &Path, source: &[&OsStr]) -> Result<()> {
    let folder = build_folder();
    cmd!(
        shell,
        "cargo install --quiet --locked --debug --force --root {scratch} --target-dir {folder}
         --config profile.dev.package.whyidle.opt-level=0 {source...}"
    )
    // The workspace's settings, which the package does not carry.
    .env("CARGO_PROFILE_DEV_OPT_LEVEL", "1")
    .env("CARGO_PROFILE_DEV_DEBUG", "false")
    .env("CARGO_PROFILE_DEV_LTO", "off")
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
