//! Presents a report. Every name in one came from a job, and is treated as untrusted text.

mod notes;
mod stories;
mod text;

use std::io::{self, Write};

pub use text::{BAD, DOUBT, GOOD, plain};

use crate::analysis::report::Report;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

/// Text comes with colour codes; write it to an `anstream` stream, which drops them where unwanted.
pub fn write(report: &Report, format: Format, out: &mut dyn Write) -> io::Result<()> {
    match format {
        Format::Text => text::report(report, out)?,
        Format::Json => {
            // JSON escapes the first 32 control characters itself, but terminals obey others too.
            for letter in serde_json::to_string_pretty(report)?.chars() {
                if letter != '\n' && text::is_unsafe(letter) {
                    write!(out, "\\u{:04x}", u32::from(letter))?;
                } else {
                    write!(out, "{letter}")?;
                }
            }
            writeln!(out)?;
        }
    }
    out.flush()
}
