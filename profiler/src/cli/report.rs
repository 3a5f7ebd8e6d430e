//! `whyidle report`

use std::fs::File;
use std::io::BufWriter;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::analysis::analyse;
use crate::output::{self, Format};
use crate::recording::{self, is_recording};

#[derive(clap::Args)]
pub struct Arguments {
    /// A recording made by `whyidle run`
    file: PathBuf,
    /// How to present it
    #[arg(short, long, value_enum, ignore_case = true, default_value = "text")]
    format: Format,
    /// Write to this file instead of standard output
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
}

pub fn main(arguments: &Arguments) -> Result<()> {
    let cannot_read = || format!("cannot read {}", arguments.file.display());
    let file = File::open(&arguments.file).with_context(cannot_read)?;
    let report = analyse(&recording::read(file).with_context(cannot_read)?);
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
