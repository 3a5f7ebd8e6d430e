//! Runs a benchmark, and writes its figures into the page that quotes them.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result};
use xshell::Shell;

use crate::{build, debian, figures, nvidia, python, root_command, test, training};

const SECTIONS: [&str; 9] = [
    "real",
    "reported",
    "verdicts",
    "mixtures",
    "forecasts",
    "traces",
    "unprivileged",
    "families",
    "pythons",
];

#[derive(clap::Subcommand)]
pub enum Bench {
    /// Plant known causes in real jobs, and count how often whyidle is right (about 70 minutes)
    Accuracy {
        /// A folder of PyTorch profiler traces (*.json.gz) from real GPUs
        traces: Option<PathBuf>,
        /// Run only the cases or the section with this in the name
        #[arg(long)]
        only: Option<String>,
        /// Renew the recordings of faults that the tests replay
        #[arg(long)]
        record: bool,
    },
    /// Count the gate's false alarms and catches (about 5 minutes)
    Gate,
    /// Measure what whyidle costs, beside other profilers (about 90 minutes)
    Overhead {
        /// Run only this section
        #[arg(long, value_parser = ["slowdown", "real", "driver", "flood", "neighbours", "attaching", "footprint", "reports", "trace", "watch"])]
        only: Option<String>,
        /// Of each job with and without whyidle; more make the intervals narrower
        #[arg(long, default_value_t = 12, value_parser = clap::value_parser!(u32).range(8..))]
        pairs: u32,
    },
    /// Hold steps, idle time and the gate to the truth, on real training programs (about 25 minutes)
    Training {
        /// Run only this section; `recordings` renews those that the tests replay
        #[arg(long, value_parser = ["steps", "preload", "gate", "recordings"])]
        only: Option<String>,
    },
    /// Measure the HTML page of a generated hour on 8 GPUs (about a minute)
    Page,
}

pub fn run(shell: &Shell, which: Bench) -> Result<()> {
    let mut covers_sections = true;
    let (name, page, flags, only) = match which {
        Bench::Accuracy {
            traces,
            only,
            record,
        } => {
            covers_sections = only.as_deref().is_none_or(|only| SECTIONS.contains(&only));
            training::install_more(shell)?;
            let mut flags = accuracy_flags(shell, traces, only.as_deref())?;
            flags.extend(record.then(|| "--record".into()));
            ("accuracy", "docs/accuracy.md", flags, only)
        }
        Bench::Gate => ("gate", "docs/gate.md", Vec::new(), None),
        Bench::Overhead { only, pairs } => {
            debian::install_unless_present(shell, &["perf"], "linux-perf")?;
            debian::install_unless_present(shell, &["ip"], "iproute2")?;
            python::install_peers(shell, &python::interpreter(shell)?)?;
            python::install_peers(shell, &training::install(shell)?.join("bin/python"))?;
            let flags = only
                .as_ref()
                .map(|only| format!("--only={only}"))
                .into_iter()
                .chain([format!("--pairs={pairs}")]);
            (
                "overhead",
                "docs/overhead.md",
                flags.map(OsString::from).collect(),
                only,
            )
        }
        Bench::Training { only } => {
            debian::install_unless_present(shell, &["ip"], "iproute2")?;
            covers_sections = only.as_deref() != Some("recordings");
            let flags = only.iter().map(|only| format!("--only={only}").into());
            ("training", "docs/training.md", flags.collect(), only)
        }
        Bench::Page => {
            test::install_browser(shell)?;
            ("page", "docs/pictures.md", Vec::new(), None)
        }
    };
    let bench = root_command(shell)
        .arg(python::setting(shell)?)
        .arg(training::setting(shell)?)
        .arg(nvidia::setting(shell)?)
        .arg(build::executable(shell, name, "release")?);
    let figures = bench.args(flags).read()?;
    println!("{figures}");
    if !covers_sections {
        eprintln!("{page} is rewritten only by a run of whole sections");
        return Ok(());
    }
    let marker = format!("<!-- `cargo xtask bench {name}` writes the rest of this page. -->\n");
    let text = shell.read_file(page)?;
    let (kept, old) = text
        .split_once(&marker)
        .context("the page has lost its marker")?;
    let figures = if ["accuracy", "overhead", "training"].contains(&name) {
        figures::merge(old.trim(), &figures, only.as_deref())
    } else {
        figures
    };
    Ok(shell.write_file(page, format!("{kept}{marker}\n{figures}\n"))?)
}

fn accuracy_flags(
    shell: &Shell,
    traces: Option<PathBuf>,
    only: Option<&str>,
) -> Result<Vec<OsString>> {
    let mut flags = Vec::from_iter(only.map(|only| format!("--only={only}").into()));
    if let Some(folder) = traces {
        let whole = folder
            .canonicalize()
            .with_context(|| format!("no folder {}", folder.display()))?;
        flags.extend(["--traces".into(), whole.into()]);
    }
    for interpreter in python::every_version(shell)? {
        flags.extend(["--python".into(), interpreter.into()]);
    }
    Ok(flags)
}
