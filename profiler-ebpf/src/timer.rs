//! The timer that samples running threads, and the test for interrupt context that it calibrates.

use aya_ebpf::macros::perf_event;
use aya_ebpf::programs::PerfEventContext;
use bytemuck::Zeroable;
use profiler_ebpf::wire::{Field, Sample, counter, tag};

use crate::events::COUNTERS;
use crate::kernel::{config, current_task, now, read, read_at, user_registers};
use crate::{events, pause, targets, tasks};

const SERVING_SOFT_INTERRUPT: u64 = 0x100;
/// Hardware interrupts are counted somewhere in these bits; where exactly depends on the kernel.
const HARD_INTERRUPT_BITS: u64 = 0x7fff_0000;

#[perf_event]
pub fn tick(_ctx: PerfEventContext) -> u32 {
    let task = current_task();
    learn_interrupt_bit(task);
    if let Some(thread) = tasks::followed(task) {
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
        let object = pause::describe_syscall(task, registers, sample.time, &mut sample.doing);
        targets::describe(object, sample.pid, &mut sample.doing);
        events::send(&sample);
    }
    0
}

/// The timer runs in exactly one hardware interrupt, so the highest bit set is the one sought.
#[inline(always)]
fn learn_interrupt_bit(task: u64) {
    let Some(learnt) = COUNTERS.get_ptr_mut(counter::INTERRUPT_BIT) else {
        return;
    };
    // SAFETY: the entry is this CPU's own.
    let learnt = unsafe { &mut *learnt };
    if *learnt == 0 {
        let mut bits = preempt_count(task) & HARD_INTERRUPT_BITS;
        for shift in [1, 2, 4, 8] {
            bits |= bits >> shift;
        }
        *learnt = bits & !(bits >> 1);
    }
}

#[inline(always)]
pub fn in_interrupt(task: u64) -> bool {
    let lowest = match COUNTERS.get(counter::INTERRUPT_BIT) {
        Some(&bit) if bit != 0 => bit,
        _ => 1,
    };
    let hard = HARD_INTERRUPT_BITS & !(lowest - 1);
    preempt_count(task) & (hard | SERVING_SOFT_INTERRUPT) != 0
}

/// The count is a per-CPU variable. So is the run queue, which the current task points to.
#[inline(always)]
fn preempt_count(task: u64) -> u64 {
    let distance = config(|config| &config.preempt_count_distance);
    if distance == 0 {
        return 0;
    }
    let run_queue: u64 = read(read(task, Field::TaskFairQueue), Field::FairQueueRunQueue);
    read_at::<u32>(run_queue.wrapping_add_signed(distance)).into()
}
