//! `whyidle diff`

use std::path::PathBuf;

use anyhow::{Result, anyhow};

use super::{files, input};
use crate::compare::compare;
use crate::output::{compare as show, harmless};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    #[value(alias = "md")]
    Markdown,
}

#[derive(clap::Args)]
pub struct Arguments {
    /// The earlier recording, JSON report or trace
    base: PathBuf,
    /// The later one
    new: PathBuf,
    /// How to present the change
    #[arg(short, long, value_enum, ignore_case = true, default_value = "text")]
    format: Format,
    /// Write to this file instead of standard output
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
}

pub fn main(
    Arguments {
        base,
        new,
        format,
        output,
    }: &Arguments,
) -> Result<()> {
    output
        .as_ref()
        .map_or(Ok(()), |path| files::check_output(path, &[base, new]))?;
    let (base, new) = (input::read_report(base)?, input::read_report(new)?);
    let change = compare(&base, &new).map_err(|why| anyhow!(why))?;
    files::write(
        output.as_deref(),
        *format == Format::Text,
        |out| match format {
            Format::Text => show::change_as_text(&change, out),
            Format::Json => writeln!(out, "{}", harmless(&serde_json::to_string_pretty(&change)?)),
            Format::Markdown => show::change_as_markdown(&change, out),
        },
    )
}
