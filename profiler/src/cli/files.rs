//! Reads the files that a command is given, and writes those that it is asked for.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use encoding_rs::UTF_8;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::messages::ignore_closed_pipe;
use crate::capture::memory;
use crate::recording::{
    Chunks, Cutter, Excerpt, Part, StepHints, USUAL_EXCERPT_BYTES, is_recording,
};
use crate::report::picture::{Grain, Picture};
use crate::report::{self, Report, analyse};

/// Far more than the report on a whole cluster.
const LARGEST_JSON: u64 = 256 << 20;

/// Bytes. A shorter recording takes no time to speak of.
const WORTH_A_BAR: u64 = 4 << 20;

fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}

/// How a recording is to be read.
#[derive(Clone, Default)]
pub struct Reading {
    /// Of the picture, if one is wanted.
    pub grain: Option<Grain>,
    /// They overrule the recording's own.
    pub hints: StepHints,
    pub part: Part,
}

pub fn analyse_file(path: &Path, reading: &Reading) -> Result<(Report, Option<Picture>)> {
    let read = || {
        let file = File::open(path)?;
        analyse_from(&file, length_of(&file), reading)
    };
    read().with_context(|| cannot_read(path))
}

pub fn length_of(file: &File) -> u64 {
    file.metadata().map_or(0, |metadata| metadata.len())
}

/// On a terminal, a long recording gets a progress bar.
pub fn analyse_from(
    source: impl Read,
    length: u64,
    reading: &Reading,
) -> Result<(Report, Option<Picture>)> {
    let bar = if length >= WORTH_A_BAR {
        memory::reuse_what_is_free();
        ProgressBar::new(length)
    } else {
        ProgressBar::hidden()
    };
    bar.set_style(ProgressStyle::with_template(
        "analysing {wide_bar} {percent}%, {eta} left",
    )?);
    let bar = bar.with_finish(ProgressFinish::AndClear);
    excerpts(bar.wrap_read(source), reading, |next| {
        analyse(next, reading.grain)
    })
}

/// When each step ends, in nanoseconds since the recording's start, after the start of the first.
pub fn step_edges(path: &Path, hints: &StepHints) -> Result<Vec<u64>> {
    let reading = Reading {
        hints: hints.clone(),
        ..Reading::default()
    };
    let read = || excerpts(File::open(path)?, &reading, |next| report::step_edges(next));
    read().with_context(|| cannot_read(path))
}

fn excerpts<T>(
    source: impl Read,
    reading: &Reading,
    consume: impl FnOnce(&mut dyn FnMut() -> Excerpt) -> T,
) -> Result<T> {
    let (mut chunks, mut cutter) = (Chunks::open(source)?, Cutter::of(reading.part));
    let found = consume(&mut || {
        let mut excerpt = cutter.next(&mut chunks, USUAL_EXCERPT_BYTES);
        for start in &mut excerpt.records.starts {
            start.steps.overrule(&reading.hints);
        }
        excerpt
    });
    chunks.error.map_or(Ok(found), |error| Err(error.into()))
}

fn start_of(file: &mut File) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    file.take(64).read_to_end(&mut start)?;
    Ok(start)
}

fn is_json(start: &[u8]) -> bool {
    UTF_8.decode(start).0.trim_start().starts_with('{')
}

pub fn is_saved_report(path: &Path) -> bool {
    path.is_file()
        && File::open(path)
            .and_then(|mut file| start_of(&mut file))
            .is_ok_and(|start| is_json(&start))
}

/// From a recording, or from a saved JSON report.
pub fn read_report(path: &Path) -> Result<Report> {
    let read = || {
        let mut file = File::open(path)?;
        let mut start = start_of(&mut file)?;
        if !is_json(&start) {
            let source = start.chain(&file);
            return Ok(analyse_from(source, length_of(&file), &Reading::default())?.0);
        }
        file.take(LARGEST_JSON).read_to_end(&mut start)?;
        Report::parse(UTF_8.decode(&start).0.as_bytes()).map_err(|error| {
            anyhow!("it is not a report that this whyidle can read ({error}). Save one with `whyidle report FILE --format json`, or upgrade if a newer whyidle saved it")
        })
    };
    read().with_context(|| cannot_read(path))
}

/// Refuses a place where writing would destroy a recording or one of the command's own inputs.
pub fn check_output(path: &Path, inputs: &[&Path]) -> Result<()> {
    let is_input = path.canonicalize().is_ok_and(|path| {
        inputs
            .iter()
            .any(|input| input.canonicalize().is_ok_and(|input| input == path))
    });
    let is_precious = path.is_file() && (is_input || File::open(path).is_ok_and(is_recording));
    ensure!(
        !is_precious,
        "{} is a recording or an input, so it was left alone; write to another name",
        path.display()
    );
    Ok(())
}

/// To standard output if there is no path, or it is `-`. Coloured text loses its colour on the way
/// to anything but a terminal.
pub fn write(
    path: Option<&Path>,
    is_coloured: bool,
    content: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    let send = |sink: Box<dyn Write>| {
        let mut sink = BufWriter::new(sink);
        content(&mut sink).and_then(|()| sink.flush())
    };
    let Some(path) = path.filter(|path| *path != Path::new("-")) else {
        let written = send(if is_coloured {
            Box::new(anstream::stdout())
        } else {
            Box::new(io::stdout())
        });
        return ignore_closed_pipe(written).context("cannot write to standard output");
    };
    let written = File::create(path).and_then(|file| {
        send(if is_coloured {
            Box::new(anstream::StripStream::new(file))
        } else {
            Box::new(file)
        })
    });
    written.with_context(|| format!("cannot write {}", path.display()))
}
