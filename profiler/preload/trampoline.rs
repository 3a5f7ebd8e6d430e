//! The path that every hooked call takes.
//!
//! It is assembly so that it needs no signatures, and so that no Rust frame is on the stack while the
//! original runs: C++ exceptions and thread cancellation unwind through it. Where the return is of no
//! interest it jumps to the original, which then sees its true caller, as `dlsym(RTLD_NEXT, …)` must.

use core::arch::naked_asm;
use core::mem::offset_of;
use core::sync::atomic::Ordering::Relaxed;

use crate::hook::{Call, Kind, UNLOADS};
use crate::sys::SavedErrno;
use crate::{cuda, libc_calls, marks};

/// Below the [`Call`], for a copy of the arguments on the stack. `cuLaunchKernel` has the most.
const OUTGOING: usize = 48;
const FRAME: usize = OUTGOING + size_of::<Call>().next_multiple_of(16);

/// Sets the call's target, and says whether [`leave`] is wanted.
extern "C" fn enter(call: &mut Call) -> usize {
    let _errno = SavedErrno::new();
    let Some(original) = call.hook.original() else {
        call.target = match call.hook.kind {
            Kind::Libc(_, arguments) => libc_calls::substitute(arguments),
            _ => cuda::not_initialised as *const () as usize,
        };
        return 0;
    };
    call.target = original;
    usize::from(match call.hook.kind {
        Kind::Driver => cuda::enter(call),
        Kind::Mark(point) => marks::enter(call, point),
        Kind::Libc(_, arguments) => libc_calls::enter(call, arguments),
        Kind::Dlsym => cuda::is_looked_up(call),
        Kind::Dlclose => true,
    })
}

extern "C" fn leave(call: &mut Call) {
    let errno = SavedErrno::new();
    match call.hook.kind {
        Kind::Driver => cuda::leave(call, hand_out),
        Kind::Mark(_) => marks::leave(call),
        Kind::Libc(operation, arguments) => libc_calls::leave(call, operation, arguments, errno.0),
        Kind::Dlsym => cuda::after_dlsym(call, hand_out),
        Kind::Dlclose => drop(UNLOADS.fetch_add(1, Relaxed)),
    }
}

/// The body of a naked function that enters the trampoline for the hook at `$offset` bytes into a static.
macro_rules! stub {
    ($hook:path, $offset:expr) => {
        core::cfg_select! {
            target_arch = "x86_64" => core::arch::naked_asm!(
                ".cfi_startproc",
                "lea r11, [rip + {hook} + {offset}]",
                "jmp {trampoline}",
                ".cfi_endproc",
                hook = sym $hook,
                offset = const $offset,
                trampoline = sym $crate::trampoline::trampoline,
            ),
            target_arch = "aarch64" => core::arch::naked_asm!(
                ".cfi_startproc",
                "adrp x9, {hook} + {offset}",
                "add x9, x9, :lo12:{hook} + {offset}",
                "b {trampoline}",
                ".cfi_endproc",
                hook = sym $hook,
                offset = const $offset,
                trampoline = sym $crate::trampoline::trampoline,
            ),
        }
    };
}
pub(crate) use stub;

/// The entry point of one of [`cuda::HANDED_OUT`].
fn hand_out(index: usize) -> Option<usize> {
    #[unsafe(naked)]
    extern "C" fn entry<const ROW: usize, const COLUMN: usize>() {
        stub!(
            cuda::HANDED_OUT,
            (ROW * 24 + COLUMN) * size_of::<crate::hook::Hook>()
        )
    }
    macro_rules! square {
        ($all:tt) => { square!($all $all) };
        ([$($row:literal)*] $columns:tt) => { [$(square!(@row $row $columns)),*] };
        (@row $row:literal [$($column:literal)*]) => { [$(entry::<$row, $column>),*] };
    }
    static ENTRIES: [[extern "C" fn(); 24]; 24] =
        square!([0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23]);
    let entries = ENTRIES.as_flattened();
    entries.get(index).map(|&entry| entry as usize)
}

