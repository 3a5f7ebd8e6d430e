//! Reads the files that a command is given: recordings, saved reports and traces, gzipped or not.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use encoding_rs::UTF_8;
use flate2::read::MultiGzDecoder;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::capture::memory;
use crate::recording::{
    Chunks, Cutter, Excerpt, Part, Source, StepHints, USUAL_EXCERPT_BYTES, is_recording,
};
use crate::report::picture::{Grain, Picture};
use crate::report::{self, Report, analyse, analyse_and_stream};
use crate::trace::{self, Aligned, Beside, Records, Trace};

/// Far more than the report on a whole cluster.
const LARGEST_JSON: u64 = 256 << 20;
/// Less than usual, since all of a trace's events are in memory meanwhile.
const TRACE_EXCERPT_BYTES: usize = USUAL_EXCERPT_BYTES / 8;
/// Bytes. A shorter recording takes no time to speak of.
const WORTH_A_BAR: u64 = 4 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Recording,
    Trace,
    /// Any other JSON is tried as one.
    SavedReport,
    Other,
}

/// How a recording is to be read.
#[derive(Clone, Default)]
pub struct Reading<'a> {
    /// Of the picture, if one is wanted.
    pub grain: Option<Grain>,
    /// It gets an exact picture of each excerpt.
    pub sink: Option<&'a dyn Fn(Picture)>,
    /// They overrule the recording's own.
    pub hints: StepHints,
    pub part: Part,
    /// Of the same run.
    pub traces: &'a [Aligned],
    /// A storm of events is cut into smaller excerpts, with less of their neighbours.
    pub is_short_of_memory: bool,
}

struct Input<'a> {
    kind: Kind,
    bytes: Box<dyn Read + 'a>,
}

/// A gzipped recording that is cut short is read as far as a plain one would be.
struct UntilCut<R>(R);

impl<R: Read> Read for UntilCut<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(0),
            other => other,
        }
    }
}

impl<'a> Input<'a> {
    fn of(source: impl Read + 'a) -> io::Result<Self> {
        const GZIP: &[u8] = b"\x1f\x8b";
        const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
        let peek = |mut source: Box<dyn Read + 'a>| {
            let mut start = Vec::new();
            source.by_ref().take(4096).read_to_end(&mut start)?;
            io::Result::Ok((start, source))
        };
        let (mut start, mut rest) = peek(Box::new(source))?;
        if start.starts_with(GZIP) {
            let unpacked = MultiGzDecoder::new(Cursor::new(start).chain(rest));
            (start, rest) = peek(Box::new(UntilCut(unpacked)))?;
        }
        if start.starts_with(BYTE_ORDER_MARK) {
            start.drain(..BYTE_ORDER_MARK.len());
        }
        let kind = match UTF_8.decode(&start).0.trim_start() {
            _ if is_recording(&start[..]) => Kind::Recording,
            text if !text.starts_with(['{', '[']) => Kind::Other,
            json if trace::could_be_trace(json) => Kind::Trace,
            _ => Kind::SavedReport,
        };
        Ok(Self {
            kind,
            bytes: Box::new(Cursor::new(start).chain(rest)),
        })
    }

    /// On a terminal, a long file gets a progress bar.
    fn with_bar(source: impl Read + 'a, length: u64) -> Result<Self> {
        let bar = if length >= WORTH_A_BAR {
            memory::reuse_what_is_free();
            ProgressBar::new(length)
        } else {
            ProgressBar::hidden()
        };
        bar.set_style(ProgressStyle::with_template(
            "analysing {wide_bar} {percent}%, {eta} left",
        )?);
        Ok(Self::of(
            bar.with_finish(ProgressFinish::AndClear).wrap_read(source),
        )?)
    }

    fn excerpts<T>(self, reading: &Reading, consume: impl Consumer<T>) -> Result<T> {
        match self.kind {
            Kind::Trace => {
                memory::stay_small();
                let trace = trace::read(self.bytes)?;
                Ok(cut(
                    &mut Records::of(&trace),
                    TRACE_EXCERPT_BYTES,
                    reading,
                    consume,
                ))
            }
            Kind::SavedReport => bail!(
                "it is JSON, but neither a recording nor a trace of PyTorch's profiler. A saved report goes to `diff` or `check`"
            ),
            Kind::Recording | Kind::Other => {
                let mut chunks = Chunks::open(self.bytes)?;
                let found = cut(
                    &mut Beside::new(&mut chunks, reading.traces),
                    USUAL_EXCERPT_BYTES,
                    reading,
                    consume,
                );
                chunks.error.map_or(Ok(found), |error| Err(error.into()))
            }
        }
    }

    fn analyse(self, reading: &Reading) -> Result<(Report, Option<Picture>)> {
        self.excerpts(reading, |next: &mut dyn FnMut() -> Excerpt| {
            match reading.sink {
                Some(sink) => (analyse_and_stream(next, sink), None),
                None => analyse(next, reading.grain),
            }
        })
    }
}

