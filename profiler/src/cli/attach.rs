//! `whyidle attach`

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use super::recorder;
use crate::capture::{self, Progress, Reach, Targets};
use crate::units::{self, counted};

#[derive(clap::Args)]
pub struct Arguments {
    /// Follow this process and its descendants; may be repeated [default: every GPU process]
    #[arg(short, long, value_delimiter = ',', conflicts_with = "cgroup")]
    pid: Vec<u32>,
    /// Follow every process in this cgroup and those under it
    #[arg(long, value_name = "PATH")]
    cgroup: Option<PathBuf>,
    /// Stop after this long, such as 30s or 2m [default: until Ctrl-C]
    #[arg(short, long, value_name = "TIME", value_parser = units::parse_duration)]
    duration: Option<Duration>,
    #[command(flatten)]
    recorder: recorder::Flags,
}

pub fn main(arguments: &Arguments) -> Result<u8> {
    capture::return_to_invoker(Reach::Anybody)?;
    let targets = match &arguments.cgroup {
        Some(path) => Targets::cgroup(path)?,
        None if arguments.pid.is_empty() => Targets::GpuUsers,
        None => Targets::processes(&arguments.pid)?,
    };
    let (plan, path) = (arguments.recorder.plan(), arguments.recorder.path()?);
    let mut destination = recorder::destination(path.as_deref())?;
    let mut line = ProgressLine {
        duration: arguments.duration,
        shown: String::new(),
    };
    let show = move |progress: &Progress| line.show(progress);
    let recorded = capture::attach(&targets, arguments.duration, &plan, &mut destination, show)?;
    let assumptions = arguments.recorder.assumptions();
    recorder::conclude(
        &destination,
        recorded,
        path.as_deref(),
        assumptions,
        &mut anstream::stderr(),
    );
    Ok(0)
}

/// Rewritten in place on a terminal, and written once elsewhere.
struct ProgressLine {
    duration: Option<Duration>,
    shown: String,
}

impl ProgressLine {
    fn show(&mut self, progress: &Progress) {
        let processes = counted(progress.processes as f64, "process");
        let whole = self
            .duration
            .map(|duration| units::duration(duration.as_secs_f64()));
        let mut out = io::stderr();
        if !out.is_terminal() {
            if self.shown.is_empty() {
                let until = whole.map_or("until interrupted".to_owned(), |whole| {
                    format!("for {whole}")
                });
                self.shown = format!("Recording {processes} {until}");
                let _ = writeln!(out, "{}", self.shown);
            }
            return;
        }
        let of = whole.map_or(String::new(), |whole| format!(" of {whole}"));
        let line = format!(
            "Recording {processes}: {} s{of}. Ctrl-C stops and reports",
            progress.elapsed.as_secs()
        );
        if line != self.shown {
            let _ = write!(out, "\r{line:width$}", width = self.shown.len());
            self.shown = line;
        }
    }
}

impl Drop for ProgressLine {
    fn drop(&mut self) {
        if io::stderr().is_terminal() {
            let _ = write!(
                io::stderr(),
                "\r{:width$}\r",
                "",
                width = self.shown.len() + "^C".len()
            );
        }
    }
}