/// The hook is in `r11`.
#[cfg(target_arch = "x86_64")]
#[unsafe(naked)]
pub extern "C" fn trampoline() {
    naked_asm!(
        ".cfi_startproc",
        "push rbp",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset rbp, -16",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        "sub rsp, {frame}",
        "and rsp, -16",
        "mov [rsp + {call}], rdi",
        "mov [rsp + {call} + 8], rsi",
        "mov [rsp + {call} + 16], rdx",
        "mov [rsp + {call} + 24], rcx",
        "mov [rsp + {call} + 32], r8",
        "mov [rsp + {call} + 40], r9",
        "lea rax, [rbp + 16]",
        "mov [rsp + {stack}], rax",
        "mov [rsp + {hook}], r11",
        "xor eax, eax",
        ".irp word, 0, 8, 16, 24",
        "mov [rsp + {target} + \\word], rax",
        ".endr",
        "lea rdi, [rsp + {call}]",
        "call {enter}",
        "mov rdi, [rsp + {call}]",
        "mov rsi, [rsp + {call} + 8]",
        "mov rdx, [rsp + {call} + 16]",
        "mov rcx, [rsp + {call} + 24]",
        "mov r8, [rsp + {call} + 32]",
        "mov r9, [rsp + {call} + 40]",
        "mov r11, [rsp + {target}]",
        "test rax, rax",
        "jnz 2f",
        ".cfi_remember_state",
        "leave",
        ".cfi_def_cfa rsp, 8",
        ".cfi_restore rbp",
        "jmp r11",
        "2:",
        ".cfi_restore_state",
        ".irp word, 0, 8, 16, 24, 32, 40",
        "mov rax, [rbp + 16 + \\word]",
        "mov [rsp + \\word], rax",
        ".endr",
        // A variadic function is told that no vector register holds an argument.
        "xor eax, eax",
        "call r11",
        "mov [rsp + {result}], rax",
        "lea rdi, [rsp + {call}]",
        "call {leave}",
        "mov rax, [rsp + {result}]",
        "leave",
        ".cfi_def_cfa rsp, 8",
        ".cfi_restore rbp",
        "ret",
        ".cfi_endproc",
        frame = const FRAME,
        call = const OUTGOING,
        stack = const OUTGOING + offset_of!(Call, stack),
        hook = const OUTGOING + offset_of!(Call, hook),
        target = const OUTGOING + offset_of!(Call, target),
        result = const OUTGOING + offset_of!(Call, result),
        enter = sym enter,
        leave = sym leave,
    )
}

/// The hook is in `x9`. `x8` says where a large result goes.
#[cfg(target_arch = "aarch64")]
#[unsafe(naked)]
pub extern "C" fn trampoline() {
    naked_asm!(
        ".cfi_startproc",
        "stp x29, x30, [sp, -16]!",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset x29, -16",
        ".cfi_offset x30, -8",
        "mov x29, sp",
        ".cfi_def_cfa_register x29",
        "sub sp, sp, {frame}",
        "stp x0, x1, [sp, {call}]",
        "stp x2, x3, [sp, {call} + 16]",
        "stp x4, x5, [sp, {call} + 32]",
        "stp x6, x7, [sp, {call} + 48]",
        "stp x8, xzr, [sp, {call} + 64]",
        "add x10, x29, 16",
        "str x10, [sp, {stack}]",
        "str x9, [sp, {hook}]",
        "stp xzr, xzr, [sp, {target}]",
        "stp xzr, xzr, [sp, {target} + 16]",
        "add x0, sp, {call}",
        "bl {enter}",
        "mov x9, x0",
        "ldp x0, x1, [sp, {call}]",
        "ldp x2, x3, [sp, {call} + 16]",
        "ldp x4, x5, [sp, {call} + 32]",
        "ldp x6, x7, [sp, {call} + 48]",
        "ldr x8, [sp, {call} + 64]",
        "ldr x16, [sp, {target}]",
        "cbnz x9, 2f",
        ".cfi_remember_state",
        "mov sp, x29",
        "ldp x29, x30, [sp], 16",
        ".cfi_def_cfa sp, 0",
        ".cfi_restore x29",
        ".cfi_restore x30",
        "br x16",
        "2:",
        ".cfi_restore_state",
        "ldp x9, x10, [x29, 16]",
        "stp x9, x10, [sp]",
        "ldp x9, x10, [x29, 32]",
        "stp x9, x10, [sp, 16]",
        "blr x16",
        "str x0, [sp, {result}]",
        "add x0, sp, {call}",
        "bl {leave}",
        "ldr x0, [sp, {result}]",
        "mov sp, x29",
        "ldp x29, x30, [sp], 16",
        ".cfi_def_cfa sp, 0",
        ".cfi_restore x29",
        ".cfi_restore x30",
        "ret",
        ".cfi_endproc",
        frame = const FRAME,
        call = const OUTGOING,
        stack = const OUTGOING + offset_of!(Call, stack),
        hook = const OUTGOING + offset_of!(Call, hook),
        target = const OUTGOING + offset_of!(Call, target),
        result = const OUTGOING + offset_of!(Call, result),
        enter = sym enter,
        leave = sym leave,
    )
}
