//! Which threads belong to the job, and their forks, execs and names.

use aya_ebpf::bindings::bpf_pidns_info;
use aya_ebpf::helpers::{bpf_get_ns_current_pid_tgid, bpf_probe_read_kernel_str_bytes};
use aya_ebpf::macros::{btf_tracepoint, map};
use aya_ebpf::maps::HashMap;
use aya_ebpf::programs::BtfTracePointContext;
use bytemuck::Zeroable;
use profiler_ebpf::wire::{ANY_USER, Field, Party, TaskChange, Turn, counter, party, tag};

use crate::events;
use crate::kernel::{config, now, offset, read, read_at};

#[repr(C)]
#[derive(Clone, Copy, Zeroable)]
pub struct Thread {
    /// Filled in as it happens.
    pub turn: Turn,
    /// The inode for which this thread last added a page to the page cache.
    pub paged_inode: u64,
    pub last_disk: u64,
    /// The thread's totals when its turn began.
    pub bytes: [u64; 3],
    /// The queue in which it began to wait for a CPU, and that queue's throttled time by then.
    pub fair_queue: u64,
    pub throttled_before: u64,
    code_pages: u64,
    /// The depth of the collector's PID namespace.
    pub id_level: u64,
    /// When its rate limit was last renewed, and its turns since.
    pub turns_since: u64,
    pub turns: u64,
    pub query: Query,
    /// Not 0 if its addresses, files and peers are not the user's to know.
    pub is_private: u64,
}

/// The thread's latest query of a CUDA event or stream.
#[repr(C)]
#[derive(Clone, Copy, Zeroable)]
pub struct Query {
    pub subject: u64,
    pub result: u64,
    /// When one was last sent, and how many there have been since.
    pub sent: u64,
    pub unsent: u64,
}

/// Keyed by the address of the task, which unlike its id survives exec and is never ambiguous.
#[map]
static THREADS: HashMap<u64, Thread> = HashMap::with_max_entries(16_384, 0);

#[inline(always)]
pub fn followed(task: u64) -> Option<&'static mut Thread> {
    // SAFETY: entries are preallocated, so the memory outlives the program. A waker on another CPU
    // may write to the same entry, but only to its own fields, and any bytes are valid in them.
    THREADS
        .get_ptr_mut(task)
        .map(|entry| unsafe { &mut *entry })
}

#[inline(always)]
pub fn identify(task: u64, thread: Option<&Thread>, into: &mut Party) {
    const PF_KTHREAD: u32 = 0x0020_0000;
    if let Some(thread) = thread {
        into.kind = party::JOB;
        into.id = thread.turn.tid;
        return;
    }
    into.id = read(task, Field::TaskTgid);
    into.name = read(task, Field::TaskName);
    into.kind = if into.id == 0 {
        party::IDLE
    } else if read::<u32>(task, Field::TaskFlags) & PF_KTHREAD != 0 {
        party::KERNEL
    } else {
        party::OUTSIDE
    };
}

/// As after a set-user-id program, or one with file capabilities.
#[inline(never)]
pub fn has_more_rights(task: u64) -> bool {
    let (user, credentials) = (
        config(|config| &config.user),
        read(task, Field::TaskCredentials),
    );
    let id = |field| read::<u32>(credentials, field);
    // Capabilities within a user namespace are anybody's for the asking.
    let has_capabilities = read::<u64>(credentials, Field::CredentialsCapabilities) != 0
        && read::<u32>(
            read(credentials, Field::CredentialsNamespace),
            Field::NamespaceLevel,
        ) == 0;
    user != ANY_USER
        && (id(Field::CredentialsUser) != user
            || id(Field::CredentialsEffectiveUser) != user
            || id(Field::CredentialsGroup) != id(Field::CredentialsEffectiveGroup)
            || has_capabilities)
}

#[inline(always)]
pub fn local_id(task: u64, level: u64) -> u32 {
    let ids: u64 = read(task, Field::TaskIds);
    let stride = u64::from(config(|config| &config.id_stride));
    read_at(ids + offset(Field::IdsNumbers) + level * stride)
}

/// The depth of a task's PID namespace.
#[inline(always)]
pub fn id_level(task: u64) -> u64 {
    read::<u32>(read(task, Field::TaskIds), Field::IdsLevel).into()
}

