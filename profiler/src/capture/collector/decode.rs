//! Turns the probes' events into records.

use std::collections::{HashMap, HashSet};
use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use std::path::PathBuf;

use aya::maps::{MapData, PerCpuArray};
use bytemuck::Pod;

use super::duty_cycle::Hits;
use super::kernel_stacks::KernelStacks;
use super::uprobes::Attacher;
use crate::capture::cuda_symbols::{Symbol, Symbols};
use crate::capture::losses::Losses;
use crate::capture::marks::Marks;
use crate::capture::places::Places;
use crate::capture::selection::parent_of;
use crate::capture::syscalls::Syscalls;
use crate::capture::wire::{self, counter, party, state, tag, target};
use crate::capture::{Detail, text_of};
use crate::recording::{
    Batch, Call, Change, CpuSample, CudaCall, DiskRequest, File, Operation, Outsider, Party, Peer,
    State, Target, TaskChange, Turn,
};

const MOST_REMEMBERED_OUTSIDERS: usize = 10_000;

pub struct Decoder {
    stacks: KernelStacks,
    places: Places,
    syscalls: Syscalls,
    attacher: Attacher,
    outsiders: HashMap<u32, [u8; 16]>,
    process_of: HashMap<u32, u32>,
    /// With the symbols that were named when they hit them.
    cuda_users: HashMap<u32, Symbols>,
    /// Forks of a process that had used CUDA. They inherit the library but cannot use it.
    barred_from_cuda: HashSet<u32>,
    /// With all that they start. Their use of a GPU is not the job's.
    followed_outsiders: HashSet<u32>,
    counters: PerCpuArray<MapData, u64>,
    hits: HashMap<u32, Hits>,
    pub marks: Marks,
    losses: Losses,
}

impl Decoder {
    pub fn new(
        stacks: KernelStacks,
        counters: PerCpuArray<MapData, u64>,
        attacher: Attacher,
    ) -> Self {
        Self {
            stacks,
            places: Places::default(),
            syscalls: Syscalls::default(),
            attacher,
            outsiders: HashMap::new(),
            process_of: HashMap::new(),
            cuda_users: HashMap::new(),
            barred_from_cuda: HashSet::new(),
            followed_outsiders: HashSet::new(),
            counters,
            hits: HashMap::new(),
            marks: Marks::default(),
            losses: Losses::from_now(),
        }
    }

    pub fn decode(&mut self, event: &[u8], batch: &mut Batch) {
        match parse::<u32>(event) {
            tag::TURN => self.turn(&parse(event), batch),
            tag::SAMPLE => batch.cpu_samples.push(self.sample(&parse(event))),
            tag::FILE => self.file(&parse(event), batch),
            tag::SOCKET => batch.peers.push(peer(&parse(event))),
            tag::CUDA_CALL | tag::CUDA_RETURN => self.cuda_call(&parse(event), batch),
            tag::MARK => {
                let name = || name_of(&parse::<wire::NamedMark>(event).name);
                self.marks.add(&parse(event), name, batch);
            }
            tag::DISK_REQUEST => self.disk_request(&parse(event), batch),
            _ => self.task_change(&parse(event), batch),
        }
    }

    pub fn is_in_job(&self, pid: u32) -> bool {
        self.process_of.contains_key(&pid) && !self.followed_outsiders.contains(&pid)
    }

    pub fn is_outsider(&self, pid: u32) -> bool {
        self.followed_outsiders.contains(&pid)
    }

    fn file(&mut self, event: &wire::File, batch: &mut Batch) {
        let names = event
            .names
            .get(..event.names_len as usize)
            .unwrap_or_default();
        let names = names
            .rsplit(|&byte| byte == 0)
            .filter(|name| !name.is_empty());
        let mut within = PathBuf::from(if event.complete == 0 { "…" } else { "/" });
        within.extend(names.map(text_of));
        let (path, mount) =
            self.places
                .place_on_device(event.pid, event.device, event.mount, &within, batch);
        batch.files.push(File {
            key: event.key,
            path,
            mount,
            disk: event.disk,
            is_directory: event.is_directory != 0,
        });
        self.places.record_disk(event.disk, batch);
    }

    pub fn count_hits(&mut self, detail: Detail) {
        let calls = std::mem::take(&mut self.hits);
        self.attacher.count(calls, self.marks.take_hits(), detail);
    }

    pub fn count_losses(&mut self, batch: &mut Batch) {
        let total = |counter| {
            let per_cpu = self.counters.get(&counter, 0);
            per_cpu.map_or(0, |per_cpu| per_cpu.iter().sum::<u64>())
        };
        let events = total(counter::LOST_EVENTS) + total(counter::UNFOLLOWED_THREADS);
        if let Some(loss) = self.losses.count(events) {
            self.marks.note_loss();
            batch.losses.push(loss);
        }
    }

