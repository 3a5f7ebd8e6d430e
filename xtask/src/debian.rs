//! Debian's packages, installed or only unpacked.

use std::path::{Path, PathBuf};

use anyhow::Result;
use xshell::Shell;

use crate::{is_on_path, root_command, tools};

pub fn install_unless_present(shell: &Shell, programs: &[&str], package: &str) -> Result<()> {
    if programs.iter().any(|program| is_on_path(program)) {
        Ok(())
    } else {
        install(shell, package)
    }
}

/// It works on Ubuntu too.
pub fn install(shell: &Shell, package: &str) -> Result<()> {
    for action in [
        vec!["update"],
        vec!["install", "--yes", "--no-install-recommends", package],
    ] {
        root_command(shell)
            .args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"])
            .args(action)
            .run()?;
    }
    Ok(())
}

/// Unpacks packages and what they depend on, without running any of their scripts.
pub fn unpack(shell: &Shell, name: &str, release: &str, packages: &str) -> Result<PathBuf> {
    unpack_for(shell, "amd64", name, release, packages)
}

pub fn unpack_for(
    shell: &Shell,
    architecture: &str,
    name: &str,
    release: &str,
    packages: &str,
) -> Result<PathBuf> {
    let root = tools().join(format!("debian-{name}"));
    let complete = tools().join(format!("debian-{name}.complete"));
    if shell.read_file(&complete).ok().as_deref() != Some(packages) {
        if !Path::new("/usr/share/keyrings/debian-archive-keyring.gpg").exists() {
            install(shell, "debian-archive-keyring")?;
        }
        install_unless_present(shell, &["mmdebstrap"], "mmdebstrap")?;
        shell.create_dir(tools())?;
        root_command(shell).args(["rm", "-rf"]).arg(&root).run()?;
        root_command(shell)
            .args([
                "mmdebstrap",
                "--quiet",
                "--variant=extract",
                &format!("--architectures={architecture}"),
                &format!("--include={packages}"),
                release,
            ])
            .arg(&root)
            .arg("http://deb.debian.org/debian")
            .run()?;
        shell.write_file(complete, packages)?;
    }
    Ok(root)
}
