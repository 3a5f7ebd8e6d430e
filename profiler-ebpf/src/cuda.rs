//! Calls into the CUDA driver.

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::bpf_get_attach_cookie;
use aya_ebpf::macros::{uprobe, uretprobe};
use aya_ebpf::programs::{ProbeContext, RetProbeContext};
use profiler_ebpf::wire::{CudaCall, Field, stream_in, tag};

use crate::kernel::{config, current_task, now, read, read_user, user_registers};
use crate::{events, tasks};

#[uprobe]
pub fn cuda_call(ctx: ProbeContext) -> u32 {
    const STREAM_IN_LAUNCH_CONFIG: u64 = 32;
    let Some((mut call, stream_place)) = begin(&ctx, tag::CUDA_CALL) else {
        return 0;
    };
    let registers = user_registers();
    let arg = |field| read::<u64>(registers, field);
    call.args = [
        arg(Field::RegsCallArg1),
        arg(Field::RegsArg2),
        arg(Field::RegsArg3),
    ];
    call.stream = match stream_place {
        stream_in::ARG1 => call.args[0],
        stream_in::ARG2 => call.args[1],
        stream_in::ARG4 => arg(Field::RegsCallArg4),
        stream_in::ARG9 => {
            read_user(arg(Field::RegsStack) + u64::from(config(|config| &config.ninth_argument)))
        }
        stream_in::LAUNCH_CONFIG => read_user(call.args[0] + STREAM_IN_LAUNCH_CONFIG),
        _ => 0,
    };
    events::send(&call);
    0
}

#[uretprobe]
pub fn cuda_return(ctx: RetProbeContext) -> u32 {
    if let Some((call, _)) = begin(&ctx, tag::CUDA_RETURN) {
        events::send(&call);
    }
    0
}

#[inline(always)]
fn begin(ctx: &impl EbpfContext, tag: u32) -> Option<(CudaCall, u8)> {
    let thread = tasks::followed(current_task())?;
    // SAFETY: the pointer is the program's own context.
    let cookie = unsafe { bpf_get_attach_cookie(ctx.as_ptr()) };
    let call = CudaCall {
        tag,
        tid: thread.turn.tid,
        pid: thread.turn.pid,
        symbol: (cookie >> 8) as u32,
        time: now(),
        stream: 0,
        args: [0; 3],
    };
    Some((call, cookie as u8))
}
