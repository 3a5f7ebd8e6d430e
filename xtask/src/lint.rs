//! Formatters and linters, with warnings denied.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{ebpf, layers, python, side_by_side};

pub fn run(shell: &Shell) -> Result<()> {
    layers::check()?;
    cmd!(shell, "cargo fmt --all --check").run()?;
    let prepare = |shell: &Shell| {
        let python = python::interpreter(shell)?;
        ebpf::clippy(shell)?;
        Ok(python)
    };
    let (python, ()) = side_by_side(prepare, || {
        Ok(cmd!(
            shell,
            "cargo clippy --locked --workspace --all-targets -- -D warnings"
        )
        .run()?)
    })?;
    let actionlint = python.with_file_name("actionlint");
    cmd!(shell, "{actionlint} docs/examples/github-actions.yml").run()?;
    for folder in ["profiler", "tests"] {
        let _inside = shell.push_dir(folder);
        cmd!(shell, "{python} -m ruff check").run()?;
        cmd!(shell, "{python} -m ruff format --check").run()?;
        cmd!(shell, "{python} -m mypy").run()?;
    }
    Ok(())
}
