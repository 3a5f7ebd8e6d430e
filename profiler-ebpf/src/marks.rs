//! `PyTorch`'s named ranges and backward passes.
//!
//! None of these is a return probe: that replaces a return address, and a C++ exception that meets
//! the replacement aborts the job.

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::{bpf_get_attach_cookie, bpf_probe_read_user_str_bytes};
use aya_ebpf::macros::uprobe;
use aya_ebpf::programs::ProbeContext;
use profiler_ebpf::wire::{Field, MARK_NAME_BYTES, Mark, NamedMark, point, tag};

use crate::kernel::{current_task, has, now, read, read_user, user_registers};
use crate::{events, tasks};

#[uprobe]
pub fn mark(ctx: ProbeContext) -> u32 {
    let Some(thread) = tasks::followed(current_task()) else {
        return 0;
    };
    let registers = user_registers();
    let register = |field| read::<u64>(registers, field);
    let is_arm = has(Field::RegsLink);
    let mut mark = Mark {
        tag: tag::MARK,
        tid: thread.turn.tid,
        pid: thread.turn.pid,
        // SAFETY: the pointer is the program's own context.
        point: unsafe { bpf_get_attach_cookie(ctx.as_ptr()) } as u32,
        time: now(),
        stack: register(Field::RegsStack),
        address: register(Field::RegsCallArg1),
    };
    if mark.point == point::ENTER {
        // On x86-64 the first register says where the result goes.
        let string = if is_arm {
            mark.address
        } else {
            register(Field::RegsArg2)
        };
        let mut named = NamedMark {
            mark,
            name: [0; MARK_NAME_BYTES],
        };
        // In both of libstdc++'s ABIs, a string begins with the address of its characters.
        let characters = read_user::<u64>(string) as *const u8;
        // SAFETY: the helper checks the address.
        let _ = unsafe { bpf_probe_read_user_str_bytes(characters, &mut named.name) };
        events::send(&named);
        return 0;
    }
    if mark.point == point::BACKWARD {
        mark.address = if is_arm {
            register(Field::RegsLink)
        } else {
            read_user(mark.stack)
        };
    }
    events::send(&mark);
    0
}
