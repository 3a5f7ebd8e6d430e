//! What a blocked thread waits for, as far as `/proc` shows it.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::{CString, OsStr};
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nix::time::ClockId;
use procfs::net::TcpState;
use procfs::process::Process;

use crate::capture::places::Places;
use crate::capture::preload::{Object, SlowCall};
use crate::capture::syscalls::Syscalls;
use crate::capture::wire::arguments::{DESCRIPTOR, EPOLL, FUTEX, PATH, POLL, PPOLL, SELECT};
use crate::capture::{now, read_clock, text_of};
use crate::recording::{self, Batch, KernelStack, Operation, Peer, State, Target, Turn};

const MOST_REMEMBERED_FILES: usize = 32_768;
/// Listing the node's connections is slow, so the peer last found stands for a while.
const PEER_LIFETIME: Duration = Duration::from_secs(1);
const IO_WAITS: [&str; 7] = [
    "io_schedule",
    "folio_wait",
    "wait_on_page",
    "wait_on_buffer",
    "lock_page",
    "submit_bio",
    "iomap_dio",
];
/// For a thread whose syscall may not be read, by the kernel function that it sleeps in.
const BY_FUNCTION: [(&str, Operation, Target); 9] = [
    ("futex", Operation::Futex, Target::Futex),
    ("nanosleep", Operation::Sleep, Target::Timer),
    ("poll", Operation::Poll, Target::Unknown),
    ("select", Operation::Poll, Target::Unknown),
    ("pipe_", Operation::Read, Target::Pipe),
    ("unix_", Operation::Read, Target::LocalSocket),
    ("wait_woken", Operation::Read, Target::NetworkSocket),
    ("do_wait", Operation::WaitForChild, Target::Unknown),
    ("request_wait_answer", Operation::Read, Target::Unknown),
];

#[derive(Default)]
pub struct Waits {
    syscalls: Syscalls,
    places: Places,
    keys: RandomState,
    files: HashSet<u64>,
    functions: HashMap<String, u32>,
    peer: Option<(Instant, u64)>,
    /// By inode, as of then.
    listening: HashSet<u64>,
    peers: HashSet<u64>,
}

impl Waits {
    /// `state` is the letter from `stat`. The turn has no thread or times yet.
    pub fn describe(&mut self, pid: u32, folder: &Path, state: u8, batch: &mut Batch) -> Turn {
        let function = std::fs::read_to_string(folder.join("wchan")).unwrap_or_default();
        let mut turn = Turn::default();
        turn.set_state(match state {
            b'D' if IO_WAITS.iter().any(|part| function.contains(part)) => State::IoWait,
            b'D' => State::Uninterruptible,
            b'T' | b't' => State::Stopped,
            _ => State::Sleeping,
        });
        if self.read_syscall(pid, folder, &mut turn, batch).is_none() {
            let known = BY_FUNCTION
                .iter()
                .find(|(part, ..)| function.contains(part));
            let otherwise = if state == b'D' {
                Operation::Read
            } else {
                Operation::Other
            };
            turn.set_operation(known.map_or(otherwise, |known| known.1));
            turn.set_target(known.map_or(Target::Unknown, |known| known.2));
        }
        let id = self.functions.len() as u32 + 1;
        turn.stack = *self
            .functions
            .entry(function)
            .or_insert_with_key(|function| {
                batch.kernel_stacks.push(KernelStack {
                    id,
                    functions: vec![function.clone()],
                });
                id
            });
        turn
    }

    pub fn describe_call(&mut self, call: &SlowCall, batch: &mut Batch) -> Turn {
        let mut turn = Turn {
            tid: call.tid,
            pid: call.pid,
            start: call.start,
            blocked_ns: call.duration_ns,
            state: State::Sleeping.into(),
            operation: call.operation.into(),
            ..Turn::default()
        };
        match &call.object {
            Object::Path(path) if path.as_os_str().is_empty() => {}
            Object::Path(path) if path.is_relative() && !path.to_string_lossy().contains(":[") => {
                let folder =
                    std::fs::read_link(format!("/proc/{}/cwd", call.pid)).unwrap_or_default();
                self.describe_object(call.pid, &folder.join(path), &mut turn, batch);
            }
            Object::Path(path) => self.describe_object(call.pid, path, &mut turn, batch),
            Object::Peer(address) => {
                turn.set_target(Target::NetworkSocket);
                turn.target_key = self.record_peer(address.to_string(), batch);
            }
            Object::LocalSocket => turn.set_target(Target::LocalSocket),
            Object::Clients => turn.set_target(Target::Clients),
            Object::Timer => turn.set_target(Target::Timer),
            &Object::Semaphore(address) => {
                turn.set_target(Target::Futex);
                turn.target_key = address;
            }
        }
        if turn.target() == Target::File {
            turn.set_state(State::Uninterruptible);
        }
        turn
    }

