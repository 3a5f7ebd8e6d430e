//! Records a job from its start. It is started, and its exit status read, as a shell would.

use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use tokio::process::{Child, Command};
use tokio::time::timeout;

use super::link::LINK_VARIABLE;
use super::preload::Environment;
use super::selection::Wish;
use super::session::{Ending, Plan, Recorded, Session};
use super::signals::Forwarder;
use super::{Destination, text_of};
use crate::recording::mask_secrets;

pub struct Job {
    pub program: OsString,
    pub arguments: Vec<OsString>,
}

#[derive(Debug, thiserror::Error)]
pub enum NotStarted {
    #[error("{0}: command not found. Check the name and your PATH")]
    NotFound(String),
    #[error("cannot execute {0}: {1}. Check that it is a program which you may run")]
    NotExecutable(String, std::io::Error),
}

/// Gives the job's exit status. An error means that it was not started. `explain` is called when the recording
/// ends, which is while the job goes on if it outlasts `duration`.
pub fn run(
    job: &Job,
    plan: &Plan,
    duration: Option<Duration>,
    destination: &mut Destination,
    explain: impl FnOnce(&Destination, Recorded) + Send,
) -> anyhow::Result<u8> {
    let runtime = super::runtime()?;
    let recording = runtime.block_on(async {
        let mut session = Session::open(plan, Some(&job.program), job.command_line()).await?;
        let forwarder = Forwarder::start()?;
        let mut child = job.start(&session.environment)?;
        forwarder.direct_to(child.id());
        session.follow(Wish {
            pids: Vec::from_iter(child.id()),
            ..Wish::default()
        });
        session.write_to(destination.claim());
        let patience = duration.map_or(Duration::MAX, |duration| plan.delay + duration);
        let ended = timeout(patience, wait(&mut child, &forwarder))
            .await
            .ok()
            .transpose()?;
        let ending = Ending {
            exit_status: ended.unwrap_or(0),
            stopped: forwarder.was_stopped(),
            goes_on: ended.is_none(),
        };
        anyhow::Ok((child, forwarder, session.close(ending).await))
    });
    let exit_status = std::thread::scope(|scope| {
        let (mut child, forwarder, recorded) = recording?;
        // On another thread, because this one has to pass signals on.
        let explaining = scope.spawn(|| explain(destination, recorded));
        let exit_status = runtime.block_on(wait(&mut child, &forwarder));
        // Not even a panic may hide the job's status.
        let _ = explaining.join();
        Ok(exit_status?)
    });
    runtime.shutdown_background();
    exit_status
}

/// It gives the same status again once the job has ended.
async fn wait(child: &mut Child, forwarder: &Forwarder) -> std::io::Result<u8> {
    let status = child.wait().await?;
    forwarder.direct_to(None);
    Ok(shell_status(status))
}

impl Job {
    /// The command of a running process.
    pub(super) fn of_process(pid: u32) -> Option<Self> {
        let line = std::fs::read(format!("/proc/{pid}/cmdline")).ok()?;
        let mut words = line
            .strip_suffix(&[0])
            .unwrap_or(&line)
            .split(|&byte| byte == 0)
            .map(|word| OsStr::from_bytes(word).to_owned());
        Some(Self {
            program: words.next()?,
            arguments: words.collect(),
        })
    }

    fn start(&self, environment: &Environment) -> Result<Child, NotStarted> {
        let mut command = Command::new(&self.program);
        command
            .args(&self.arguments)
            .envs(environment.iter().cloned());
        // SAFETY: it is async-signal-safe. Having it also makes the standard library call `execvp`,
        // which like a shell runs a script that has no `#!` line.
        unsafe { command.pre_exec(super::inherited::restore) };
        command.env_remove(LINK_VARIABLE).spawn().map_err(|error| {
            let program = text_of(self.program.as_bytes());
            match error.kind() {
                ErrorKind::NotFound => NotStarted::NotFound(program),
                _ => NotStarted::NotExecutable(program, error),
            }
        })
    }

    /// Fit to be stored: masked, and cut to a sane length.
    pub(super) fn command_line(&self) -> Vec<String> {
        const MOST_WORDS: usize = 256;
        const MOST_LETTERS: usize = 1024;
        let words = std::iter::once(&self.program).chain(&self.arguments);
        let words: Vec<_> = words
            .take(MOST_WORDS)
            .map(|word| text_of(word.as_bytes()))
            .collect();
        mask_secrets(&words)
            .iter()
            .map(|word| word.chars().take(MOST_LETTERS).collect())
            .collect()
    }
}

fn shell_status(status: ExitStatus) -> u8 {
    let by_signal = || 128 + status.signal().unwrap_or(0);
    status.code().unwrap_or_else(by_signal) as u8
}
