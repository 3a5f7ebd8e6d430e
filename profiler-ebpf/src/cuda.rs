//! Calls into the CUDA driver.

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::bpf_get_attach_cookie;
use aya_ebpf::macros::{uprobe, uretprobe};
use aya_ebpf::programs::{ProbeContext, RetProbeContext};
use profiler_ebpf::wire::{CudaCall, Field, QUERY_INTERVAL_NS, cookie, tag};

use crate::events;
use crate::kernel::{config, current_task, now, read, read_user, user_registers};
use crate::tasks::{self, Query};

#[uprobe]
pub fn cuda_call(ctx: ProbeContext) -> u32 {
    const STREAM_IN_LAUNCH_CONFIG: u64 = 32;
    let Some((mut call, cookie, query)) = begin(&ctx) else {
        return 0;
    };
    let registers = user_registers();
    let arg = |field| read::<u64>(registers, field);
    call.args = [
        arg(Field::RegsCallArg1),
        arg(Field::RegsArg2),
        arg(Field::RegsArg3),
    ];
    if cookie & cookie::QUERY != 0 {
        query.subject = call.args[0];
        return 0;
    }
    let in_registers = u64::from(config(|config| &config.register_arguments));
    call.stream = match cookie & cookie::STREAM {
        cookie::IN_LAUNCH_CONFIG => read_user(call.args[0] + STREAM_IN_LAUNCH_CONFIG),
        number if number > in_registers => {
            let return_address = u64::from(in_registers == 6);
            read_user(arg(Field::RegsStack) + 8 * (number - in_registers - 1 + return_address))
        }
        1 => call.args[0],
        2 => call.args[1],
        3 => call.args[2],
        4 => arg(Field::RegsCallArg4),
        5 => arg(Field::RegsArg5),
        6 => arg(Field::RegsArg6),
        8 => arg(Field::RegsCallArg8),
        _ => 0,
    };
    events::send(&call);
    0
}

#[uretprobe]
pub fn cuda_return(ctx: RetProbeContext) -> u32 {
    let Some((mut call, cookie, query)) = begin(&ctx) else {
        return 0;
    };
    if cookie & cookie::QUERY == 0 {
        call.tag = tag::CUDA_RETURN;
    } else {
        let result = u64::from(read::<u32>(user_registers(), Field::RegsResult));
        if result == query.result && call.time - query.sent < QUERY_INTERVAL_NS {
            query.unsent += 1;
            return 0;
        }
        if cookie & cookie::STREAM != 0 {
            call.stream = query.subject;
        }
        call.args = [query.subject, query.unsent, result];
        (query.result, query.sent, query.unsent) = (result, call.time, 0);
    }
    events::send(&call);
    0
}

#[inline(always)]
fn begin(ctx: &impl EbpfContext) -> Option<(CudaCall, u64, &'static mut Query)> {
    let thread = tasks::followed(current_task())?;
    // SAFETY: the pointer is the program's own context.
    let cookie = unsafe { bpf_get_attach_cookie(ctx.as_ptr()) };
    // A return probe that was attached alone also fires in every other process that has one there.
    if (cookie >> cookie::PID_SHIFT) as u32 != thread.turn.pid {
        return None;
    }
    let call = CudaCall {
        tag: tag::CUDA_CALL,
        tid: thread.turn.tid,
        pid: thread.turn.pid,
        symbol: cookie as u32 >> cookie::SYMBOL_SHIFT,
        time: now(),
        stream: 0,
        args: [0; 3],
    };
    Some((call, cookie, &mut thread.query))
}
