//! `whyidle report`

use std::collections::HashSet;
use std::fs::File;
use std::io::BufWriter;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::analysis::report::Report;
use crate::analysis::{analyse, combine};
use crate::output::{self, Format};
use crate::recording::{self, is_recording};

#[derive(clap::Args)]
pub struct Arguments {
    /// A recording, or one from each node or rank of a job
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// How to present it
    #[arg(short, long, value_enum, ignore_case = true, default_value = "text")]
    format: Format,
    /// Write to this file instead of standard output
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
}

fn explain(path: &Path) -> Result<Report> {
    let read = || anyhow::Ok(recording::read(File::open(path)?)?);
    Ok(analyse(&read().with_context(|| {
        format!("cannot read {}", path.display())
    })?))
}

pub fn main(arguments: &Arguments) -> Result<()> {
    let mut seen = HashSet::new();
    // A file that is named twice, as by two patterns, counts once.
    let distinct = arguments
        .files
        .iter()
        .filter(|path| seen.insert(path.canonicalize().unwrap_or_else(|_| path.into())));
    let mut reports = distinct
        .map(|path| explain(path))
        .collect::<Result<Vec<_>>>()?;
    let report = combine(reports.remove(0), reports);
    let Some(path) = arguments
        .output
        .as_deref()
        .filter(|path| *path != Path::new("-"))
    else {
        let written = output::write(
            &report,
            arguments.format,
            &mut BufWriter::new(anstream::stdout()),
        );
        return super::ignore_closed_pipe(written).context("cannot write the report");
    };
    ensure!(
        !(path.is_file() && File::open(path).is_ok_and(is_recording)),
        "{} is a recording, so it was left alone; give -o another name",
        path.display()
    );
    let write = |file| {
        output::write(
            &report,
            arguments.format,
            &mut BufWriter::new(anstream::StripStream::new(file)),
        )
    };
    File::create(path)
        .and_then(write)
        .with_context(|| format!("cannot write {}", path.display()))
}