    /// It needs the right to trace the thread.
    fn read_syscall(
        &mut self,
        pid: u32,
        folder: &Path,
        turn: &mut Turn,
        batch: &mut Batch,
    ) -> Option<()> {
        let text = std::fs::read_to_string(folder.join("syscall")).ok()?;
        let mut words = text.split_whitespace();
        let number: i32 = words.next()?.parse().ok()?;
        let mut argument = || u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
        let (first, second) = (argument()?, argument()?);
        turn.set_operation(self.syscalls.operation(number));
        let descriptor = match self
            .syscalls
            .arguments
            .get(number as usize)
            .copied()
            .unwrap_or(0)
        {
            DESCRIPTOR => first as u32,
            EPOLL => match first_tcp_in_epoll(folder, first) {
                Some(descriptor) => descriptor,
                None => return Some(()),
            },
            SELECT if first as u32 > 0 => first as u32 - 1,
            POLL | PPOLL if second as u32 > 0 => u32::from_ne_bytes(read_memory(folder, first)?),
            SELECT | POLL | PPOLL => {
                turn.set_target(Target::Timer);
                return Some(());
            }
            FUTEX => {
                turn.set_target(Target::Futex);
                if let Some(timeout_us) =
                    argument().and_then(|_| futex_timeout_us(folder, second, argument()?))
                {
                    (turn.target_key, turn.timeout_us) = (first, timeout_us);
                }
                return Some(());
            }
            PATH => {
                if let Some(path) = path_argument(folder, first, second) {
                    self.record_file(pid, &path, turn, batch);
                }
                return Some(());
            }
            _ => return Some(()),
        };
        let link = folder.join(format!("fd/{descriptor}"));
        let object = link.read_link().ok()?;
        match object.to_string_lossy().split_once(":[") {
            Some(("socket", _))
                if [libc::SYS_accept, libc::SYS_accept4].contains(&number.into())
                    && is_tcp(&link) =>
            {
                turn.set_target(Target::Clients);
            }
            Some(("socket", inode)) if is_tcp(&link) => {
                let inode = inode.trim_end_matches(']').parse().unwrap_or(0);
                let peer = self.peer(pid, inode, batch);
                if self.listening.contains(&inode) {
                    turn.set_target(Target::Clients);
                } else {
                    turn.set_target(Target::NetworkSocket);
                    turn.target_key = peer.unwrap_or(0);
                }
            }
            Some(("socket", _)) => turn.set_target(Target::LocalSocket),
            _ => self.describe_object(pid, &object, turn, batch),
        }
        Some(())
    }

    /// `object` is what a descriptor's link reads as.
    fn describe_object(&mut self, pid: u32, object: &Path, turn: &mut Turn, batch: &mut Batch) {
        if object.as_os_str().as_bytes().starts_with(b"pipe:[") {
            turn.set_target(Target::Pipe);
        } else if object.starts_with("/dev/pts") {
            turn.set_target(Target::Terminal);
        } else if object.starts_with("/dev") && !object.starts_with("/dev/shm") {
            turn.set_target(Target::Device);
        } else if object.is_absolute() {
            self.record_file(pid, object, turn, batch);
        }
    }

    fn record_file(&mut self, pid: u32, path: &Path, turn: &mut Turn, batch: &mut Batch) {
        if self.files.len() >= MOST_REMEMBERED_FILES {
            self.files.clear();
        }
        let key = self.keys.hash_one(path);
        turn.set_target(Target::File);
        turn.target_key = key;
        if self.files.insert(key) {
            let (mount, disk) = self.places.mount_of_path(pid, path, batch);
            let path = text_of(path.as_os_str().as_bytes());
            batch.files.push(recording::File {
                key,
                path,
                mount,
                disk,
                is_directory: false,
            });
        }
    }

