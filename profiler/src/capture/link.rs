//! Starts the privileged collector and carries its messages to the unprivileged recorder.

use std::io::{self, IsTerminal};
use std::os::fd::FromRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::{SinkExt, StreamExt};
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use nix::unistd::{Group, geteuid, getgroups};
use tokio::net::unix::OwnedWriteHalf;
use tokio::sync::mpsc;
use tokio_util::bytes::Bytes;
use tokio_util::codec::{FramedWrite, LengthDelimitedCodec};

use crate::recording::Batch;

/// Passes the collector's socket across the exec.
pub const LINK_VARIABLE: &str = "WHYIDLE_COLLECTOR_FD";
/// Makes a newer kernel take the path of an older one, for tests and for ruling it out as a fault.
pub const ONE_BY_ONE_VARIABLE: &str = "WHYIDLE_SINGLE_UPROBES";
/// Bytes. Far more than the most events that are sent at once.
const LARGEST_MESSAGE: usize = 256 << 20;
/// Of a message to the collector: the ids of more processes than it can follow.
pub const LARGEST_WISH: usize = 1 << 20;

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

/// Whom a collector will follow. Each has a command of its own, so that sudo can tell them apart.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    Children,
    Anybody,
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

pub struct Sender(FramedWrite<OwnedWriteHalf, LengthDelimitedCodec>);

impl Sender {
    pub async fn send(&mut self, message: &impl prost::Message) -> io::Result<()> {
        self.0.send(Bytes::from(message.encode_to_vec())).await
    }
}

/// The channel closes when the other end does.
pub fn split<M: prost::Message + Default + 'static>(
    stream: UnixStream,
    largest_incoming: usize,
) -> io::Result<(Sender, mpsc::Receiver<M>)> {
    stream.set_nonblocking(true)?;
    let (reading, writing) = tokio::net::UnixStream::from_std(stream)?.into_split();
    let codec = |largest| *LengthDelimitedCodec::builder().max_frame_length(largest);
    let (mut frames, (messages, incoming)) =
        (codec(largest_incoming).new_read(reading), mpsc::channel(4));
    tokio::spawn(async move {
        while let Some(message) = frames
            .next()
            .await
            .and_then(|frame| M::decode(frame.ok()?).ok())
        {
            let _ = messages.send(message).await;
        }
    });
    Ok((Sender(codec(LARGEST_MESSAGE).new_write(writing)), incoming))
}

/// Gives the link once the probes are in place, with the collector's first records.
pub async fn open(
    prompt: Prompt,
    reach: Reach,
) -> Result<(Sender, mpsc::Receiver<Message>, Batch)> {
    let stream = match inherited_link() {
        Some(stream) => stream,
        None => start_collector(prompt, reach)?,
    };
    let (sender, mut messages) = split::<Message>(stream, LARGEST_MESSAGE)?;
    let first = messages.recv().await;
    let first = first.context("the collector ended before it had loaded the probes")?;
    match first.failure {
        Some(failure) => Err(NoCollector(failure).into()),
        None => Ok((sender, messages, first.batch)),
    }
}

/// Call this once at most.
fn inherited_link() -> Option<UnixStream> {
    let descriptor: i32 = std::env::var(LINK_VARIABLE).ok()?.parse().ok()?;
    let target = std::fs::read_link(format!("/proc/self/fd/{descriptor}")).ok()?;
    if !target
        .as_os_str()
        .as_encoded_bytes()
        .starts_with(b"socket:")
    {
        return None;
    }
    // SAFETY: the socket is open, and was left for this function alone by `return_to_invoker`.
    let link = unsafe { UnixStream::from_raw_fd(descriptor) };
    fcntl(&link, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC)).ok()?;
    Some(link)
}

pub fn start_collector(prompt: Prompt, reach: Reach) -> Result<UnixStream> {
    // A named socket, because sudo closes inherited descriptors and may log standard streams.
    let name = format!("whyidle-{}-{}", std::process::id(), super::now());
    let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
    listener.set_nonblocking(true)?;
    let arguments = match reach {
        Reach::Children => ["collector", &name],
        Reach::Anybody => ["attaching-collector", &name],
    };
    let mut starter = if geteuid().is_root() {
        let mut command = Command::new("/proc/self/exe");
        let passed_on = std::env::vars_os().filter(|(name, _)| name == ONE_BY_ONE_VARIABLE);
        command.arg0("whyidle").env_clear().envs(passed_on);
        spawn(&mut command, arguments).context("cannot start the collector")?
    } else {
        spawn_with_sudo(prompt, arguments)?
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

fn spawn(command: &mut Command, arguments: [&str; 2]) -> io::Result<Child> {
    command
        .args(arguments)
        .current_dir("/")
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
}

fn spawn_with_sudo(prompt: Prompt, arguments: [&str; 2]) -> Result<Child> {
    let mut sudo = Command::new("sudo");
    if prompt == Prompt::OnTerminal && io::stderr().is_terminal() && is_administrator() {
        sudo.arg(
            "--prompt=whyidle loads its probes as root; the job runs as you. Password for %p: ",
        );
    } else {
        sudo.arg("--non-interactive");
    }
    sudo.arg("--").arg(std::env::current_exe()?);
    let started = spawn(&mut sudo, arguments);
    Ok(started.map_err(|error| no_permission(&format!("sudo: {error}")))?)
}

/// On a cluster most people have no password that sudo would take, and should not be asked for one.
fn is_administrator() -> bool {
    let groups = getgroups()
        .into_iter()
        .flatten()
        .filter_map(|id| Group::from_gid(id).ok()?);
    groups
        .map(|group| group.name)
        .any(|name| ["sudo", "wheel", "admin"].contains(&&*name))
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
