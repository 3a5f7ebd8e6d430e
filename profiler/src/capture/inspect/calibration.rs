//! Times a fixed piece of work, so that a slower machine can be told from a slower job.

use std::hint::black_box;

use crate::capture::thread_cpu_ns;

/// Saved baselines hold the time that this takes, so the work must never change.
const BYTES: usize = 32 << 10;
const PASSES: usize = 8;

/// Counting bytes is bound by the core's throughput, as decoding and interpreting are, so it slows with
/// the clock and with a busy sibling hyperthread. Gives CPU time, which leaves out waits for a CPU.
pub fn calibrate() -> u64 {
    let mut bytes = vec![0; BYTES];
    fastrand::Rng::with_seed(0).fill(&mut bytes);
    let began = thread_cpu_ns();
    for _ in 0..PASSES {
        let mut counts = [0_u32; 256];
        for &byte in black_box(&bytes[..]) {
            counts[usize::from(byte)] = counts[usize::from(byte)].wrapping_add(1);
        }
        black_box(counts);
    }
    thread_cpu_ns() - began
}
