//! The library that `whyidle run` preloads into a job when it has no probes.
//!
//! It lives in somebody else's process, and its hooks may run in a signal handler, within `malloc`, or
//! between `fork` and `exec`. So it takes no lock, allocates nothing and has no thread-local storage. It
//! links to no library, since the job may need other versions of them than the system's.
//!
//! `build.rs` compiles it with rustc alone. The tests build it with `std` as well, only for clippy.

#![cfg_attr(panic = "abort", no_std)]

mod cuda;
#[path = "../src/capture/cuda_functions.rs"]
mod cuda_functions;
mod events;
mod exports;
mod hook;
mod libc_calls;
mod marks;
#[path = "../src/capture/preload/ring.rs"]
mod ring;
mod symbols;
mod sys;
mod trampoline;

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = {
    extern "C" fn start() {
        let _errno = sys::SavedErrno::new();
        // Looking a function up takes the loader's lock, which a signal handler or a forked child must not.
        for hook in exports::OF_LIBC {
            hook.original();
        }
        events::open();
    }
    start
};

#[cfg(panic = "abort")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    sys::abort()
}
