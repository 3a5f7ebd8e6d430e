//! The ring buffer to user space, and the count of what did not fit.

use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP};
use aya_ebpf::macros::map;
use aya_ebpf::maps::{PerCpuArray, RingBuf};
use profiler_ebpf::wire::counter;

const RING_BYTES: u32 = 4 << 20;

#[map]
static EVENTS: RingBuf = RingBuf::with_byte_size(RING_BYTES, 0);

#[map]
pub static COUNTERS: PerCpuArray<u64> = PerCpuArray::with_max_entries(counter::COUNT, 0);

/// The collector drains on a timer. Waking it for each event would disturb the job's scheduling.
#[inline(always)]
pub fn send<T>(event: &T) -> bool {
    let filling_up = EVENTS.query(BPF_RB_AVAIL_DATA.into()) > u64::from(RING_BYTES / 4);
    output(event, filling_up)
}

#[inline(always)]
pub fn send_at_once<T>(event: &T) -> bool {
    output(event, true)
}

#[inline(always)]
fn output<T>(event: &T, wake: bool) -> bool {
    let flags = if wake {
        BPF_RB_FORCE_WAKEUP
    } else {
        BPF_RB_NO_WAKEUP
    };
    let sent = EVENTS.output::<T>(event, flags.into()).is_ok();
    if !sent {
        count(counter::LOST_EVENTS);
    }
    sent
}

#[inline(always)]
pub fn count(counter: u32) {
    if let Some(total) = COUNTERS.get_ptr_mut(counter) {
        // SAFETY: the entry is this CPU's own.
        unsafe { *total += 1 };
    }
}
