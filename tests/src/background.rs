//! Processes that a test leaves running while it does something else.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

/// Dropping it kills the process and all that it started.
pub struct Background(pub Child);

impl Background {
    pub fn start(command: &mut Command) -> Self {
        Self(command.process_group(0).spawn().unwrap())
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        // SAFETY: `kill` takes no pointers, and the group is that of a child not yet reaped.
        unsafe { libc::kill(-(self.0.id() as i32), libc::SIGKILL) };
        let _ = self.0.wait();
    }
}

/// The target has to be a process, or a negated group, that the test started and has not reaped.
pub fn signal(target: i32, number: i32) {
    // SAFETY: `kill` takes no pointers.
    assert_eq!(unsafe { libc::kill(target, number) }, 0);
}

pub fn wait_for(what: &str, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(
            started.elapsed() < Duration::from_mins(1),
            "still waiting for {what}"
        );
        std::thread::sleep(Duration::from_millis(20));
    }
}
