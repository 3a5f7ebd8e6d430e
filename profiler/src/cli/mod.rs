//! The command line: one file for each command, and the exit statuses that scripts rely on.

mod assumptions;
mod attach;
mod check;
mod closing;
mod demo;
mod diff;
mod doctor;
mod files;
mod input;
mod messages;
mod part;
mod placeholders;
mod recorder;
mod report;
mod run;
mod step_hints;
mod watch;

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser, Subcommand};

use crate::capture::{self, NotStarted, Reach};

const BAD_INPUT: u8 = 2;
const WHYIDLE_FAILED: u8 = 125;
const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;

/// Says how long each GPU sat idle and what it was waiting for, with no change to the job
#[derive(Parser)]
#[command(
    version,
    after_help = "Start with:  whyidle run -- python train.py\nNo GPU here? whyidle demo"
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Record a job, then explain its idle time on standard error
    Run(run::Arguments),
    /// The same for a job that is already running
    Attach(attach::Arguments),
    /// Explain a recording, or several from one job; needs no GPU and no privileges
    Report(report::Arguments),
    /// Show what changed between two runs, by cause
    Diff(diff::Arguments),
    /// Hold a run to limits, for CI; exits 0 on a pass, 1 on a failure and 3 if it can't tell
    Check(check::Arguments),
    /// Follow the node's GPU jobs live, with metrics and alerts
    Watch(watch::Arguments),
    /// Show what can be seen on this machine, and how to see more
    Doctor,
    /// Profile a built-in starved job on a simulated GPU
    Demo(demo::Arguments),
    /// Print a script that completes whyidle's commands in a shell
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
    /// Print the manual page, or write one for each command into a folder
    Man { folder: Option<std::path::PathBuf> },
    #[command(hide = true)]
    Collector { socket_name: String },
    #[command(hide = true)]
    AttachingCollector { socket_name: String },
    #[command(hide = true)]
    SignalWitness,
    #[command(hide = true)]
    ClosingReport,
    #[command(hide = true)]
    PreloadTrial,
    #[command(hide = true)]
    DemoJob(crate::demo::Part),
}

pub fn main() -> u8 {
    let arguments = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(error) => {
            let _ = error.print();
            // Any other status of a recording command could be mistaken for the job's.
            let is_run = std::env::args_os()
                .nth(1)
                .is_some_and(|word| word == "run" || word == "attach" || word == "watch");
            return match (error.use_stderr(), is_run) {
                (false, _) => 0,
                (true, true) => WHYIDLE_FAILED,
                (true, false) => BAD_INPUT,
            };
        }
    };
    let succeed = |done: Result<()>| done.map(|()| 0);
    let (outcome, status_on_failure) = match arguments.command {
        Command::Run(arguments) => (run::main(arguments), WHYIDLE_FAILED),
        Command::Attach(arguments) => (attach::main(&arguments), WHYIDLE_FAILED),
        Command::Report(arguments) => (succeed(report::main(&arguments)), BAD_INPUT),
        Command::Diff(arguments) => (succeed(diff::main(&arguments)), BAD_INPUT),
        Command::Check(arguments) => (check::main(&arguments), BAD_INPUT),
        Command::Watch(arguments) => (succeed(watch::main(arguments)), WHYIDLE_FAILED),
        Command::Completions { shell } => (succeed(complete(shell)), BAD_INPUT),
        Command::Man { folder } => (succeed(manual(folder.as_deref())), BAD_INPUT),
        Command::Doctor => (doctor::main(), WHYIDLE_FAILED),
        Command::Demo(arguments) => (demo::main(&arguments), WHYIDLE_FAILED),
        Command::Collector { socket_name } => (
            succeed(capture::collector::serve(&socket_name, Reach::Children)),
            WHYIDLE_FAILED,
        ),
        Command::AttachingCollector { socket_name } => (
            succeed(capture::collector::serve(&socket_name, Reach::Anybody)),
            WHYIDLE_FAILED,
        ),
        Command::SignalWitness => (
            succeed(capture::signals::witness().map_err(Into::into)),
            WHYIDLE_FAILED,
        ),
        Command::ClosingReport => (succeed(closing::main()), WHYIDLE_FAILED),
        Command::PreloadTrial => (succeed(capture::try_preload()), WHYIDLE_FAILED),
        Command::DemoJob(part) => (succeed(part.play()), 1),
    };
    outcome.unwrap_or_else(|error| {
        messages::complain(&error);
        match error.downcast_ref() {
            Some(NotStarted::NotFound(_)) => NOT_FOUND,
            Some(NotStarted::NotExecutable(..)) => NOT_EXECUTABLE,
            None => status_on_failure,
        }
    })
}

fn complete(shell: clap_complete::Shell) -> Result<()> {
    // The generator offers hidden commands too, and panics if it cannot write.
    let all = Arguments::command();
    let shown = all
        .get_subcommands()
        .filter(|command| !command.is_hide_set())
        .cloned();
    let mut script = Vec::new();
    clap_complete::generate(
        shell,
        &mut clap::Command::new("whyidle").subcommands(shown),
        "whyidle",
        &mut script,
    );
    files::write(None, false, |out| out.write_all(&script))
}

fn manual(folder: Option<&std::path::Path>) -> Result<()> {
    let Some(folder) = folder else {
        return files::write(None, false, |out| {
            clap_mangen::Man::new(Arguments::command()).render(out)
        });
    };
    let written = std::fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(Arguments::command(), folder));
    written.with_context(|| format!("cannot write in {}", folder.display()))
}