    fn peer(&mut self, pid: u32, inode: u64, batch: &mut Batch) -> Option<u64> {
        if let Some((_, key)) = self
            .peer
            .filter(|(found, _)| found.elapsed() < PEER_LIFETIME)
        {
            return Some(key);
        }
        let process = Process::new(pid as i32).ok()?;
        let tables = [Process::tcp, Process::tcp6]
            .into_iter()
            .flat_map(|list| list(&process));
        let sockets: Vec<_> = tables.flatten().collect();
        let listening = sockets.iter().filter(|each| each.state == TcpState::Listen);
        self.listening = listening.map(|each| each.inode).collect();
        let socket = sockets
            .iter()
            .find(|each| each.inode == inode && each.state != TcpState::Listen);
        let key = socket.map_or(0, |it| {
            self.record_peer(it.remote_address.to_string(), batch)
        });
        self.peer = Some((Instant::now(), key));
        Some(key)
    }

    fn record_peer(&mut self, address: String, batch: &mut Batch) -> u64 {
        if self.peers.len() >= MOST_REMEMBERED_FILES {
            self.peers.clear();
        }
        let key = self.keys.hash_one(&address);
        batch
            .peers
            .extend(self.peers.insert(key).then_some(Peer { key, address }));
        key
    }
}

/// As [`Turn::timeout_us`]. Only what is left of it can be seen, and a wait with under 5 ms left is taken for
/// one of Python's slices of waiting for its interpreter lock.
fn futex_timeout_us(folder: &Path, command: u64, address: u64) -> Option<u32> {
    const SLICE_US: u32 = 5000;
    if address == 0 {
        return Some(0);
    }
    let [seconds, nanos]: [u64; 2] = bytemuck::cast(read_memory::<16>(folder, address)?);
    let command = command as i32;
    let since = match command & libc::FUTEX_CMD_MASK {
        libc::FUTEX_WAIT => 0,
        _ if command & libc::FUTEX_CLOCK_REALTIME != 0 => read_clock(ClockId::CLOCK_REALTIME),
        _ => now(),
    };
    let left = seconds
        .saturating_mul(1_000_000_000)
        .saturating_add(nanos)
        .saturating_sub(since);
    Some(if left / 1000 <= SLICE_US.into() {
        SLICE_US
    } else {
        u32::MAX
    })
}

/// The lowest, which in a server is the one that listens.
fn first_tcp_in_epoll(folder: &Path, epoll: u64) -> Option<u32> {
    const MOST_TRIED: usize = 8;
    let entries = std::fs::read_to_string(folder.join(format!("fdinfo/{}", epoll as u32))).ok()?;
    let descriptor = |line: &str| {
        line.strip_prefix("tfd:")?
            .split_whitespace()
            .next()?
            .parse()
            .ok()
    };
    let descriptors: BTreeSet<u32> = entries.lines().filter_map(descriptor).collect();
    let mut lowest = descriptors.into_iter().take(MOST_TRIED);
    lowest.find(|descriptor| is_tcp(&folder.join(format!("fd/{descriptor}"))))
}

fn read_memory<const N: usize>(folder: &Path, address: u64) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    File::open(folder.join("mem"))
        .ok()?
        .read_at(&mut bytes, address)
        .ok()?;
    Some(bytes)
}

/// Older calls take the path first, and newer ones a directory's descriptor.
fn path_argument(folder: &Path, first: u64, second: u64) -> Option<PathBuf> {
    const LOWEST_ADDRESS: u64 = 1 << 16;
    let (base, address) = match first as i32 {
        libc::AT_FDCWD => ("cwd".to_owned(), second),
        descriptor if first < LOWEST_ADDRESS => (format!("fd/{descriptor}"), second),
        _ => ("cwd".to_owned(), first),
    };
    let text = read_memory::<512>(folder, address)?;
    let name = OsStr::from_bytes(text.split(|&byte| byte == 0).next()?);
    Some(folder.join(base).read_link().ok()?.join(name))
}

fn is_tcp(link: &Path) -> bool {
    let Ok(link) = CString::new(link.as_os_str().as_bytes()) else {
        return false;
    };
    let mut protocol = [0_u8; 32];
    // SAFETY: both strings end in NUL, and the buffer has the stated length.
    unsafe {
        libc::getxattr(
            link.as_ptr(),
            c"system.sockprotoname".as_ptr(),
            protocol.as_mut_ptr().cast(),
            protocol.len(),
        );
    }
    protocol.starts_with(b"TCP")
}
