//! Checked reads of kernel and user memory. A bad address reads as zero.

use aya_ebpf::helpers::{
    bpf_get_current_task, bpf_get_current_task_btf, bpf_ktime_get_ns, bpf_probe_read_kernel,
    bpf_probe_read_user, bpf_task_pt_regs,
};
use bytemuck::Pod;
use profiler_ebpf::wire::{Config, Field, MISSING};

// SAFETY: the loader fills this in by name; nothing else has the name.
#[unsafe(no_mangle)]
// SAFETY: `Config` is plain data, valid when zeroed.
static CONFIG: Config = unsafe { core::mem::zeroed() };

/// Reads part of the configuration, hiding from the compiler that it looks like a constant zero.
#[inline(always)]
pub fn config<T: Copy>(part: impl FnOnce(&Config) -> &T) -> T {
    // SAFETY: the pointer comes from a reference.
    unsafe { core::ptr::read_volatile(part(&CONFIG)) }
}

#[inline(always)]
pub fn offset(field: Field) -> u64 {
    config(|config| &config.offsets[field as usize]).into()
}

#[inline(always)]
pub fn has(field: Field) -> bool {
    offset(field) != u64::from(MISSING)
}

#[inline(always)]
pub fn read<T: Pod>(base: u64, field: Field) -> T {
    if has(field) {
        read_at(base + offset(field))
    } else {
        T::zeroed()
    }
}

#[inline(always)]
pub fn read_at<T: Pod>(address: u64) -> T {
    // SAFETY: the helper checks the address, and any bytes make a valid `T`.
    unsafe { bpf_probe_read_kernel(address as *const T) }.unwrap_or(T::zeroed())
}

#[inline(always)]
pub fn read_user<T: Pod>(address: u64) -> T {
    // SAFETY: the helper checks the address, and any bytes make a valid `T`.
    unsafe { bpf_probe_read_user(address as *const T) }.unwrap_or(T::zeroed())
}

/// The lowest seven bits are noise, which would take a byte for every time in a recording.
#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: the helper takes no arguments.
    unsafe { bpf_ktime_get_ns() & !0x7f }
}

#[inline(always)]
pub fn current_task() -> u64 {
    // SAFETY: the helper takes no arguments.
    unsafe { bpf_get_current_task() }
}

/// The registers with which the current thread entered the kernel.
#[inline(always)]
pub fn user_registers() -> u64 {
    // SAFETY: the task pointer is the kind that the helper asks for.
    unsafe { bpf_task_pt_regs(bpf_get_current_task_btf()) as u64 }
}
