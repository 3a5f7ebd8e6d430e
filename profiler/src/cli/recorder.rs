//! What `run`, `attach` and `demo` share: their flags, the recording's name, and the closing report.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};

use super::{assumptions, closing, messages, placeholders, step_hints};
use crate::capture::{Destination, Detail, Device, Mode, Plan, Prompt, Recorded};
use crate::output::{self, Format, WARNING, plain};
use crate::recording::StepHints;
use crate::report::Assumptions;

#[derive(clap::Args)]
pub struct Flags {
    /// Where to write the recording; {host}, {rank}, {job}, {pid} and {time} are filled in
    #[arg(
        short,
        long,
        value_name = "FILE",
        default_value = "whyidle-{host}-{time}-{pid}.whyidle"
    )]
    output: PathBuf,
    /// Whose idle time to explain
    #[arg(long, value_enum, ignore_case = true, default_value = "gpu")]
    device: Device,
    /// How to watch the job
    #[arg(long, value_enum, ignore_case = true, default_value = "auto")]
    mode: Mode,
    /// How much to see, and so how much to cost
    #[arg(long, value_enum, ignore_case = true, default_value = "auto")]
    detail: Detail,
    #[command(flatten)]
    steps: step_hints::Flags,
    #[command(flatten)]
    assumptions: assumptions::Flags,
}

pub fn plan(mode: Mode, device: Device, detail: Detail) -> Plan {
    Plan {
        mode,
        device,
        detail,
        is_endless: false,
        steps: StepHints::default(),
        delay: Duration::ZERO,
        prompt: Prompt::OnTerminal,
        nvml_library: None,
        on_fallback: |why| {
            drop(writeln!(
                anstream::stderr(),
                "{WARNING}whyidle{WARNING:#}: {}",
                plain(why)
            ));
        },
    }
}

impl Flags {
    pub fn plan(&self) -> Plan {
        Plan {
            steps: self.steps.hints(),
            ..plan(self.mode, self.device, self.detail)
        }
    }

    pub fn assumptions(&self) -> Assumptions {
        self.assumptions.assumptions()
    }

    /// Absent if no recording is to be kept.
    pub fn path(&self) -> Result<Option<PathBuf>> {
        (self.output != Path::new("/dev/null"))
            .then(|| placeholders::fill(&self.output))
            .transpose()
    }
}

pub fn destination(path: Option<&Path>) -> Result<Destination> {
    path.map_or_else(Destination::temporary, Destination::at)
}

/// Once the job has run, nothing that goes wrong may hide its exit status, so errors are only printed.
pub fn conclude(
    destination: &Destination,
    recorded: Recorded,
    path: Option<&Path>,
    assumptions: Assumptions,
    out: &mut dyn Write,
) {
    let explained = explain(
        destination,
        recorded.fallback.as_ref(),
        path,
        assumptions,
        out,
    );
    if let Err(error) = messages::ignore_closed_pipe(explained) {
        messages::complain(
            &anyhow::Error::from(error)
                .context("cannot explain the recording; try `whyidle report` on it"),
        );
    }
    let written = recorded.write_error.map_or(Ok(()), Err);
    if let Err(error) = written.context("the recording is incomplete; free some space, or use -o") {
        messages::complain(&error);
    }
}

fn explain(
    destination: &Destination,
    already_said: Option<&String>,
    path: Option<&Path>,
    assumptions: Assumptions,
    out: &mut dyn Write,
) -> std::io::Result<()> {
    let file = destination.rewound()?;
    let mut report = closing::report_on(file)?;
    assumptions.apply(&mut report);
    report
        .capture
        .warnings
        .retain(|warning| Some(warning) != already_said);
    // In one piece, since a job that goes on may be printing too.
    let mut text = Vec::new();
    output::write(&report, &[], Format::Text, &mut text)?;
    if let Some(path) = path {
        writeln!(text, "\nRecording: {}", plain(&path.to_string_lossy()))?;
    }
    out.write_all(&text)
}
