//! What user space tells the probes, and what the probes send back.
//!
//! `profiler` compiles this same file through a link, so that its package stands alone. Nothing
//! here is stored: it may change freely, as long as the probes are rebuilt with it.

use bytemuck::{Pod, Zeroable};

/// A kernel structure member whose offset user space looks up in the running kernel's BTF.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    TaskPid,
    TaskTgid,
    TaskName,
    TaskFlags,
    TaskState,
    TaskMemory,
    TaskFiles,
    TaskLookup,
    TaskIds,
    TaskFairQueue,
    /// The byte that holds the `in_iowait` bit.
    TaskIoWait,
    TaskThreadPointer,
    TaskBytesRead,
    TaskBytesWritten,
    TaskBytesFetched,
    TaskLeader,
    TaskCredentials,
    /// Where each task has its own, as on arm64.
    TaskPreemptCount,
    CredentialsUser,
    CredentialsEffectiveUser,
    CredentialsGroup,
    CredentialsEffectiveGroup,
    CredentialsCapabilities,
    CredentialsNamespace,
    NamespaceLevel,
    FairQueueThrottledTime,
    FairQueueRunQueue,
    IdsLevel,
    IdsNumbers,
    MemoryCodePages,
    FilesTable,
    TableEntries,
    TableSize,
    FileDentry,
    FilePrivate,
    FileMount,
    LookupMount,
    /// The part of a mount that a path points to.
    MountInner,
    MountId,
    InodeMode,
    InodeNumber,
    InodeDevice,
    InodeGeneration,
    InodeSuper,
    InodeAliases,
    SuperDevice,
    SuperMagic,
    SuperRoot,
    SuperBlockDevice,
    BlockDeviceDisk,
    DiskMajor,
    DiskMinor,
    DentryParent,
    DentryName,
    DentryInode,
    DentryAlias,
    LookupDentry,
    SocketSock,
    SockFamily,
    SockBacklogLimit,
    EpollRoot,
    EpollItemNode,
    EpollItemFile,
    NodeLeft,
    NodeRight,
    TaskExitCode,
    SockPeerPort,
    SockPeerV4,
    SockPeerV6,
    PageMapping,
    MappingInode,
    RequestQueue,
    RequestDisk,
    RequestBytes,
    RequestFlags,
    QueueDisk,
    RegsSyscall,
    RegsArg1,
    RegsArg2,
    RegsArg3,
    RegsArg4,
    RegsArg5,
    /// A function's arguments, where they are not in the same registers as a syscall's.
    RegsCallArg1,
    RegsCallArg4,
    RegsArg6,
    RegsCallArg8,
    RegsResult,
    /// The return address, where it has a register.
    RegsLink,
    RegsInstruction,
    RegsStack,
}

pub const FIELD_COUNT: usize = Field::RegsStack as usize + 1;
pub const MISSING: u32 = u32::MAX;
pub const SYSCALL_COUNT: usize = 512;

/// Read-only data, fixed when the probes are loaded.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Config {
    pub pid_namespace_device: u64,
    pub pid_namespace_inode: u64,
    /// From a CPU's run queue to its preempt count; 0 where that is not known.
    pub preempt_count_distance: i64,
    /// The processes that this thread starts are the job; 0 when attaching.
    pub launcher: u32,
    /// Or [`ANY_USER`]. Of a process with rights that this user lacks, only the times are sent.
    pub user: u32,
    pub padding: u32,
    pub io_wait_mask: u32,
    /// The size of one entry of `pid.numbers`.
    pub id_stride: u32,
    /// How many of a function's arguments are in registers. On x86-64 the rest follow the return address.
    pub register_arguments: u32,
    pub offsets: [u32; FIELD_COUNT.next_multiple_of(2)],
    /// An [`arguments`] value for each syscall number.
    pub syscall_arguments: [u8; SYSCALL_COUNT],
}

/// Where a syscall's arguments say what it waits on, and for how long at most.
pub mod arguments {
    pub const DESCRIPTOR: u8 = 1;
    pub const PATH: u8 = 2;
    pub const FUTEX: u8 = 3;
    pub const POLL: u8 = 4;
    pub const PPOLL: u8 = 5;
    pub const SELECT: u8 = 6;
    pub const EPOLL: u8 = 7;
}

