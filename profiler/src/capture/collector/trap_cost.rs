//! Measures what hitting a uprobe costs here, which varies tenfold with the CPU and the kernel.

use std::hint::black_box;
use std::time::Instant;

use super::cuda_probes::{self, CudaProbes};
use super::cuda_symbols::Symbol;
use crate::capture::mappings;

const ROUNDS: usize = 9;
const CALLS: u32 = 100;

/// Starts as a compiled function does, because the kernel has a short cut for some instructions.
// SAFETY: it follows the C convention, leaving the stack and every register as it found them.
#[unsafe(naked)]
extern "C" fn target() {
    #[cfg(target_arch = "x86_64")]
    std::arch::naked_asm!("push rbp", "pop rbp", "ret");
    #[cfg(target_arch = "aarch64")]
    std::arch::naked_asm!(
        "stp x29, x30, [sp, #-16]!",
        "ldp x29, x30, [sp], #16",
        "ret"
    );
}

/// In nanoseconds.
pub fn measure(probes: &mut CudaProbes) -> Option<u64> {
    let (pid, address) = (std::process::id(), target as *const () as u64);
    let offset = mappings::code_of(pid)
        .iter()
        .find_map(|mapping| mapping.offset_of(address))?;
    let links = probes
        .attach("/proc/self/exe", &[(Symbol::LAUNCH, offset)], pid)
        .ok()?;
    let mut rounds = [(); ROUNDS].map(|()| {
        let started = Instant::now();
        for _ in 0..CALLS {
            black_box(target as extern "C" fn())();
        }
        started.elapsed() / CALLS
    });
    cuda_probes::remove(links);
    rounds.sort_unstable();
    Some(rounds[ROUNDS / 2].as_nanos() as u64)
}
