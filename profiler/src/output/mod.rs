//! Presents a report. Every name in one came from a job, and is treated as untrusted text.

mod folded;
pub mod gate;
mod html;
mod leaks;
pub mod live;
mod markdown;
pub mod metrics;
mod notes;
mod perfetto;
mod stories;
mod text;

use std::io::{self, Write};

pub use text::{BAD, DOUBT, GOOD, plain};

use crate::analysis::picture::{Grain, Picture};
use crate::analysis::report::Report;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
    /// One page with a timeline and a flame graph, which works offline
    Html,
    #[value(alias = "md")]
    Markdown,
    /// A trace for ui.perfetto.dev
    Perfetto,
    /// Stacks of the idle time in microseconds, for flame graph tools
    Folded,
}

impl Format {
    /// The picture that it needs of each recording, if any.
    pub fn grain(self, recordings: usize) -> Option<Grain> {
        match self {
            Self::Text | Self::Json | Self::Markdown => None,
            Self::Html => Some(Grain::Page(recordings)),
            Self::Perfetto | Self::Folded => Some(Grain::Exact),
        }
    }
}

/// Text comes with colour codes; write it to an `anstream` stream, which drops them where unwanted.
pub fn write(
    report: &Report,
    pictures: &[Picture],
    format: Format,
    out: &mut dyn Write,
) -> io::Result<()> {
    match format {
        Format::Text => text::report(report, out)?,
        Format::Json => writeln!(out, "{}", harmless(&serde_json::to_string_pretty(report)?))?,
        Format::Html => html::write(report, pictures, out)?,
        Format::Markdown => markdown::report(report, out)?,
        Format::Perfetto => perfetto::write(pictures, out)?,
        Format::Folded => folded::write(pictures, out)?,
    }
    out.flush()
}

/// JSON escapes the first 32 control characters itself, but terminals obey others too.
pub fn harmless(json: &str) -> String {
    let mut safe = String::with_capacity(json.len());
    for letter in json.chars() {
        if letter != '\n' && text::is_unsafe(letter) {
            safe.extend(["\\u", &format!("{:04x}", u32::from(letter))]);
        } else {
            safe.push(letter);
        }
    }
    safe
}
