//! `whyidle run`

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};

use crate::analysis::analyse;
use crate::capture::{self, Destination, Job, Plan, Prompt};
use crate::output::{self, Format, plain};
use crate::recording;

#[derive(clap::Args)]
pub struct Arguments {
    /// Where to write the recording [default: whyidle-TIME-PID.whyidle]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The job, as you would type it
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

pub fn main(mut arguments: Arguments) -> Result<u8> {
    capture::return_to_invoker()?;
    let plan = Plan {
        job: Job {
            program: arguments.command.remove(0),
            arguments: arguments.command,
        },
        prompt: Prompt::OnTerminal,
        nvml_library: None,
    };
    let path = arguments.output.unwrap_or_else(default_name);
    let kept = (path != Path::new("/dev/null")).then_some(path.as_path());
    profile(&plan, kept, &mut anstream::stderr())
}

fn default_name() -> PathBuf {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    format!("whyidle-{}-{}.whyidle", now.as_secs(), std::process::id()).into()
}

/// Gives the job's exit status. Once the job has run, nothing that goes wrong may hide it.
pub fn profile(plan: &Plan, path: Option<&Path>, out: &mut dyn Write) -> Result<u8> {
    let mut destination = path.map_or_else(Destination::temporary, Destination::at)?;
    let recorded = capture::record(plan, &mut destination)?;
    if let Err(error) = super::ignore_closed_pipe(explain(&destination, path, out)) {
        super::complain(&anyhow::Error::from(error).context("cannot explain the recording"));
    }
    let written = recorded.write_error.map_or(Ok(()), Err);
    if let Err(error) = written.context("the recording is incomplete; free some space, or use -o") {
        super::complain(&error);
    }
    Ok(recorded.exit_status)
}

fn explain(
    destination: &Destination,
    path: Option<&Path>,
    out: &mut dyn Write,
) -> std::io::Result<()> {
    let recording = recording::read(destination.rewound()?).map_err(std::io::Error::other)?;
    output::write(&analyse(&recording), Format::Text, out)?;
    if let Some(path) = path {
        writeln!(out, "\nRecording: {}", plain(&path.to_string_lossy()))?;
    }
    Ok(())
}
