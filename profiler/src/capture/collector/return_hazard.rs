//! Finds out whether a return probe could crash the job.
//!
//! From Linux 6.11 on x86-64, a probed function returns through the `uretprobe` syscall. Until
//! kernels learnt to exempt it, a seccomp filter that refused the syscall killed the process. A job
//! can install a filter at any time, so on such a kernel no return probe is used at all.

use libc::{c_int, c_long, sock_filter, sock_fprog};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};

const SYS_URETPROBE: c_long = 335;
/// No real syscall fails with this, so it shows that the filter was consulted.
const REFUSAL: c_int = libc::EHWPOISON;
const EXEMPT: c_int = 0;
const FILTERED: c_int = 1;

/// Call this while the process has one thread.
pub fn return_probes_are_safe() -> bool {
    !cfg!(target_arch = "x86_64") || escapes_seccomp(SYS_URETPROBE) || !kernel_has_the_syscall()
}

fn kernel_has_the_syscall() -> bool {
    let symbols = std::fs::read_to_string("/proc/kallsyms");
    symbols.map_or(true, |symbols| symbols.contains("sys_uretprobe\n"))
}

fn escapes_seccomp(syscall: c_long) -> bool {
    // SAFETY: the child makes only async-signal-safe calls.
    match unsafe { fork() } {
        Ok(ForkResult::Child) => call_under_filter(syscall),
        Ok(ForkResult::Parent { child }) => {
            matches!(waitpid(child, None), Ok(WaitStatus::Exited(_, EXEMPT)))
        }
        Err(_) => false,
    }
}

fn call_under_filter(syscall: c_long) -> ! {
    /// Outside a return probe, the real syscall answers with SIGILL.
    extern "C" fn reached_the_kernel(_: c_int) {
        // SAFETY: `_exit` is async-signal-safe.
        unsafe { libc::_exit(EXEMPT) }
    }
    let instruction = |code: u32, jf, k| sock_filter {
        code: code as u16,
        jt: 0,
        jf,
        k,
    };
    let mut filter = [
        instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        instruction(libc::BPF_JMP | libc::BPF_JEQ, 1, syscall as u32),
        instruction(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | REFUSAL as u32),
        instruction(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = sock_fprog {
        len: filter.len() as u16,
        filter: filter.as_mut_ptr(),
    };
    // SAFETY: `program` outlives the calls, the syscall takes no arguments, and all of this
    // affects only a child that exits here.
    unsafe {
        libc::signal(
            libc::SIGILL,
            reached_the_kernel as *const () as libc::sighandler_t,
        );
        libc::prctl(libc::PR_SET_DUMPABLE, 0);
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
        let filtered = libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) != 0
            || libc::syscall(syscall) == -1 && *libc::__errno_location() == REFUSAL;
        libc::_exit(if filtered { FILTERED } else { EXEMPT })
    }
}

#[cfg(test)]
mod tests {
    /// An ordinary syscall behaves as `uretprobe` does on an affected kernel.
    #[test]
    fn a_syscall_that_seccomp_can_refuse_is_noticed() {
        assert!(!super::escapes_seccomp(libc::SYS_getpid));
    }
}