/// Every event starts with one of these, as a `u32`.
pub mod tag {
    pub const TURN: u32 = 1;
    pub const FORK: u32 = 2;
    pub const EXEC: u32 = 3;
    pub const RENAME: u32 = 4;
    pub const EXIT: u32 = 5;
    pub const CODE_MAPPED: u32 = 6;
    pub const FILE: u32 = 7;
    pub const SOCKET: u32 = 8;
    pub const CUDA_CALL: u32 = 9;
    pub const CUDA_RETURN: u32 = 10;
    pub const DISK_REQUEST: u32 = 11;
    pub const SAMPLE: u32 = 12;
    /// A thread that was already running.
    pub const FOUND: u32 = 13;
    pub const FOUND_OUTSIDER: u32 = 14;
    pub const MARK: u32 = 15;
}

/// Keys of the `WANTED` map are process ids in the collector's namespace. With this bit, a key is a
/// outsider's id in the initial namespace, and its value the user that the outsider must belong to.
pub const OUTSIDER: u32 = 1 << 31;
pub const ANY_USER: u32 = u32::MAX;
/// With this key in `WANTED`, a census also sends every unfinished turn.
pub const UNFINISHED_TURNS: u32 = 0;

pub mod party {
    pub const JOB: u32 = 1;
    pub const OUTSIDE: u32 = 2;
    pub const KERNEL: u32 = 3;
    pub const IDLE: u32 = 4;
    pub const INTERRUPT: u32 = 5;
}

/// Another task that had a hand in a thread's wait.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Party {
    /// A [`party`] value, or 0 for nobody.
    pub kind: u32,
    /// A job thread's id, or an outsider's process id in the initial namespace.
    pub id: u32,
    pub name: [u8; 16],
}

pub mod state {
    pub const PREEMPTED: u32 = 0;
    pub const SLEEPING: u32 = 1;
    pub const UNINTERRUPTIBLE: u32 = 2;
    pub const IO_WAIT: u32 = 3;
    pub const STOPPED: u32 = 4;
    pub const EXITED: u32 = 5;
}

pub mod target {
    pub const FILE: u32 = 1;
    pub const PIPE: u32 = 2;
    pub const LOCAL_SOCKET: u32 = 3;
    pub const NETWORK_SOCKET: u32 = 4;
    pub const FUTEX: u32 = 5;
    pub const TIMER: u32 = 6;
    pub const DEVICE: u32 = 7;
    /// A network socket that listens or was accepted, or an epoll set with only such.
    pub const CLIENTS: u32 = 8;
    pub const TERMINAL: u32 = 9;
}

/// Why a thread left the CPU.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Pause {
    /// A [`state`] value.
    pub state: u32,
    /// Negative in a page fault.
    pub syscall: i32,
    /// Negative where no stack was taken.
    pub stack: i32,
    /// A [`target`] value, or 0.
    pub target: u32,
    /// The `key` of a file or socket event, or a futex's address.
    pub target_key: u64,
    /// 0 for a wait without one.
    pub timeout_ns: u64,
    /// For a file of an overlay or an asynchronous read: the file whose pages were asked for.
    pub backing_key: u64,
    /// The disk to which the thread last sent a request, or 0.
    pub last_disk: u32,
    /// Whether the thread was freeing or compacting memory.
    pub reclaiming: u32,
}

/// What the timer found a running thread doing.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Sample {
    pub tag: u32,
    pub tid: u32,
    pub pid: u32,
    pub padding: u32,
    pub time: u64,
    /// In user space, even during a syscall.
    pub address: u64,
    pub doing: Pause,
}

/// One stretch on a CPU and the wait after it. Sent when the thread is back on a CPU, so that each
/// event stands alone and a lost one leaves a hole of known extent.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Turn {
    pub tag: u32,
    pub tid: u32,
    pub pid: u32,
    pub cpu: u32,
    pub started: u64,
    pub stopped: u64,
    pub woken: u64,
    pub resumed: u64,
    /// How long a cgroup's CPU limit was in force during the wait for a CPU.
    pub throttled_ns: u64,
    /// During the stretch on the CPU: through read calls, through write calls, and from storage.
    pub bytes: [u64; 3],
    pub pause: Pause,
    pub waker: Party,
    /// Who had the CPU just before the thread resumed.
    pub contender: Party,
    /// The [`party`] value of whoever got the CPU when the thread stopped.
    pub successor: u32,
    /// The thread had not resumed when a census sent this.
    pub unfinished: u32,
    /// The thread was past its rate limit: `started` to `stopped` may hold many turns, and the pause
    /// has only its state.
    pub shed: u32,
    pub padding: u32,
}

