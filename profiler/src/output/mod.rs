//! Lays out what `report` and `compare` have decided. Every name came from a job, and is treated as untrusted text.

pub mod compare;
mod escape;
mod folded;
mod html;
pub mod live;
mod markdown;
pub mod metrics;
mod notes;
mod perfetto;
mod text;

use std::io::{self, Write};

pub use escape::{harmless, plain};
pub use html::change_as_html;
pub use perfetto::Perfetto;
pub use text::{BAD, GOOD, WARNING};

use crate::report::Report;
use crate::report::outline::Outline;
use crate::report::picture::{Grain, Picture};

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
    /// The picture that it needs of each whole recording, if any. A Perfetto trace is written an excerpt at a time.
    pub fn grain(self, recordings: usize) -> Option<Grain> {
        match self {
            Self::Text | Self::Json | Self::Markdown | Self::Perfetto => None,
            Self::Html => Some(Grain::Page(recordings)),
            Self::Folded => Some(Grain::Stacks),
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
        Format::Text => text::report(&Outline::of(report), out)?,
        Format::Json => writeln!(out, "{}", harmless(&serde_json::to_string_pretty(report)?))?,
        Format::Html => html::write(report, pictures, out)?,
        Format::Markdown => markdown::report(&Outline::of(report), out)?,
        Format::Perfetto => {
            let mut trace = Perfetto::new(&mut *out);
            for picture in pictures {
                trace.add(picture);
            }
            trace.finish()?;
        }
        Format::Folded => folded::write(pictures, out)?,
    }
    out.flush()
}
