//! The process that the collector works for. A bare id could pass to somebody else's process.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result, ensure};
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use crate::capture::selection::status_of;

pub struct Recorder {
    pub pid: u32,
    pub user: u32,
    /// It becomes readable when the process exits.
    pub pidfd: OwnedFd,
}

impl Recorder {
    pub fn behind(stream: &UnixStream) -> Result<Self> {
        let peer = getsockopt(stream, PeerCredentials)?;
        let (pid, user) = (peer.pid() as u32, peer.uid());
        let invoker = std::env::var("SUDO_UID").map_or(Ok(user), |uid| uid.parse())?;
        ensure!(
            invoker == 0 || user == invoker,
            "the recorder belongs to another user than the one who ran sudo"
        );
        let process =
            Pid::from_raw(peer.pid()).context("the recorder is in another PID namespace")?;
        let pidfd = pidfd_open(process, PidfdFlags::empty()).context("the recorder has ended")?;
        // Whoever made the socket may have ended since, and left its id to another.
        let users = status_of(pid, "Uid").unwrap_or_default();
        ensure!(
            user == 0
                || !users.is_empty()
                    && users
                        .split_whitespace()
                        .all(|each| each.parse() == Ok(user)),
            "the recorder is not a process of user {user}"
        );
        Ok(Self { pid, user, pidfd })
    }
}
