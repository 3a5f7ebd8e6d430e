//! Measures what hitting a uprobe costs here, which varies tenfold with the machine and the instruction.

use std::hint::black_box;
use std::time::Instant;

use super::uprobe_programs::{self, Link, UprobePrograms};
use crate::capture::cuda_symbols::Symbol;
use crate::capture::mappings;

const ROUNDS: usize = 9;
const CALLS: u32 = 30;

/// Where it cannot be measured.
const USUAL_NS: u64 = 4000;

/// Starts with an instruction that x86-64 kernels emulate.
// SAFETY: it follows the C convention, leaving the stack and every register as it found them.
#[unsafe(naked)]
extern "C" fn emulated() {
    #[cfg(target_arch = "x86_64")]
    std::arch::naked_asm!("push rbp", "pop rbp", "ret");
    #[cfg(target_arch = "aarch64")]
    std::arch::naked_asm!("nop", "ret");
}

/// Starts with one that takes a second trap.
// SAFETY: as above.
#[unsafe(naked)]
extern "C" fn stepped() {
    #[cfg(target_arch = "x86_64")]
    std::arch::naked_asm!("sub rsp, 8", "add rsp, 8", "ret");
    #[cfg(target_arch = "aarch64")]
    std::arch::naked_asm!("sub sp, sp, #16", "add sp, sp, #16", "ret");
}

#[derive(Clone, Copy)]
pub struct TrapCosts {
    emulated_ns: u64,
    stepped_ns: u64,
}

impl TrapCosts {
    /// In nanoseconds.
    pub fn each(self, is_stepped: bool) -> u64 {
        if is_stepped {
            self.stepped_ns
        } else {
            self.emulated_ns
        }
    }

    pub fn measure(probes: &mut UprobePrograms) -> Self {
        let mut links = Vec::new();
        let mut time = |function| time(function, probes, &mut links).unwrap_or(USUAL_NS);
        let costs = Self {
            emulated_ns: time(emulated),
            stepped_ns: time(stepped),
        };
        uprobe_programs::remove(links);
        costs
    }
}

fn time(
    function: extern "C" fn(),
    probes: &mut UprobePrograms,
    links: &mut Vec<Link>,
) -> Option<u64> {
    let (pid, address) = (std::process::id(), function as *const () as u64);
    let offset = mappings::code_of(pid)
        .iter()
        .find_map(|mapping| mapping.offset_of(address))?;
    links.extend(
        probes
            .attach("/proc/self/exe", &[(Symbol::LAUNCH, offset)], pid)
            .ok()?,
    );
    let mut rounds = [(); ROUNDS].map(|()| {
        let started = Instant::now();
        for _ in 0..CALLS {
            black_box(function)();
        }
        started.elapsed() / CALLS
    });
    rounds.sort_unstable();
    Some(rounds[ROUNDS / 2].as_nanos() as u64)
}
