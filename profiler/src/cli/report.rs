//! `whyidle report`

use std::cell::RefCell;
use std::collections::HashSet;
use std::io::{self, BufWriter, IsTerminal, Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use super::input::{self, Kind, Reading};
use super::{assumptions, files, part, step_hints};
use crate::output::{self, Format};
use crate::recording::Part;
use crate::report::Report;
use crate::report::picture::Picture;
use crate::trace::Aligned;

#[derive(clap::Args)]
pub struct Arguments {
    /// A recording or a trace of the PyTorch profiler, or one from each node or rank, or both kinds from one run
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
        output.is_none_or(|path| path == Path::new("-")) && io::stdout().is_terminal();
    ensure!(
        format != Format::Perfetto || !is_to_terminal,
        "a Perfetto trace is binary; write it to a file with -o"
    );
    let paths = distinct(&arguments.files)?;
    let inputs: Vec<_> = paths.iter().map(PathBuf::as_path).collect();
    output.map_or(Ok(()), |path| files::check_output(path, &inputs))?;

    if format == Format::Perfetto {
        return export(arguments, inputs);
    }
    let (report, pictures) = read(arguments, inputs, format, None)?;
    files::write(output, format == Format::Text, |out| {
        output::write(&report, &pictures, format, out)
    })?;
    if let Some(path) = output.filter(|path| path.extension().is_some())
        && arguments.format.or_else(by_ending).is_none()
        && path.extension() != Some("txt".as_ref())
    {
        let name = output::plain(&path.to_string_lossy());
        let _ = writeln!(
            io::stderr(),
            "whyidle: wrote {name} as text, since its ending names no format. Choose another with --format"
        );
    }
    Ok(())
}

/// Through a temporary file, so that a refusal half-way leaves the output as it was.
fn export(arguments: &Arguments, inputs: Vec<&Path>) -> Result<()> {
    const REMEDY: &str =
        "cannot write a temporary file. Set TMPDIR to a folder with room for the trace";
    let mut file = tempfile::tempfile().context(REMEDY)?;
    let trace = RefCell::new(output::Perfetto::new(BufWriter::new(&file)));
    read(
        arguments,
        inputs,
        Format::Perfetto,
        Some(&|picture| trace.borrow_mut().add(&picture)),
    )?;
    trace.into_inner().finish().context(REMEDY)?;
    file.rewind()?;
    files::write(arguments.output.as_deref(), false, |out| {
        io::copy(&mut file, out).map(drop)
    })
}

fn read(
    arguments: &Arguments,
    inputs: Vec<&Path>,
    format: Format,
    sink: Option<&dyn Fn(Picture)>,
) -> Result<(Report, Vec<Picture>)> {
    let (mut traces, mut own): (Vec<_>, Vec<_>) = inputs
        .into_iter()
        .partition(|path| input::kind_of(path) == Some(Kind::Trace));
    if own.is_empty() {
        own = std::mem::take(&mut traces);
    }
    ensure!(
        traces.is_empty() || !arguments.part.is_given(),
        "beside a trace, the report covers the time that the trace does. Leave out the range, or the trace"
    );
    let (mut reports, mut pictures) = (Vec::new(), Vec::new());
    for (path, traces) in own.iter().zip(align(&traces, &own)?) {
        let recording = (own.len() > 1).then(|| path.to_string_lossy().into_owned());
        let name = |picture| Picture {
            recording: recording.clone(),
            ..picture
        };
        let named = sink.map(|sink| move |picture| sink(name(picture)));
        let reading = Reading {
            grain: format.grain(own.len()),
            sink: named.as_ref().map(|named| named as _),
            hints: arguments.steps.hints(),
            part: Part {
                from: traces.iter().filter_map(|trace| trace.part.from).min(),
                to: traces.iter().filter_map(|trace| trace.part.to).max(),
            },
            traces: &traces,
            is_short_of_memory: false,
        };
        let (mut report, picture) = if traces.is_empty() {
            arguments.part.analyse(path, reading)?
        } else {
            input::analyse_file(path, &reading)?
        };
        if let Some(recording) = &recording {
            report.name_recording(recording);
        }
        reports.push(report);
        pictures.extend(picture.map(name));
    }
    let mut report = reports.remove(0).combine(reports);
    arguments.assumptions.assumptions().apply(&mut report);
    Ok((report, pictures))
}

/// A folder stands for its traces. A file that is named twice, as by two patterns, counts once.
fn distinct(given: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for path in given {
        let Ok(entries) = path.read_dir() else {
            paths.push(path.clone());
            continue;
        };
        let mut traces: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
        traces.retain(|path| input::kind_of(path) == Some(Kind::Trace));
        ensure!(
            !traces.is_empty(),
            "{} is a directory with no trace in it. Name the recordings",
            path.display()
        );
        traces.sort();
        paths.extend(traces);
    }
    let mut seen = HashSet::new();
    paths.retain(|path| seen.insert(path.canonicalize().unwrap_or_else(|_| path.into())));
    Ok(paths)
}

/// The traces of each recording.
fn align(traces: &[&Path], recordings: &[&Path]) -> Result<Vec<Vec<Aligned>>> {
    let mut aligned: Vec<_> = recordings.iter().map(|_| Vec::new()).collect();
    for path in traces {
        let trace = input::read_trace(path)?;
        let mut found = recordings
            .iter()
            .zip(&mut aligned)
            .filter_map(|(recording, its)| {
                let fitted = input::align(&trace, recording).transpose()?;
                Some(fitted.map(|fitted| its.push(fitted)))
            });
        found.next().with_context(|| format!(
            "no recording that was given has the launches or ranges of {}. Report a trace of another run by itself",
            path.display()
        ))??;
    }
    Ok(aligned)
}