/// A rate limit is a number of events in this time, for each thread and for each CPU's disk requests.
pub const RATE_LIMIT_NS: u64 = 100_000_000;

/// A fork, exec, rename, exit or change of mapped code. Ids are in the collector's PID namespace.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct TaskChange {
    pub tag: u32,
    pub tid: u32,
    pub pid: u32,
    pub host_pid: u32,
    pub time: u64,
    /// What `pthread_self` gives in a new thread.
    pub thread_pointer: u64,
    pub parent: u32,
    /// As `wait` would give it.
    pub exit_code: u32,
    pub name: [u8; 16],
}

pub const PATH_BYTES: usize = 512;
pub const NAME_BYTES: usize = 256;

/// Sent when a thread first blocks on a file or directory.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct File {
    pub tag: u32,
    pub pid: u32,
    pub key: u64,
    /// The kernel's own `dev_t` of the file system, and of the disk under it or 0.
    pub device: u32,
    pub disk: u32,
    /// Whether `names` reaches the file system's root.
    pub complete: u16,
    pub is_directory: u16,
    pub names_len: u32,
    /// The kernel's id of the mount through which it was reached, or [`MISSING`].
    pub mount: u32,
    pub padding: u32,
    /// NUL-terminated names from the file upwards. The last one may overhang `PATH_BYTES`.
    pub names: [u8; PATH_BYTES + NAME_BYTES],
}

/// Sent when a thread first blocks on a network socket.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Socket {
    pub tag: u32,
    pub family: u16,
    pub port: [u8; 2],
    pub key: u64,
    pub address: [u8; 16],
}

/// The parts of a CUDA uprobe's cookie, from the lowest bits up.
pub mod cookie {
    /// The number of the argument that has the stream, or 0.
    pub const STREAM: u64 = 0xf;
    pub const IN_LAUNCH_CONFIG: u64 = 10;
    pub const QUERY: u64 = 0x10;
    pub const SYMBOL_SHIFT: u32 = 8;
    /// The process for which the probe was attached.
    pub const PID_SHIFT: u32 = 32;
}

/// A thread that spins on a query sends an unchanged answer no more often than this.
pub const QUERY_INTERVAL_NS: u64 = 500_000;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct CudaCall {
    pub tag: u32,
    pub tid: u32,
    pub pid: u32,
    pub symbol: u32,
    pub time: u64,
    pub stream: u64,
    /// A query is sent as it returns: its argument, how many were not sent before it, and its result.
    pub args: [u64; 3],
}

/// The places in `PyTorch` that are probed. A uprobe's cookie.
pub mod point {
    pub const ENTER: u32 = 1;
    pub const EXIT: u32 = 2;
    /// Of a `RecordFunction`. These two stand in for `EXIT` in a stripped build.
    pub const CONSTRUCT: u32 = 3;
    pub const END: u32 = 4;
    pub const BACKWARD: u32 = 5;
    pub const BACKWARD_RETURN: u32 = 6;
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Mark {
    pub tag: u32,
    pub tid: u32,
    pub pid: u32,
    /// A [`point`] value.
    pub point: u32,
    pub time: u64,
    pub stack: u64,
    /// Of the `RecordFunction`, or where a backward pass will return to.
    pub address: u64,
}

pub const MARK_NAME_BYTES: usize = 96;

/// The start of a range.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct NamedMark {
    pub mark: Mark,
    pub name: [u8; MARK_NAME_BYTES],
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct DiskRequest {
    pub tag: u32,
    pub disk: u32,
    pub issued: u64,
    pub completed: u64,
    pub bytes: u32,
    /// The kernel's `REQ_OP_*`.
    pub operation: u32,
    /// The [`party`] value of the task that issued it.
    pub issuer: u32,
    pub padding: u32,
}

/// Indices of the `COUNTERS` array.
pub mod counter {
    pub const LOST_EVENTS: u32 = 0;
    pub const UNFOLLOWED_THREADS: u32 = 1;
    /// The bit of the preempt count that marks a hardware interrupt.
    pub const INTERRUPT_BIT: u32 = 2;
    /// The task that last sent a packet within the node, and when.
    pub const LOCAL_SENDER: u32 = 3;
    pub const LOCAL_SEND_TIME: u32 = 4;
    /// When the rate limit for disk requests was last renewed, and how many there have been since.
    pub const REQUESTS_SINCE: u32 = 5;
    pub const REQUESTS: u32 = 6;
    pub const COUNT: u32 = 7;
}
