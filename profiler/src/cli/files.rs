//! Writes the files that a command is asked for.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::input::{self, Kind};
use super::messages::ignore_closed_pipe;

/// Refuses a place where writing would destroy a recording or one of the command's own inputs.
pub fn check_output(path: &Path, inputs: &[&Path]) -> Result<()> {
    let is_input = path.canonicalize().is_ok_and(|path| {
        inputs
            .iter()
            .any(|input| input.canonicalize().is_ok_and(|input| input == path))
    });
    let is_precious = path.is_file() && (is_input || input::kind_of(path) == Some(Kind::Recording));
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
