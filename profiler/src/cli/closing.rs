//! The report at the end of a recording. It is made in a process of its own, within the job's memory limit,
//! so that nothing which happens to it can take the job's exit status away.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use anyhow::Result;

use super::{files, input};
use crate::report::Report;

pub fn report_on(recording: File) -> io::Result<Report> {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("whyidle").arg("closing-report");
    let output = command.stdin(recording).stderr(Stdio::inherit()).output()?;
    if !output.status.success() {
        return Err(io::Error::other(format!(
            "its analysis ended with {}",
            output.status
        )));
    }
    Ok(Report::parse(&output.stdout)?)
}

/// From the recording on standard input to JSON on standard output.
pub fn main() -> Result<()> {
    // If memory runs out, the kernel should end this and not a job that goes on.
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    let file = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let report = input::analyse_from(&file, input::length_of(&file))?;
    files::write(None, false, |out| Ok(serde_json::to_writer(out, &report)?))
}