    fn turn(&mut self, event: &wire::Turn, batch: &mut Batch) {
        let pause = &event.pause;
        let mut turn = Turn {
            tid: event.tid,
            pid: event.pid,
            cpu: event.cpu,
            start: event.started,
            running_ns: event.stopped.saturating_sub(event.started),
            state: state_of(pause.state).into(),
            bytes_read: event.bytes[0],
            bytes_written: event.bytes[1],
            bytes_fetched: event.bytes[2],
            unfinished: event.unfinished != 0,
            shed: event.shed != 0,
            ..Turn::default()
        };
        if turn.shed {
            // They go to the next turn.
            (turn.bytes_read, turn.bytes_written, turn.bytes_fetched) = (0, 0, 0);
        }
        let mut runnable_since = event.stopped;
        if !matches!(pause.state, state::PREEMPTED | state::EXITED) {
            // A wake-up can be stamped just before the switch that it races with.
            runnable_since = event.woken.max(event.stopped);
            turn.blocked_ns = runnable_since - event.stopped;
            if !turn.shed {
                turn.set_operation(self.syscalls.operation(pause.syscall));
            }
            turn.set_target(target_of(pause.target));
            turn.target_key = pause.target_key;
            turn.backing_key = pause.backing_key;
            turn.last_disk = pause.last_disk;
            turn.reclaiming = pause.reclaiming != 0;
            turn.timeout_us = pause.timeout_ns.div_ceil(1000).min(u32::MAX.into()) as u32;
            turn.stack = self.stacks.record(pause.stack, batch);
            (turn.waker, turn.waker_id) = self.party(&event.waker, batch);
        }
        turn.queued_ns = event.resumed.saturating_sub(runnable_since);
        turn.throttled_ns = event.throttled_ns.min(turn.queued_ns);
        if !turn.unfinished {
            (turn.contender, turn.contender_id) = self.party(&event.contender, batch);
        }
        turn.set_successor(party_of(event.successor));
        batch.turns.push(turn);
    }

    fn sample(&self, event: &wire::Sample) -> CpuSample {
        let doing = &event.doing;
        CpuSample {
            tid: event.tid,
            pid: event.pid,
            time: event.time,
            address: event.address,
            symbol: 0,
            operation: (doing.syscall >= 0).then(|| self.syscalls.operation(doing.syscall).into()),
            file: if doing.target == target::FILE {
                doing.target_key
            } else {
                0
            },
            reclaiming: doing.reclaiming != 0,
        }
    }

    fn party(&mut self, party: &wire::Party, batch: &mut Batch) -> (i32, u32) {
        let kind = party_of(party.kind);
        if self.outsiders.len() > MOST_REMEMBERED_OUTSIDERS {
            self.outsiders.clear();
        }
        let is_outsider = matches!(kind, Party::Outside | Party::Kernel);
        if is_outsider && self.outsiders.insert(party.id, party.name) != Some(party.name) {
            batch.outsiders.push(Outsider {
                pid: party.id,
                name: name_of(&party.name),
            });
        }
        let has_id = is_outsider || kind == Party::Job;
        (kind.into(), if has_id { party.id } else { 0 })
    }

    fn task_change(&mut self, event: &wire::TaskChange, batch: &mut Batch) {
        let (tid, pid) = (event.tid, event.pid);
        let change = match event.tag {
            tag::CODE_MAPPED => {
                if !self.barred_from_cuda.contains(&pid) && !self.is_outsider(pid) {
                    self.attacher.scan(pid);
                }
                return;
            }
            tag::FORK => {
                let parent = self.process_of.get(&event.parent).unwrap_or(&0);
                let inherits =
                    self.cuda_users.contains_key(parent) || self.barred_from_cuda.contains(parent);
                if tid == pid && inherits {
                    self.barred_from_cuda.insert(pid);
                    self.attacher.clear_children(*parent);
                }
                if self.followed_outsiders.contains(parent) {
                    self.followed_outsiders.insert(pid);
                }
                self.process_of.insert(tid, pid);
                Change::Fork
            }
            tag::FOUND => {
                if tid == pid {
                    self.attacher.scan(pid);
                }
                self.process_of.insert(tid, pid);
                Change::Found
            }
            tag::FOUND_OUTSIDER => {
                self.followed_outsiders.insert(pid);
                self.process_of.insert(tid, pid);
                Change::FoundOutsider
            }
            tag::EXEC => {
                self.cuda_users.remove(&pid);
                self.barred_from_cuda.remove(&pid);
                Change::Exec
            }
            tag::RENAME => Change::Rename,
            tag::EXIT => {
                self.process_of.remove(&tid);
                self.marks.forget_thread(event, batch);
                if tid == pid {
                    self.cuda_users.remove(&pid);
                    self.barred_from_cuda.remove(&pid);
                    self.followed_outsiders.remove(&pid);
                    self.attacher.release(pid);
                }
                Change::Exit
            }
            _ => return,
        };
        batch.tasks.push(TaskChange {
            change: change.into(),
            time: event.time,
            tid,
            pid,
            host_pid: event.host_pid,
            parent: if change == Change::Found && tid == pid {
                parent_of(pid).unwrap_or(0)
            } else {
                event.parent
            },
            thread_pointer: if change.is_arrival() && tid != pid {
                event.thread_pointer
            } else {
                0
            },
            name: name_of(&event.name),
            failed: change == Change::Exit && event.exit_code != 0,
            stopped: change == Change::Exit
                && matches!(
                    event.exit_code as i32,
                    libc::SIGHUP | libc::SIGINT | libc::SIGTERM
                ),
        });
    }

