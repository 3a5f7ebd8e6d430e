//! `whyidle diff`

use std::path::PathBuf;

use anyhow::{Result, anyhow};

use super::{files, input};
use crate::compare::compare;
use crate::output::{change_as_html, compare as show, harmless};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    #[value(alias = "md")]
    Markdown,
    /// One page with both runs side by side
    Html,
}

#[derive(clap::Args)]
pub struct Arguments {
    /// The earlier recording, JSON report or trace
    base: PathBuf,
    /// The later one
    new: PathBuf,
    /// How to present the change [default: html if OUT ends so, or text]
    #[arg(short, long, value_enum, ignore_case = true)]
    format: Option<Format>,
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
    let ending = output.as_ref().and_then(|path| path.extension());
    let is_page = ending.is_some_and(|ending| ending.eq_ignore_ascii_case("html"));
    let format = format.unwrap_or(if is_page { Format::Html } else { Format::Text });
    let names = [base, new].map(|path| path.to_string_lossy());
    let (base, new) = (input::read_report(base)?, input::read_report(new)?);
    let change = compare(&base, &new).map_err(|why| anyhow!(why))?;
    files::write(
        output.as_deref(),
        format == Format::Text,
        |out| match format {
            Format::Text => show::change_as_text(&change, out),
            Format::Json => writeln!(out, "{}", harmless(&serde_json::to_string_pretty(&change)?)),
            Format::Html => change_as_html(&change, [(&names[0], &base), (&names[1], &new)], out),
            Format::Markdown => show::change_as_markdown(&change, out),
        },
    )
}
