//! `whyidle run`

use std::ffi::OsString;
use std::time::Duration;

use anyhow::Result;

use super::recorder;
use crate::capture::{self, Job, Plan, Reach};
use crate::units;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    recorder: recorder::Flags,
    /// Stop recording and report after this long, such as 2m; the job goes on [default: when it ends]
    #[arg(short, long, value_name = "TIME", value_parser = units::parse_duration)]
    duration: Option<Duration>,
    /// Leave out the job's start: record from this long after it
    #[arg(long, value_name = "TIME", value_parser = units::parse_offset)]
    delay: Option<Duration>,
    /// The job, as you would type it
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

pub fn main(mut arguments: Arguments) -> Result<u8> {
    capture::return_to_invoker(Reach::Children)?;
    let job = Job {
        program: arguments.command.remove(0),
        arguments: arguments.command,
    };
    let flags = &arguments.recorder;
    let plan = Plan {
        delay: arguments.delay.unwrap_or_default(),
        ..flags.plan()
    };
    let (path, assumptions) = (flags.path()?, flags.assumptions());
    let path = path.as_deref();
    let conclude = |destination: &_, recorded| {
        recorder::conclude(
            destination,
            recorded,
            path,
            assumptions,
            &mut anstream::stderr(),
        );
    };
    capture::run(
        &job,
        &plan,
        arguments.duration,
        &mut recorder::destination(path)?,
        conclude,
    )
}
