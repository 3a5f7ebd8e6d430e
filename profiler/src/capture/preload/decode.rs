//! Turns the library's events into the records that the probes would have given.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use bytemuck::Zeroable;

use super::cpu_samples::CpuSamples;
use super::reader::Reader;
use super::ring::{self, Event, kind, object};
use crate::capture::cuda_symbols::Symbol;
use crate::capture::losses::Losses;
use crate::capture::marks::Marks;
use crate::capture::{now, text_of, wire};
use crate::recording::{Batch, Call, CudaCall, Mark, Operation};

const _: () = assert!(
    ring::point::ENTER as u32 == wire::point::ENTER
        && ring::point::CONSTRUCT as u32 == wire::point::CONSTRUCT
        && ring::point::END as u32 == wire::point::END
        && ring::point::BACKWARD as u32 == wire::point::BACKWARD
        && ring::point::BACKWARD_RETURN as u32 == wire::point::BACKWARD_RETURN
);

/// A time for which a thread was off the CPU, in a call to the C library.
pub struct SlowCall {
    pub pid: u32,
    pub tid: u32,
    pub start: u64,
    pub duration_ns: u64,
    pub operation: Operation,
    pub object: Object,
}

pub enum Object {
    /// By its address.
    Semaphore(u64),
    /// It may be relative, or whatever else a descriptor's link reads as.
    Path(PathBuf),
    Peer(SocketAddr),
    LocalSocket,
    Clients,
    Timer,
}

/// What is not a record yet.
#[derive(Default)]
pub struct Drained {
    /// The process and thread of every event.
    pub threads: BTreeSet<(u32, u32)>,
    pub calls: Vec<SlowCall>,
}

pub struct Decoder {
    reader: Reader,
    cpu_samples: CpuSamples,
    pub marks: Marks,
    /// By process.
    named: HashSet<(u32, u32)>,
    losses: Losses,
}

impl Decoder {
    pub(super) fn new(reader: Reader) -> Self {
        Self {
            reader,
            cpu_samples: CpuSamples::open(),
            marks: Marks::default(),
            named: HashSet::new(),
            losses: Losses::from_now(),
        }
    }

    pub fn drain(&mut self, batch: &mut Batch) -> Drained {
        let (mut drained, mut last_thread) = (Drained::default(), None);
        let Self { marks, named, .. } = self;
        self.reader.drain(|event, text| {
            let thread = (event.pid, event.tid);
            if last_thread.replace(thread) != Some(thread) {
                drained.threads.insert(thread);
            }
            match event.kind {
                kind::CUDA_CALL | kind::CUDA_RETURN => cuda_call(&event, named, batch),
                kind::MARK => {
                    let name = || text_of(&text[..text.len().min(Mark::LONGEST_NAME)]);
                    marks.add(&mark(&event), name, batch);
                }
                kind::SLOW_CALL => drained.calls.extend(slow_call(&event, text)),
                _ => {}
            }
        });
        self.cpu_samples.drain(&mut batch.cpu_samples);
        if let Some(loss) = self.losses.count(self.reader.lost()) {
            self.marks.note_loss();
            batch.losses.push(loss);
        }
        drained
    }

    pub fn forget_thread(&mut self, pid: u32, tid: u32, batch: &mut Batch) {
        let exit = wire::TaskChange {
            pid,
            tid,
            time: now(),
            ..wire::TaskChange::zeroed()
        };
        self.marks.forget_thread(&exit, batch);
        if pid == tid {
            self.named.retain(|&(its, _)| its != pid);
        }
    }
}

fn cuda_call(event: &Event, named: &mut HashSet<(u32, u32)>, batch: &mut Batch) {
    let Some(symbol) = Symbol::from_id(event.id.into()) else {
        return;
    };
    let &Event {
        pid,
        tid,
        time,
        args: [stream, args @ ..],
        ..
    } = event;
    let is_repeat = batch
        .cuda_calls
        .last()
        .is_some_and(|last| (last.pid, last.symbol) == (pid, symbol.id()));
    if !is_repeat && named.insert((pid, symbol.id())) {
        batch.cuda_probes.push(symbol.probe(pid, time));
    }
    let mut call = CudaCall {
        tid,
        pid,
        time,
        call: Call::Return.into(),
        symbol: symbol.id(),
        ..CudaCall::default()
    };
    if event.kind == kind::CUDA_CALL {
        symbol.describe(&mut call, stream, args);
    }
    batch.cuda_calls.push(call);
}

fn mark(event: &Event) -> wire::Mark {
    wire::Mark {
        tag: wire::tag::MARK,
        tid: event.tid,
        pid: event.pid,
        point: event.id.into(),
        time: event.time,
        stack: event.args[0],
        address: event.args[1],
    }
}

fn slow_call(event: &Event, text: &[u8]) -> Option<SlowCall> {
    Some(SlowCall {
        pid: event.pid,
        tid: event.tid,
        start: event.time,
        duration_ns: event.args[0].min(now().checked_sub(event.time)?),
        operation: Operation::try_from(i32::from(event.id)).ok()?,
        object: match event.args[1] {
            object::PATH => Object::Path(OsStr::from_bytes(text).into()),
            object::PEER => peer(text).map_or(Object::LocalSocket, Object::Peer),
            object::CLIENTS => Object::Clients,
            object::TIMER => Object::Timer,
            object::SEMAPHORE => Object::Semaphore(event.args[2]),
            _ => return None,
        },
    })
}

/// From a `sockaddr_in` or a `sockaddr_in6`.
fn peer(bytes: &[u8]) -> Option<SocketAddr> {
    let (&[family @ .., high, low], rest) = bytes.split_first_chunk::<4>()?;
    let address = match i32::from(u16::from_ne_bytes(family)) {
        libc::AF_INET => IpAddr::from(*rest.first_chunk::<4>()?),
        libc::AF_INET6 => Ipv6Addr::from(*rest.get(4..)?.first_chunk::<16>()?).to_canonical(),
        _ => return None,
    };
    Some(SocketAddr::new(address, u16::from_be_bytes([high, low])))
}
