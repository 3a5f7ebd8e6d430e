//! Starts the job as a shell would, and reads its exit status as a shell would.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use tokio::process::{Child, Command};

use super::{invoker, text_of};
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

impl Job {
    pub(super) fn start(&self) -> Result<Child, NotStarted> {
        let mut command = Command::new(&self.program);
        command.args(&self.arguments);
        // SAFETY: the closure does nothing. Having one makes the standard library call `execvp`,
        // which like a shell runs a script that has no `#!` line.
        unsafe { command.pre_exec(|| Ok(())) };
        command
            .env_remove(invoker::LINK_VARIABLE)
            .spawn()
            .map_err(|error| {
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

pub fn shell_status(status: ExitStatus) -> u8 {
    let by_signal = || 128 + status.signal().unwrap_or(0);
    status.code().unwrap_or_else(by_signal) as u8
}
