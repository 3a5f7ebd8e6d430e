//! The only privileged process. It loads the probes and streams their events to the recorder that
//! started it, and ends when that hangs up. It takes no path from anybody. For `run` it takes no
//! process id either: it follows the children of its peer, as the kernel names that peer.

mod btf;
mod bulk_uprobe;
mod census;
mod cuda_offsets;
mod decode;
mod duty_cycle;
mod flood;
mod follower;
mod instructions;
mod kernel_stacks;
mod layout;
mod mapped_file;
mod mark_probes;
mod object;
mod outside_wakers;
mod probed;
mod probes;
mod rate_limit;
mod recorder;
mod return_hazard;
mod stream;
mod torch_symbols;
mod trap_cost;
mod uprobe_programs;
mod uprobes;

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};

use anyhow::{Context, Result};
use nix::sys::signal::{SigSet, Signal};

use super::link::{self, Message, Reach};
use super::meter::Meter;
use super::{rights, wire};
use probes::Probes;
use recorder::Recorder;

pub fn serve(socket_name: &str, reach: Reach) -> Result<()> {
    let address = SocketAddr::from_abstract_name(socket_name)?;
    let stream = UnixStream::connect_addr(&address).context("cannot reach the recorder")?;
    let recorder = Recorder::behind(&stream)?;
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
    super::allow_many_files();

    super::memory::stay_small();

    let mut first = Message::default();
    let (launcher, user) = match (reach, recorder.user) {
        (Reach::Anybody, _) => (0, wire::ANY_USER),
        (Reach::Children, 0) => (recorder.pid, wire::ANY_USER),
        (Reach::Children, user) => (recorder.pid, user),
    };
    let probes = Probes::load(launcher, user, &mut first.batch.warnings);
    let meter = Meter::of_collector();
    rights::keep_only_for_probing(
        probes
            .as_ref()
            .is_ok_and(|probes| probes.uprobes.attach_one_by_one()),
    );
    first.failure = probes.as_ref().err().map(|error| format!("{error:#}"));
    super::runtime()?.block_on(async {
        let (mut to_recorder, wishes) = link::split(stream, link::LARGEST_WISH)?;
        to_recorder.send(&first).await?;
        super::memory::return_what_is_free();
        stream::serve(probes?, to_recorder, wishes, recorder, reach, meter).await
    })
}
