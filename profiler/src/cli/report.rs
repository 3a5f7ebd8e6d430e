//! `whyidle report`

use std::collections::HashSet;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::ValueEnum;

use super::files::{self, Reading};
use super::{assumptions, part, step_hints};
use crate::output::{self, Format};

#[derive(clap::Args)]
pub struct Arguments {
    /// A recording, or one from each node or rank of a job
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// How to present it [default: by the ending of OUT, or text]
    #[arg(short, long, value_enum, ignore_case = true)]
    format: Option<Format>,
    /// Write to this file instead of standard output
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    #[command(flatten)]
    part: part::Flags,
    #[command(flatten)]
    steps: step_hints::Flags,
    #[command(flatten)]
    assumptions: assumptions::Flags,
}

pub fn main(arguments: &Arguments) -> Result<()> {
    let output = arguments.output.as_deref();
    let by_ending = || Format::from_str(output?.extension()?.to_str()?, true).ok();
    let format = arguments.format.or_else(by_ending).unwrap_or(Format::Text);
    let is_to_terminal =
        output.is_none_or(|path| path == Path::new("-")) && std::io::stdout().is_terminal();
    ensure!(
        format != Format::Perfetto || !is_to_terminal,
        "a Perfetto trace is binary; write it to a file with -o"
    );
    output.map_or(Ok(()), |path| files::check_output(path, &[]))?;

    let mut seen = HashSet::new();
    // A file that is named twice, as by two patterns, counts once.
    let distinct = arguments
        .files
        .iter()
        .filter(|path| seen.insert(path.canonicalize().unwrap_or_else(|_| path.into())));
    let (mut reports, mut pictures) = (Vec::new(), Vec::new());
    for path in distinct {
        let reading = Reading {
            grain: format.grain(arguments.files.len()),
            hints: arguments.steps.hints(),
            ..Reading::default()
        };
        let (report, picture) = arguments.part.analyse(path, reading)?;
        reports.push(report);
        pictures.extend(picture);
    }
    let mut report = reports.remove(0).combine(reports);
    arguments.assumptions.assumptions().apply(&mut report);
    files::write(output, format == Format::Text, |out| {
        output::write(&report, &pictures, format, out)
    })
}