/// The depth of the current task's PID namespace, if that task is the launcher.
#[inline(always)]
fn launcher_level(task: u64) -> Option<u64> {
    let mut ids = bpf_pidns_info { pid: 0, tgid: 0 };
    // SAFETY: the helper writes at most the given size.
    unsafe {
        bpf_get_ns_current_pid_tgid(
            config(|config| &config.pid_namespace_device),
            config(|config| &config.pid_namespace_inode),
            &raw mut ids,
            size_of::<bpf_pidns_info>() as u32,
        );
    }
    if ids.pid == 0 || ids.pid != config(|config| &config.launcher) {
        return None;
    }
    let level = id_level(task);
    // Offsets that disagree with the helper would misread everything else too.
    (local_id(task, level) == ids.pid).then_some(level)
}

#[inline(always)]
pub fn change(tag: u32, task: u64, thread: &Thread) -> TaskChange {
    TaskChange {
        tag,
        tid: thread.turn.tid,
        pid: thread.turn.pid,
        host_pid: read(task, Field::TaskTgid),
        time: now(),
        thread_pointer: if thread.is_private == 0 {
            read(task, Field::TaskThreadPointer)
        } else {
            0
        },
        parent: 0,
        exit_code: read(task, Field::TaskExitCode),
        name: read(task, Field::TaskName),
    }
}

#[btf_tracepoint(function = "sched_process_fork")]
pub fn sched_process_fork(ctx: BtfTracePointContext) -> u32 {
    let (parent_task, task): (u64, u64) = (ctx.arg(0), ctx.arg(1));
    let is_process = read::<u32>(task, Field::TaskPid) == read::<u32>(task, Field::TaskTgid);
    let mut thread = Thread::zeroed();
    let mut parent_tid = 0;
    if let Some(parent) = followed(parent_task) {
        parent_tid = parent.turn.tid;
        thread.id_level = parent.id_level;
        thread.turn.pid = parent.turn.pid;
        thread.code_pages = parent.code_pages;
        thread.is_private = parent.is_private;
    } else if is_process
        && let Some(level) = launcher_level(parent_task)
        && !has_more_rights(parent_task)
    {
        thread.id_level = level;
    } else {
        return 0;
    }
    thread.turn.tag = tag::TURN;
    thread.turn.tid = local_id(task, thread.id_level);
    if is_process {
        thread.turn.pid = thread.turn.tid;
        thread.code_pages = 0;
    }
    let mut event = change(tag::FORK, task, &thread);
    event.parent = parent_tid;
    thread.turn.started = event.time;
    thread.turn.stopped = event.time;
    follow(task, &thread, &event);
    0
}

#[inline(always)]
pub fn follow(task: u64, thread: &Thread, event: &TaskChange) {
    if THREADS.insert(task, thread, 0).is_ok() {
        events::send(event);
    } else {
        events::count(counter::UNFOLLOWED_THREADS);
    }
}

#[btf_tracepoint(function = "sched_process_exec")]
pub fn sched_process_exec(ctx: BtfTracePointContext) -> u32 {
    let task: u64 = ctx.arg(0);
    if let Some(thread) = followed(task) {
        // Whichever thread calls exec takes over the id of the process.
        thread.turn.tid = thread.turn.pid;
        thread.code_pages = 0;
        thread.is_private = has_more_rights(task).into();
        events::send(&change(tag::EXEC, task, thread));
    }
    0
}

#[btf_tracepoint(function = "task_rename")]
pub fn task_rename(ctx: BtfTracePointContext) -> u32 {
    let (task, name): (u64, u64) = (ctx.arg(0), ctx.arg(1));
    if let Some(thread) = followed(task) {
        let mut event = change(tag::RENAME, task, thread);
        // SAFETY: the helper checks the address.
        let _ = unsafe { bpf_probe_read_kernel_str_bytes(name as *const u8, &mut event.name) };
        events::send(&event);
    }
    0
}

#[inline(always)]
pub fn forget(task: u64, thread: &Thread) {
    events::send(&change(tag::EXIT, task, thread));
    let _ = THREADS.remove(task);
}

/// Tells the collector when a process has mapped code, which may be the CUDA driver. A thread that
/// loads a library soon either blocks or meets the timer, and both call this.
#[inline(always)]
pub fn notice_mapped_code(task: u64, thread: &mut Thread) {
    let pages = read(read(task, Field::TaskMemory), Field::MemoryCodePages);
    if thread.is_private == 0
        && pages != thread.code_pages
        && events::send_at_once(&change(tag::CODE_MAPPED, task, thread))
    {
        thread.code_pages = pages;
    }
}
