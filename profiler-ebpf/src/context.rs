//! Whether the current task is really behind what its CPU is doing.

use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use profiler_ebpf::wire::{Field, counter};

use crate::events::COUNTERS;
use crate::kernel::{config, current_task, has, now, read, read_at};

const SERVING_SOFT_INTERRUPT: u64 = 0x100;
/// Hardware interrupts are counted somewhere in these bits; where exactly depends on the kernel.
const HARD_INTERRUPT_BITS: u64 = 0x7fff_0000;

/// The timer runs in exactly one hardware interrupt, so the highest bit set is the one sought.
#[inline(always)]
pub fn learn_interrupt_bit(task: u64) {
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

/// A packet to this node is delivered in a soft interrupt, before its sender's syscall returns.
#[btf_tracepoint(function = "netif_rx")]
pub fn netif_rx(_ctx: BtfTracePointContext) -> u32 {
    let task = current_task();
    if let Some(sender) = COUNTERS.get_ptr_mut(counter::LOCAL_SENDER)
        && let Some(time) = COUNTERS.get_ptr_mut(counter::LOCAL_SEND_TIME)
        && interrupt_bits(task) == 0
    {
        // SAFETY: the entries are this CPU's own.
        unsafe { (*sender, *time) = (task, now()) };
    }
    0
}

/// Whether something interrupted the task to do this.
#[inline(always)]
pub fn is_bystander(task: u64, time: u64) -> bool {
    const DELIVERY_NS: u64 = 1_000_000;
    let noted = |counter| COUNTERS.get(counter).copied().unwrap_or(0);
    match interrupt_bits(task) {
        0 => false,
        SERVING_SOFT_INTERRUPT => {
            noted(counter::LOCAL_SENDER) != task
                || time.wrapping_sub(noted(counter::LOCAL_SEND_TIME)) > DELIVERY_NS
        }
        _ => true,
    }
}

#[inline(always)]
fn interrupt_bits(task: u64) -> u64 {
    let lowest = match COUNTERS.get(counter::INTERRUPT_BIT) {
        Some(&bit) if bit != 0 => bit,
        _ => 1,
    };
    let hard = HARD_INTERRUPT_BITS & !(lowest - 1);
    preempt_count(task) & (hard | SERVING_SOFT_INTERRUPT)
}

/// On x86-64 the count is a per-CPU variable. So is the run queue, which the current task points to.
#[inline(always)]
fn preempt_count(task: u64) -> u64 {
    if has(Field::TaskPreemptCount) {
        return read::<u32>(task, Field::TaskPreemptCount).into();
    }
    let distance = config(|config| &config.preempt_count_distance);
    if distance == 0 {
        return 0;
    }
    let run_queue: u64 = read(read(task, Field::TaskFairQueue), Field::FairQueueRunQueue);
    read_at::<u32>(run_queue.wrapping_add_signed(distance)).into()
}
