//! What a thread is blocking on, read from its registers as it leaves the CPU.

use aya_ebpf::macros::{btf_tracepoint, map};
use aya_ebpf::maps::StackTrace;
use aya_ebpf::programs::BtfTracePointContext;
use aya_ebpf::programs::tracing::StackIdContext;
use profiler_ebpf::wire::{Field, Pause, SYSCALL_COUNT, arguments, state, target};

use crate::kernel::{config, current_task, has, read, read_user, user_registers};
use crate::targets::{self, Object, Scratch};
use crate::tasks::{self, Thread};

const NANOS_PER_MILLI: u64 = 1_000_000;

#[map]
static STACKS: StackTrace = StackTrace::with_max_entries(2048, 0);

#[inline(always)]
pub fn describe_block(ctx: &BtfTracePointContext, task: u64, thread: &mut Thread) {
    if thread.is_private != 0 {
        // No syscall has this number.
        thread.turn.pause.syscall = SYSCALL_COUNT as i32 - 1;
        return;
    }
    let registers = user_registers();
    let (pid, paged_inode) = (thread.turn.pid, thread.paged_inode);
    let pause = &mut thread.turn.pause;
    let mut object = describe_syscall(task, registers, thread.turn.stopped, pause, true);
    if pause.state == state::IO_WAIT {
        pause.last_disk = thread.last_disk as u32;
        if pause.syscall < 0 {
            object = Object::of_inode(paged_inode);
        } else if object.may_be_backed_by(paged_inode) {
            targets::describe(
                Object::of_inode(paged_inode),
                pid,
                pause,
                Scratch::InterruptsOff,
            );
            pause.backing_key = core::mem::take(&mut pause.target_key);
            pause.target = 0;
        }
    }
    targets::describe(object, pid, pause, Scratch::InterruptsOff);
    // Unwinding costs microseconds, and for an ordinary sleep the syscall says it all.
    if pause.state != state::SLEEPING || pause.target == target::FILE || pause.syscall < 0 {
        pause.stack = ctx.get_stackid(&STACKS, 0).unwrap_or(-1) as i32;
    }
}

/// Gives what a thread's syscall works on, for the caller to describe. Only the current thread's
/// memory can be read.
#[inline(always)]
pub fn describe_syscall(
    task: u64,
    registers: u64,
    time: u64,
    pause: &mut Pause,
    is_current: bool,
) -> Object {
    const PF_MEMALLOC: u32 = 0x800;
    pause.reclaiming = read::<u32>(task, Field::TaskFlags) & PF_MEMALLOC;
    pause.syscall = read(registers, Field::RegsSyscall);
    read_arguments(task, registers, time, pause, is_current)
}

#[inline(always)]
fn read_arguments(
    task: u64,
    registers: u64,
    time: u64,
    pause: &mut Pause,
    is_current: bool,
) -> Object {
    let number = pause.syscall as u32 as usize;
    if number >= SYSCALL_COUNT {
        return Object::NONE;
    }
    let arg = |field| read::<u64>(registers, field);
    let pointer = |field| if is_current { arg(field) } else { 0 };
    let first = arg(Field::RegsArg1);
    let shape = config(|config| &config.syscall_arguments[number % SYSCALL_COUNT]);
    let descriptor = match shape {
        arguments::DESCRIPTOR => first as u32,
        arguments::PATH => return Object::of_lookup(task),
        arguments::FUTEX => {
            pause.target = target::FUTEX;
            pause.target_key = first;
            pause.timeout_ns = futex_timeout(arg(Field::RegsArg2), pointer(Field::RegsArg4), time);
            return Object::NONE;
        }
        arguments::POLL | arguments::PPOLL => {
            pause.timeout_ns = if shape == arguments::POLL {
                milliseconds(arg(Field::RegsArg3))
            } else {
                timespec(pointer(Field::RegsArg3))
            };
            if arg(Field::RegsArg2) as u32 == 0 {
                pause.target = target::TIMER;
                return Object::NONE;
            }
            if !is_current {
                return Object::NONE;
            }
            let count = arg(Field::RegsArg2) as u32;
            if count > 1 {
                match targets::socket_in_poll(task, first, count) {
                    0 => {}
                    socket => return Object::of_file(socket),
                }
            }
            read_user(first)
        }
        arguments::SELECT => {
            // glibc gives the kernel a timespec; a bare timeval reads a little short.
            pause.timeout_ns = timespec(pointer(Field::RegsArg5));
            if first as u32 == 0 {
                pause.target = target::TIMER;
                return Object::NONE;
            }
            let highest = first as u32 - 1;
            match targets::socket_in_select(task, pointer(Field::RegsArg2), highest) {
                0 => highest,
                socket => return Object::of_file(socket),
            }
        }
        arguments::EPOLL => {
            pause.timeout_ns = milliseconds(arg(Field::RegsArg4));
            if !has(Field::EpollRoot) {
                return Object::NONE;
            }
            let set = Object::of_descriptor(task, first as u32).file;
            return Object::of_file(targets::socket_in_epoll(set));
        }
        _ => return Object::NONE,
    };
    Object::of_descriptor(task, descriptor)
}

#[inline(always)]
fn futex_timeout(operation: u64, timeout: u64, time: u64) -> u64 {
    const WAIT_BITSET: u64 = 9;
    const CLOCK_REALTIME: u64 = 256;
    let given = timespec(timeout);
    if given == 0 || operation & 0x7f != WAIT_BITSET {
        given
    } else if operation & CLOCK_REALTIME != 0 {
        // A wall-clock deadline, which probes cannot compare with anything.
        u64::MAX
    } else {
        given.saturating_sub(time).max(1)
    }
}

#[inline(always)]
fn timespec(address: u64) -> u64 {
    if address == 0 {
        return 0;
    }
    let [seconds, nanos]: [u64; 2] = read_user(address);
    seconds * 1_000_000_000 + nanos
}

#[inline(always)]
fn milliseconds(argument: u64) -> u64 {
    (argument as i32).max(0) as u64 * NANOS_PER_MILLI
}

/// A page fault has no argument that names its file, so remember whose pages the thread asked for.
#[btf_tracepoint(function = "mm_filemap_add_to_page_cache")]
pub fn mm_filemap_add_to_page_cache(ctx: BtfTracePointContext) -> u32 {
    if let Some(thread) = tasks::followed(current_task()) {
        thread.paged_inode = read(read(ctx.arg(0), Field::PageMapping), Field::MappingInode);
    }
    0
}
