//! Starts the privileged collector and carries its messages to the unprivileged recorder.

use std::io::{self, IsTerminal};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use nix::unistd::geteuid;
use prost::Message as _;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::collector::ONE_BY_ONE_VARIABLE;
use super::invoker;
use crate::recording::Batch;

/// The collector's first message says that the probes are in place, or why they are not.
#[derive(prost::Message)]
pub struct Message {
    #[prost(message, required, tag = "1")]
    pub batch: Batch,
    #[prost(string, optional, tag = "2")]
    pub failure: Option<String>,
    #[prost(uint64, tag = "3")]
    pub cpu_ns: u64,
}

/// The probes cannot be loaded here. The text gives the cause and the remedy.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NoCollector(String);

/// Whether sudo may ask for a password.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Prompt {
    OnTerminal,
    Never,
}

pub async fn send(stream: &mut (impl AsyncWrite + Unpin), message: &Message) -> io::Result<()> {
    let encoded = message.encode_to_vec();
    stream.write_u32_le(encoded.len() as u32).await?;
    stream.write_all(&encoded).await
}

pub async fn receive(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Message> {
    let mut encoded = vec![0; stream.read_u32_le().await? as usize];
    stream.read_exact(&mut encoded).await?;
    Ok(Message::decode(&encoded[..])?)
}

/// Gives the link once the probes are in place, with the collector's first records.
pub async fn open(prompt: Prompt) -> Result<(tokio::net::UnixStream, Batch)> {
    let stream = match invoker::inherited_link() {
        Some(stream) => stream,
        None => start_collector(prompt)?,
    };
    stream.set_nonblocking(true)?;
    let mut stream = tokio::net::UnixStream::from_std(stream)?;
    let first = receive(&mut stream).await;
    let first = first.context("the collector ended before it had loaded the probes")?;
    match first.failure {
        Some(failure) => Err(NoCollector(failure).into()),
        None => Ok((stream, first.batch)),
    }
}

pub fn start_collector(prompt: Prompt) -> Result<UnixStream> {
    // A named socket, because sudo closes inherited descriptors and may log standard streams.
    let name = format!("whyidle-{}-{}", std::process::id(), super::now());
    let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
    listener.set_nonblocking(true)?;
    let mut starter = if geteuid().is_root() {
        let mut command = Command::new("/proc/self/exe");
        let passed_on = std::env::vars_os().filter(|(name, _)| name == ONE_BY_ONE_VARIABLE);
        command.arg0("whyidle").env_clear().envs(passed_on);
        spawn(&mut command, &name).context("cannot start the collector")?
    } else {
        spawn_with_sudo(prompt, &name)?
    };
    loop {
        let ended = starter.try_wait()?.is_some();
        match listener.accept() {
            Ok((stream, _)) if getsockopt(&stream, PeerCredentials)?.uid() == 0 => {
                // The collector detaches itself at once, so that sudo lets go of the terminal.
                starter.wait()?;
                return Ok(stream);
            }
            _ if ended => return Err(refusal(starter).into()),
            _ => std::thread::sleep(Duration::from_millis(1)),
        }
    }
}

fn spawn(command: &mut Command, socket_name: &str) -> io::Result<Child> {
    command
        .args(["collector", socket_name])
        .current_dir("/")
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
}

fn spawn_with_sudo(prompt: Prompt, socket_name: &str) -> Result<Child> {
    let mut sudo = Command::new("sudo");
    if prompt == Prompt::OnTerminal && io::stderr().is_terminal() {
        sudo.arg(
            "--prompt=whyidle loads its probes as root; the job runs as you. Password for %p: ",
        );
    } else {
        sudo.arg("--non-interactive");
    }
    sudo.arg("--").arg(std::env::current_exe()?);
    let started = spawn(&mut sudo, socket_name);
    Ok(started.map_err(|error| no_permission(&format!("sudo: {error}")))?)
}

fn refusal(starter: Child) -> NoCollector {
    let output = starter.wait_with_output().map(|output| output.stderr);
    let said = super::text_of(&output.unwrap_or_default());
    no_permission(said.lines().last().unwrap_or("sudo gave no reason"))
}

fn no_permission(reason: &str) -> NoCollector {
    NoCollector(format!(
        "no permission to load the eBPF probes ({reason}). Run `sudo -v` first, or put `sudo` \
         before the command; either way the job runs as you, and only the collector as root"
    ))
}