trait Consumer<T>: FnOnce(&mut dyn FnMut() -> Excerpt) -> T {}
impl<T, F: FnOnce(&mut dyn FnMut() -> Excerpt) -> T> Consumer<T> for F {}

fn cut<T>(
    chunks: &mut impl Source,
    bytes: usize,
    reading: &Reading,
    consume: impl Consumer<T>,
) -> T {
    let mut cutter = Cutter::of(reading.part, reading.is_short_of_memory);
    consume(&mut || {
        let mut excerpt = cutter.next(chunks, bytes);
        for start in &mut excerpt.records.starts {
            start.steps.overrule(&reading.hints);
        }
        excerpt
    })
}

fn read<T>(path: &Path, reader: impl FnOnce(Input) -> Result<T>) -> Result<T> {
    let open = || {
        let file = File::open(path)?;
        reader(Input::with_bar(&file, length_of(&file))?)
    };
    open().with_context(|| format!("cannot read {}", path.display()))
}

pub fn length_of(file: &File) -> u64 {
    file.metadata().map_or(0, |metadata| metadata.len())
}

/// Gives nothing for a pipe, which can be read only once.
pub fn kind_of(path: &Path) -> Option<Kind> {
    let file = File::open(path.is_file().then_some(path)?).ok()?;
    Some(Input::of(file).ok()?.kind)
}

pub fn analyse_file(path: &Path, reading: &Reading) -> Result<(Report, Option<Picture>)> {
    read(path, |input| input.analyse(reading))
}

/// For the end of a recording.
pub fn analyse_from(source: impl Read, length: u64) -> Result<Report> {
    let reading = Reading {
        is_short_of_memory: true,
        ..Reading::default()
    };
    let input = Input::with_bar(source, length)?;
    memory::stay_small();
    Ok(input.analyse(&reading)?.0)
}

/// When each step ends, in nanoseconds since the recording's start, after the start of the first.
pub fn step_edges(path: &Path, hints: &StepHints) -> Result<Vec<u64>> {
    let reading = Reading {
        hints: hints.clone(),
        ..Reading::default()
    };
    read(path, |input| {
        input.excerpts(&reading, |next: &mut dyn FnMut() -> Excerpt| {
            report::step_edges(next)
        })
    })
}

/// Of any kind of file.
pub fn read_report(path: &Path) -> Result<Report> {
    read(path, |input| {
        if input.kind != Kind::SavedReport {
            return Ok(input.analyse(&Reading::default())?.0);
        }
        let mut json = Vec::new();
        input.bytes.take(LARGEST_JSON).read_to_end(&mut json)?;
        Report::parse(UTF_8.decode(&json).0.as_bytes()).map_err(|error| {
            anyhow!("it is not a report that this whyidle can read ({error}). Save one with `whyidle report FILE --format json`, or upgrade if a newer whyidle saved it")
        })
    })
}

pub fn read_trace(path: &Path) -> Result<Trace> {
    read(path, |input| trace::read(input.bytes))
}

/// Gives nothing if the two are not of one run.
pub fn align(trace: &Trace, recording: &Path) -> Result<Option<Aligned>> {
    read(recording, |input| {
        Ok(trace::align(trace, Chunks::open(input.bytes)?))
    })
}
