//! `whyidle run`

use std::ffi::OsString;

use anyhow::Result;

use super::recorder;
use crate::capture::{self, Job, Reach};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    recorder: recorder::Flags,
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
    let (plan, path) = (arguments.recorder.plan(), arguments.recorder.path()?);
    recorder::profile(
        path.as_deref(),
        arguments.recorder.assumptions(),
        &mut anstream::stderr(),
        |destination| capture::run(&job, &plan, destination),
    )
}
