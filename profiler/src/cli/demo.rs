//! `whyidle demo`

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::recorder;
use crate::capture::{self, Destination, Device, Mode, NoCollector, Plan, Prompt, Reach};
use crate::demo::{Scenario, SimulatedDriver};
use crate::output::{self, Format, WARNING, plain};
use crate::report::Assumptions;

#[derive(clap::Args)]
pub struct Arguments {
    /// What holds the built-in job up
    #[arg(value_enum, ignore_case = true, default_value = "preprocess")]
    scenario: Scenario,
    /// Keep the recording in this file
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn main(arguments: &Arguments) -> Result<u8> {
    capture::return_to_invoker(Reach::Children)?;
    let driver = SimulatedDriver::unpack()?;
    let plan = Plan {
        prompt: Prompt::Never,
        nvml_library: Some(driver.nvml()),
        ..recorder::plan(Mode::Ebpf, Device::Gpu, capture::Detail::Auto)
    };
    let out = &mut anstream::stdout();
    let job = arguments.scenario.job(&driver);
    let path = arguments.output.as_deref();
    let conclude = |destination: &_, recorded| {
        recorder::conclude(
            destination,
            recorded,
            path,
            Assumptions::default(),
            &mut anstream::stdout(),
        );
    };
    let outcome = capture::run(
        &job,
        &plan,
        None,
        &mut recorder::destination(path)?,
        conclude,
    );
    let (status, provenance) = match outcome {
        Ok(status) => (status, "The probes and the job are real.".to_owned()),
        Err(error) if error.is::<NoCollector>() => {
            explain_bundled(arguments, out)?;
            let why = plain(&error.to_string());
            (
                0,
                format!("This is a bundled recording, not a live run: {why}."),
            )
        }
        Err(error) => return Err(error),
    };
    super::messages::ignore_closed_pipe(writeln!(
        out,
        "\n{WARNING}The GPU is simulated.{WARNING:#} {provenance}"
    ))?;
    Ok(status)
}

fn explain_bundled(arguments: &Arguments, out: &mut dyn Write) -> Result<()> {
    let bundled = arguments.scenario.bundled_recording();
    if let Some(path) = &arguments.output {
        let written = Destination::at(path)?.claim()?.write_all(bundled);
        written.with_context(|| format!("cannot write {}", path.display()))?;
    }
    let report = super::input::analyse_from(bundled, 0)?;
    Ok(super::messages::ignore_closed_pipe(output::write(
        &report,
        &[],
        Format::Text,
        out,
    ))?)
}
