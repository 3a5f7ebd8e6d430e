//! Runs a benchmark, and writes its figures into the page that quotes them.

use std::path::PathBuf;

use anyhow::{Context, Result};
use xshell::Shell;

use crate::{build, python, root_command};

const PAGE: &str = "docs/accuracy.md";
const FIGURES_FOLLOW: &str =
    "<!-- `cargo xtask bench accuracy` writes the rest of this page. -->\n";

#[derive(clap::Subcommand)]
pub enum Bench {
    /// Plant known causes in real jobs, and count how often whyidle is right (about 35 minutes)
    Accuracy {
        /// A folder of PyTorch profiler traces (*.json.gz) from real GPUs
        traces: Option<PathBuf>,
        /// Run only the cases or the section with this in the name
        #[arg(long)]
        only: Option<String>,
    },
}

pub fn run(shell: &Shell, Bench::Accuracy { traces, only }: Bench) -> Result<()> {
    let traces = traces.map(|folder| {
        folder
            .canonicalize()
            .with_context(|| format!("no folder {}", folder.display()))
    });
    let traces = traces.transpose()?;
    let mut bench = root_command(shell)
        .arg(python::setting(shell)?)
        .arg(build::executable(shell, "accuracy", "release")?)
        .args(only.iter().map(|only| format!("--only={only}")));
    if let Some(folder) = &traces {
        bench = bench.arg("--traces").arg(folder);
    }
    for interpreter in python::every_version(shell)? {
        bench = bench.arg("--python").arg(interpreter);
    }
    let figures = bench.read()?;
    println!("{figures}");
    if only.is_some() || traces.is_none() {
        eprintln!("{PAGE} is rewritten only by a whole run, with a folder of traces");
        return Ok(());
    }
    let page = shell.read_file(PAGE)?;
    let (kept, _) = page
        .split_once(FIGURES_FOLLOW)
        .context("the page has lost its marker")?;
    Ok(shell.write_file(PAGE, format!("{kept}{FIGURES_FOLLOW}\n{figures}\n"))?)
}
