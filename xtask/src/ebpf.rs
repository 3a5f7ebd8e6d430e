//! Builds the probes. The object is committed, so that installing whyidle needs only stable Rust.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use xshell::{Cmd, Shell, cmd};

use crate::{tools, workspace};

/// Pinned, so that the same sources give the same bytes on every machine.
const TOOLCHAIN: &str = "1.95.0";
/// The last release that borrows rustc's own LLVM instead of needing one installed.
const LINKER_VERSION: &str = "0.10.3";
const TARGET: &str = "bpfel-unknown-none";
const ARCHITECTURES: [&str; 2] = ["x86_64", "aarch64"];

fn committed(architecture: &str) -> String {
    format!("profiler/ebpf/{architecture}.o")
}

pub fn update(shell: &Shell) -> Result<()> {
    for architecture in ARCHITECTURES {
        shell.write_file(committed(architecture), build(shell, architecture)?)?;
    }
    Ok(())
}

pub fn check(shell: &Shell) -> Result<()> {
    for architecture in ARCHITECTURES {
        let path = committed(architecture);
        ensure!(
            build(shell, architecture)? == shell.read_binary_file(&path)?,
            "{path} is stale. Run `cargo xtask ebpf` and commit the result"
        );
    }
    Ok(())
}

pub fn clippy(shell: &Shell) -> Result<()> {
    let clippy = cargo(shell, "clippy", ARCHITECTURES[0])?;
    Ok(clippy.args(["--", "-D", "warnings"]).run()?)
}

fn build(shell: &Shell, architecture: &str) -> Result<Vec<u8>> {
    cargo(shell, "build", architecture)?.run()?;
    Ok(shell.read_binary_file(build_folder().join(TARGET).join("ebpf/probes"))?)
}

fn build_folder() -> PathBuf {
    workspace().join("target/probes")
}

fn cargo<'a>(shell: &'a Shell, subcommand: &str, architecture: &str) -> Result<Cmd<'a>> {
    install_toolchain(shell)?;
    let linker = install_linker(shell)?;
    let folder = build_folder();
    let flags = format!("-Clinker={}", linker.display());
    Ok(cmd!(
        shell,
        "rustup run {TOOLCHAIN} cargo {subcommand} --locked --package profiler-ebpf --bin probes
         --features bpf --profile ebpf --target {TARGET} --target-dir {folder} -Zbuild-std=core"
    )
    // Building `core` from source is an unstable feature.
    .env("RUSTC_BOOTSTRAP", "1")
    .env("AYA_BPF_TARGET_ARCH", architecture)
    .env("CARGO_ENCODED_RUSTFLAGS", flags))
}

fn install_toolchain(shell: &Shell) -> Result<()> {
    const REMEDY: &str = "the probes are built with a pinned toolchain; install rustup first";
    let list = cmd!(
        shell,
        "rustup component list --installed --toolchain {TOOLCHAIN}"
    );
    let Ok(installed) = list.ignore_stderr().read() else {
        return cmd!(
            shell,
            "rustup toolchain install {TOOLCHAIN} --profile minimal --component rust-src,clippy"
        )
        .run()
        .context(REMEDY);
    };
    for component in ["rust-src", "clippy"] {
        if !installed.contains(component) {
            cmd!(
                shell,
                "rustup component add {component} --toolchain {TOOLCHAIN}"
            )
            .run()?;
        }
    }
    Ok(())
}

fn install_linker(shell: &Shell) -> Result<PathBuf> {
    let root = tools().join(format!("bpf-linker-{LINKER_VERSION}"));
    let linker = root.join("bin/bpf-linker");
    if !linker.exists() {
        cmd!(
            shell,
            "rustup run {TOOLCHAIN} cargo install bpf-linker --version {LINKER_VERSION} --locked
             --debug --root {root}"
        )
        .env("CARGO_PROFILE_DEV_DEBUG", "false")
        .run()?;
    }
    Ok(linker)
}
