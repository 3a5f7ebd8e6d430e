//! Visits every task when the collector asks, to take up threads that are already running.

use aya_ebpf::bindings::task_struct;
use aya_ebpf::helpers::bpf_task_pt_regs;
use aya_ebpf::macros::map;
use aya_ebpf::maps::HashMap;
use bytemuck::Zeroable;
use profiler_ebpf::wire::{ANY_USER, Field, OUTSIDER, UNFINISHED_TURNS, state, tag};

use crate::kernel::{current_task, now, read};
use crate::targets::Scratch;
use crate::tasks::{self, Thread};
use crate::{events, pause, scheduler, targets};

#[map]
static WANTED: HashMap<u32, u32> = HashMap::with_max_entries(8192, 0);

#[repr(C)]
pub struct Visit {
    iteration: u64,
    /// Null after the last one.
    task: *mut task_struct,
}

// SAFETY: the loader finds the program by this section and name; nothing else has them.
#[unsafe(link_section = "iter/task")]
#[unsafe(no_mangle)]
pub extern "C" fn census(visit: &Visit) -> u32 {
    let task = visit.task;
    if task.is_null() {
        return 0;
    }
    if let Some(thread) = tasks::followed(task as u64) {
        if WANTED.get_ptr(UNFINISHED_TURNS).is_some() {
            send_unfinished(thread);
        }
    } else if take_up(task as u64) {
        // SAFETY: the task pointer is the kind that the helper asks for.
        describe_state(task as u64, unsafe { bpf_task_pt_regs(task) } as u64);
    }
    0
}

#[inline(never)]
fn take_up(task: u64) -> bool {
    const PF_EXITING: u32 = 0x4;
    // The kernel visits only tasks that the collector's namespace can see.
    let id_level = tasks::id_level(current_task());
    let pid = tasks::local_id(read(task, Field::TaskLeader), id_level);
    let owner: u32 = read(read(task, Field::TaskCredentials), Field::CredentialsUser);
    // SAFETY: the value is copied at once.
    let outsider_of = unsafe { WANTED.get(OUTSIDER | read::<u32>(task, Field::TaskTgid)) }.copied();
    let tag = match outsider_of {
        // Its exit may be over, and then nothing would end the entry.
        _ if pid == 0 || read::<u32>(task, Field::TaskFlags) & PF_EXITING != 0 => return false,
        _ if WANTED.get_ptr(pid).is_some() => tag::FOUND,
        Some(user) if user == ANY_USER || user == owner && !tasks::has_more_rights(task) => {
            tag::FOUND_OUTSIDER
        }
        _ => return false,
    };
    let mut thread = Thread::zeroed();
    thread.id_level = id_level;
    thread.turn.tag = tag::TURN;
    thread.turn.tid = tasks::local_id(task, id_level);
    thread.turn.pid = pid;
    let event = tasks::change(tag, task, &thread);
    thread.turn.started = event.time;
    thread.turn.stopped = event.time;
    thread.turn.pause.stack = -1;
    thread.bytes = scheduler::bytes_so_far(task);
    tasks::follow(task, &thread, &event);
    true
}

/// A thread that is blocked already would otherwise resume from nothing.
#[inline(never)]
fn describe_state(task: u64, registers: u64) {
    let Some(thread) = tasks::followed(task) else {
        return;
    };
    scheduler::join_queue(task, thread);
    let turn = &mut thread.turn;
    turn.pause.state = scheduler::state_of(task);
    if turn.pause.state != state::PREEMPTED {
        let object = pause::describe_syscall(task, registers, turn.stopped, &mut turn.pause, false);
        targets::describe(object, turn.pid, &mut turn.pause, Scratch::Preemptible);
    }
}

#[inline(never)]
fn send_unfinished(thread: &Thread) {
    let mut turn = thread.turn;
    turn.unfinished = 1;
    turn.resumed = now();
    if turn.started > turn.stopped {
        turn.stopped = turn.resumed;
        turn.pause.state = state::PREEMPTED;
    } else if turn.woken == 0 {
        turn.woken = turn.resumed;
    }
    events::send(&turn);
}