    fn cuda_call(&mut self, event: &wire::CudaCall, batch: &mut Batch) {
        let Some(symbol) = Symbol::from_id(event.symbol) else {
            return;
        };
        let traps = if symbol.is_query() {
            2 * (1 + event.args[1])
        } else {
            1
        };
        self.hits.entry(event.pid).or_default().add(symbol, traps);
        let mut call = CudaCall {
            tid: event.tid,
            pid: event.pid,
            time: event.time,
            call: Call::Return.into(),
            symbol: symbol.id(),
            ..CudaCall::default()
        };
        if event.tag == tag::CUDA_CALL {
            let named = self.cuda_users.entry(event.pid).or_default();
            if !symbol.is_essential() && !named.has(symbol) {
                named.insert(symbol);
                batch.cuda_probes.push(symbol.probe(event.pid, event.time));
            }
            symbol.describe(&mut call, event.stream, event.args);
        }
        batch.cuda_calls.push(call);
    }

    fn disk_request(&mut self, event: &wire::DiskRequest, batch: &mut Batch) {
        let operation = match event.operation {
            0 => Operation::Read,
            1 => Operation::Write,
            2 => Operation::Sync,
            _ => Operation::Other,
        };
        self.places.record_disk(event.disk, batch);
        batch.disk_requests.push(DiskRequest {
            disk: event.disk,
            issued: event.issued,
            latency_ns: event.completed.saturating_sub(event.issued),
            bytes: event.bytes,
            operation: operation.into(),
            issuer: party_of(event.issuer).into(),
        });
    }
}

fn parse<T: Pod>(event: &[u8]) -> T {
    let bytes = event.get(..size_of::<T>());
    bytes.map_or_else(T::zeroed, bytemuck::pod_read_unaligned)
}

fn name_of(name: &[u8]) -> String {
    text_of(name.split(|&byte| byte == 0).next().unwrap_or_default())
}

fn peer(event: &wire::Socket) -> Peer {
    let [a, b, c, d, ..] = event.address;
    let address = if i32::from(event.family) == libc::AF_INET {
        IpAddr::from([a, b, c, d])
    } else {
        Ipv6Addr::from(event.address).to_canonical()
    };
    Peer {
        key: event.key,
        address: SocketAddr::new(address, u16::from_be_bytes(event.port)).to_string(),
    }
}

fn state_of(value: u32) -> State {
    match value {
        state::PREEMPTED => State::Preempted,
        state::SLEEPING => State::Sleeping,
        state::UNINTERRUPTIBLE => State::Uninterruptible,
        state::IO_WAIT => State::IoWait,
        state::STOPPED => State::Stopped,
        state::EXITED => State::Exited,
        _ => State::Unknown,
    }
}

fn target_of(value: u32) -> Target {
    match value {
        target::FILE => Target::File,
        target::PIPE => Target::Pipe,
        target::LOCAL_SOCKET => Target::LocalSocket,
        target::NETWORK_SOCKET => Target::NetworkSocket,
        target::FUTEX => Target::Futex,
        target::TIMER => Target::Timer,
        target::DEVICE => Target::Device,
        target::TERMINAL => Target::Terminal,
        target::CLIENTS => Target::Clients,
        _ => Target::Unknown,
    }
}

fn party_of(value: u32) -> Party {
    match value {
        party::JOB => Party::Job,
        party::OUTSIDE => Party::Outside,
        party::KERNEL => Party::Kernel,
        party::IDLE => Party::Idle,
        party::INTERRUPT => Party::Interrupt,
        _ => Party::Nobody,
    }
}
