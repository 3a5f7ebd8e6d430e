//! The only privileged process. It loads the probes and streams their events to the recorder that
//! started it. It takes no path and no process id from anybody: it follows the children of its
//! peer, as the kernel names that peer, and it ends when the peer hangs up.

mod btf;
mod bulk_uprobe;
mod cuda_probes;
mod cuda_symbols;
mod decode;
mod kernel_stacks;
mod layout;
mod places;
mod probes;
mod return_hazard;
mod syscalls;
mod uprobes;
#[allow(dead_code, reason = "the probes use the rest")]
mod wire;

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncReadExt, Interest};

use super::link::{self, Message};
use super::own_cpu_ns;
use crate::recording::Batch;
pub(super) use cuda_probes::ONE_BY_ONE_VARIABLE;
use decode::Decoder;
use kernel_stacks::KernelStacks;
use places::Places;
use probes::Probes;
use uprobes::Attacher;

const DRAIN_INTERVAL: Duration = Duration::from_millis(100);
/// Keeps one message to a few megabytes.
const MOST_EVENTS_AT_ONCE: usize = 50_000;

pub fn serve(socket_name: &str) -> Result<()> {
    let address = SocketAddr::from_abstract_name(socket_name)?;
    let stream = UnixStream::connect_addr(&address).context("cannot reach the recorder")?;
    let recorder = getsockopt(&stream, PeerCredentials)?.pid() as u32;
    // A scheduler warns every process of a job at once; the recorder decides when to stop.
    let endings = [
        Signal::SIGHUP,
        Signal::SIGINT,
        Signal::SIGTERM,
        Signal::SIGUSR1,
        Signal::SIGUSR2,
    ];
    SigSet::from_iter(endings).thread_block()?;
    nix::unistd::daemon(false, false)?;
    let _ = nix::sys::prctl::set_name(c"whyidle-collect");
    // Each uprobe in each process holds descriptors.
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;

    let mut first = Message::default();
    let probes = Probes::load(recorder, &mut first.batch.warnings);
    first.failure = probes.as_ref().err().map(|error| format!("{error:#}"));
    stream.set_nonblocking(true)?;
    super::runtime()?.block_on(async {
        let mut stream = tokio::net::UnixStream::from_std(stream)?;
        link::send(&mut stream, &first).await?;
        stream_events(probes?, stream).await
    })
}

async fn stream_events(probes: Probes, mut stream: tokio::net::UnixStream) -> Result<()> {
    let (attacher, mut attached) = Attacher::start(probes.cuda);
    let mut decoder = Decoder::new(
        KernelStacks::new(probes.stacks),
        Places::new(probes.disks),
        probes.counters,
        attacher,
    );
    // SAFETY: the ring buffer owns its descriptor and is never replaced.
    let mut events = unsafe { AsyncFd::register_with_interest(probes.events, Interest::READABLE) }?;
    let mut backlog = false;
    let mut hung_up = false;
    loop {
        let mut batch = Batch::default();
        if !backlog {
            tokio::select! {
                ready = events.readable_mut() => ready?.clear_ready(),
                () = tokio::time::sleep(DRAIN_INTERVAL) => {}
                Some(news) = attached.recv() => batch = news,
                _ = stream.read_u8() => hung_up = true,
            }
        }
        backlog = (0..MOST_EVENTS_AT_ONCE).all(|_| {
            let event = events.get_mut().next();
            event
                .map(|event| decoder.decode(&event, &mut batch))
                .is_some()
        });
        decoder.count_losses(&mut batch);
        let is_last = hung_up && !backlog;
        let message = Message {
            batch,
            failure: None,
            cpu_ns: if is_last { own_cpu_ns().max(1) } else { 0 },
        };
        link::send(&mut stream, &message).await?;
        if is_last {
            return Ok(());
        }
    }
}
