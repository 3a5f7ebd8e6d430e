//! The timer that samples running threads.

use aya_ebpf::macros::perf_event;
use aya_ebpf::programs::PerfEventContext;
use bytemuck::Zeroable;
use profiler_ebpf::wire::{Field, Sample, tag};

use crate::kernel::{current_task, now, read, user_registers};
use crate::targets::Scratch;
use crate::{context, events, pause, targets, tasks};

#[perf_event]
pub fn tick(_ctx: PerfEventContext) -> u32 {
    let task = current_task();
    context::learn_interrupt_bit(task);
    if let Some(thread) = tasks::followed(task)
        && thread.is_private == 0
    {
        tasks::notice_mapped_code(task, thread);
        let registers = user_registers();
        let mut sample = Sample {
            tag: tag::SAMPLE,
            tid: thread.turn.tid,
            pid: thread.turn.pid,
            time: now(),
            address: read(registers, Field::RegsInstruction),
            ..Sample::zeroed()
        };
        let object = pause::describe_syscall(task, registers, sample.time, &mut sample.doing, true);
        targets::describe(
            object,
            sample.pid,
            &mut sample.doing,
            Scratch::InterruptsOff,
        );
        events::send(&sample);
    }
    0
}
