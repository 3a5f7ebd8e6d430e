//! NVIDIA's real `libcuda` from conda-forge, and its real `libcudart` from PyPI.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::debian::install_unless_present;
use crate::{python, tools};

/// Each driver's release, and the package behind its `cuda-compat`.
const DRIVERS: [(&str, &str); 2] = [
    ("575", "cuda-compat-impl-575.57.08-h9ab20c4_0"),
    ("595", "cuda-compat-impl-595.45.04-h676940d_0"),
];
const RUNTIMES: [&str; 2] = [
    "nvidia-cuda-runtime-cu12==12.8.90",
    "nvidia-cuda-runtime==13.0.96",
];

/// Tells the tests where they are, as an argument for `env`.
pub fn setting(shell: &Shell) -> Result<String> {
    let folder = tools().join("nvidia");
    let contents = [DRIVERS.map(|(_, package)| package), RUNTIMES]
        .concat()
        .join(" ");
    if shell.read_file(folder.join(".complete")).ok() != Some(contents.clone()) {
        install_unless_present(shell, &["curl"], "curl")?;
        install_unless_present(shell, &["zstd"], "zstd")?;
        let python = python::interpreter(shell)?;
        shell.remove_path(&folder)?;
        for (release, package) in DRIVERS {
            let _inside = shell.push_dir(shell.create_dir(folder.join(release))?);
            cmd!(shell, "curl -fsSL -o package.zip https://conda.anaconda.org/conda-forge/linux-64/{package}.conda").run()?;
            cmd!(shell, "{python} -m zipfile -e package.zip .").run()?;
            cmd!(
                shell,
                "tar --zstd -xf pkg-{package}.tar.zst --wildcards '*/libcuda.so*'"
            )
            .run()?;
        }
        cmd!(
            shell,
            "{python} -m pip install --quiet --no-deps --target {folder}/runtime {RUNTIMES...}"
        )
        .run()?;
        shell.write_file(folder.join(".complete"), contents)?;
    }
    Ok(format!("WHYIDLE_TEST_NVIDIA={}", folder.display()))
}
