//! The signals that whyidle was started with ignored, which the job has to find ignored too.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use libc::{SIG_DFL, SIG_IGN, SIGCHLD, SIGPIPE, c_int};

/// Rust ignores the one before `main`. With the other ignored, no child's status can be read.
const CHANGED: [c_int; 2] = [SIGPIPE, SIGCHLD];

static IGNORED: AtomicU64 = AtomicU64::new(0);

#[used]
// SAFETY: the function takes no arguments, and needs nothing of the standard library's start-up.
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn note() {
        for number in CHANGED {
            // SAFETY: the default is a valid action, and there is no other thread yet.
            let before = unsafe { libc::signal(number, SIG_DFL) };
            IGNORED.fetch_or(u64::from(before == SIG_IGN) << number, Relaxed);
        }
    }
    note
};

/// For `pre_exec`: it is async-signal-safe.
#[allow(clippy::unnecessary_wraps, reason = "`pre_exec` wants a result")]
pub fn restore() -> std::io::Result<()> {
    for number in CHANGED {
        let action = if IGNORED.load(Relaxed) >> number & 1 == 1 {
            SIG_IGN
        } else {
            SIG_DFL
        };
        // SAFETY: both are valid actions.
        unsafe { libc::signal(number, action) };
    }
    Ok(())
}
