//! Builds the wheel and a release archive. The binary has to load NVML, so it cannot be static; it is linked
//! against an old glibc instead, which Zig's linker can do on any machine.

use std::path::Path;

use anyhow::Result;
use xshell::{Cmd, Shell, cmd};

use crate::{python, tools, workspace};

/// That of `CentOS` 7, and the oldest that Rust supports. maturin refuses a binary that needs more.
const OLDEST_GLIBC: [u32; 2] = [2, 17];
const SHELLS: [(&str, &str); 3] = [
    ("bash", "whyidle.bash"),
    ("zsh", "_whyidle"),
    ("fish", "whyidle.fish"),
];

/// `maturin build`, into `folder`.
pub fn maturin<'a>(shell: &'a Shell, folder: &Path, packages: &[&str]) -> Result<Cmd<'a>> {
    let prefix = tools().join("maturin");
    if !prefix.exists() {
        python::create_bare(shell, &prefix)?;
    }
    cmd!(
        shell,
        "{prefix}/bin/python -m pip install --quiet maturin {packages...}"
    )
    .run()?;
    let path = format!("{}/bin:{}", prefix.display(), shell.var("PATH")?);
    let build = cmd!(
        shell,
        "{prefix}/bin/maturin build --manifest-path profiler/Cargo.toml --out {folder}"
    );
    Ok(build.env("PATH", path))
}

pub fn run(shell: &Shell) -> Result<()> {
    let dist = workspace().join("target/dist");
    shell.remove_path(&dist)?;
    let target = format!("{}-unknown-linux-gnu", std::env::consts::ARCH);
    let policy = format!("manylinux_{}_{}", OLDEST_GLIBC[0], OLDEST_GLIBC[1]);
    maturin(shell, &dist, &["ziglang"])?
        .args([
            "--release",
            "--zig",
            "--target",
            &target,
            "--compatibility",
            &policy,
        ])
        .run()?;
    let binary = workspace()
        .join("target")
        .join(&target)
        .join("release/whyidle");

    let name = format!("whyidle-{}-{target}", env!("CARGO_PKG_VERSION"));
    let folder = dist.join(&name);
    shell.create_dir(&folder)?;
    cmd!(
        shell,
        "cp -r {binary} README.md ARCHITECTURE.md LICENSE docs {folder}"
    )
    .run()?;
    cmd!(shell, "{binary} man {folder}/man").run()?;
    for (kind, file) in SHELLS {
        shell.write_file(
            folder.join("completions").join(file),
            cmd!(shell, "{binary} completions {kind}").read()? + "\n",
        )?;
    }
    cmd!(
        shell,
        "tar --owner=0 --group=0 -czf {dist}/{name}.tar.gz -C {dist} {name}"
    )
    .run()?;
    println!("{}/{name}.tar.gz", dist.display());
    Ok(())
}
