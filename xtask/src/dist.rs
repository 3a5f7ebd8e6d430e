//! Builds a release archive. The binary has to load NVML, so it cannot be static; it is linked
//! against an old glibc instead, which Zig's linker can do on any machine.

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::{python, tools, workspace};

/// That of `CentOS` 7, and the oldest that Rust supports.
const OLDEST_GLIBC: [u32; 2] = [2, 17];
const SHELLS: [(&str, &str); 3] = [
    ("bash", "whyidle.bash"),
    ("zsh", "_whyidle"),
    ("fish", "whyidle.fish"),
];

pub fn run(shell: &Shell) -> Result<()> {
    let zig = tools().join("zig");
    if !zig.join("bin/cargo-zigbuild").exists() {
        python::create_bare(shell, &zig)?;
        cmd!(
            shell,
            "{zig}/bin/python -m pip install --quiet ziglang cargo-zigbuild"
        )
        .run()?;
    }
    let target = format!("{}-unknown-linux-gnu", std::env::consts::ARCH);
    let glibc = OLDEST_GLIBC.map(|part| part.to_string()).join(".");
    let path = format!("{}/bin:{}", zig.display(), shell.var("PATH")?);
    cmd!(
        shell,
        "cargo zigbuild --locked --release --package whyidle --target {target}.{glibc}"
    )
    .env("PATH", path)
    .run()?;
    let binary = workspace()
        .join("target")
        .join(&target)
        .join("release/whyidle");

    let symbols = cmd!(shell, "objdump --dynamic-syms {binary}").read()?;
    let versions = symbols.split("GLIBC_").skip(1).map(|rest| {
        let parts = rest.split([' ', ')']).next().unwrap_or_default().split('.');
        parts
            .map_while(|part| part.parse().ok())
            .collect::<Vec<u32>>()
    });
    let needed = versions
        .max()
        .context("the binary is not linked against glibc")?;
    ensure!(
        needed[..] <= OLDEST_GLIBC[..],
        "the binary needs glibc {needed:?}"
    );

    let name = format!("whyidle-{}-{target}", env!("CARGO_PKG_VERSION"));
    let dist = workspace().join("target/dist");
    let folder = dist.join(&name);
    shell.remove_path(&folder)?;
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
