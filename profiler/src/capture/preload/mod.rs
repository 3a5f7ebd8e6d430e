//! Sees a job's CUDA calls, marks and slow calls without privileges, through a library that it preloads.

mod channel;
mod cpu_samples;
mod decode;
mod library;
mod program;
mod reader;
#[allow(dead_code, reason = "the library uses the rest")]
mod ring;

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

pub use decode::{Decoder, Object, SlowCall};

use super::text_of;
use channel::Channel;
use reader::Reader;

/// The variables that the job gains.
pub type Environment = Vec<(OsString, OsString)>;

/// An error says why the library cannot go into this program. Call it from the thread that starts the job.
pub fn prepare(program: Option<&OsStr>) -> Result<(Environment, Decoder)> {
    program.map_or(Ok(()), program::check)?;
    let library = library::install()?;
    let channel = Channel::open().context("cannot share memory with the job")?;
    let variable = OsStr::from_bytes(ring::VARIABLE.to_bytes());
    let environment = vec![
        ("LD_PRELOAD".into(), library::after_the_users(&library)),
        (variable.into(), channel.address.clone().into()),
    ];
    let mut reader = Reader::new(channel);
    try_out(&environment, &mut reader)
        .with_context(|| format!("cannot load {}", library.display()))?;
    Ok((environment, Decoder::new(reader)))
}

/// On a process that nobody will miss.
fn try_out(environment: &Environment, reader: &mut Reader) -> Result<()> {
    let output = Command::new("/proc/self/exe")
        .arg("preload-trial")
        .envs(environment.iter().cloned())
        .stdin(Stdio::null())
        .output()?;
    let mut has_spoken = false;
    reader.drain(|_, _| has_spoken = true);
    let said = text_of(output.stderr.trim_ascii());
    ensure!(
        output.status.success(),
        "a trial ended with {}: {said}",
        output.status
    );
    ensure!(has_spoken || said.is_empty(), "{said}");
    ensure!(has_spoken, "it could not reach whyidle through /proc");
    Ok(())
}

/// The throwaway process. It takes both of the trampoline's paths.
pub fn trial() -> Result<()> {
    // SAFETY: the name ends in NUL.
    let next = unsafe { libc::dlsym(libc::RTLD_NEXT, c"getpid".as_ptr()) };
    ensure!(!next.is_null(), "dlsym no longer works");
    Ok(std::fs::read("/proc/self/stat").map(drop)?)
}
