//! Gives up what root's rights are not needed for, thread by thread.

use rustix::thread::{CapabilitySet as Set, CapabilitySets, capabilities, set_capabilities};

use super::selection::status_of;

/// To read a process's memory where Yama would keep its owner out, and to act as that owner.
const FOR_INSPECTING: Set = Set::SYS_PTRACE
    .union(Set::DAC_READ_SEARCH)
    .union(Set::SETUID)
    .union(Set::SETGID);
/// To attach uprobes, name the kernel's functions, and find the file behind a mapping.
const FOR_PROBING: Set = Set::BPF
    .union(Set::PERFMON)
    .union(Set::SYSLOG)
    .union(Set::CHECKPOINT_RESTORE);

/// Once the probes are loaded. It holds for the calling thread, and those that it starts.
pub fn keep_only_for_probing(needs_admin: bool) {
    let _ = rustix::thread::set_no_new_privs(true);
    keep_only(
        FOR_INSPECTING
            | FOR_PROBING
            | if needs_admin {
                Set::SYS_ADMIN
            } else {
                Set::empty()
            },
    );
}

pub fn keep_only_for_inspecting() {
    keep_only(FOR_INSPECTING);
}

pub fn keep_only_for_reading_open_files() {
    keep_only(Set::empty());
}

fn keep_only(wanted: Set) {
    if let Ok(held) = capabilities(None) {
        let kept = held.permitted & wanted;
        let _ = set_capabilities(
            None,
            CapabilitySets {
                effective: kept,
                permitted: kept,
                inheritable: Set::empty(),
            },
        );
    }
}

pub struct Owner {
    user: u32,
    group: u32,
    groups: Vec<u32>,
}

impl Owner {
    pub fn of(pid: u32) -> Option<Self> {
        let ids = |key| -> Option<Vec<u32>> {
            status_of(pid, key)?
                .split_whitespace()
                .map(|id| id.parse().ok())
                .collect()
        };
        Some(Self {
            user: *ids("Uid")?.first()?,
            group: *ids("Gid")?.first()?,
            groups: ids("Groups").unwrap_or_default(),
        })
    }

    /// A process's memory and the paths in its map are its owner's to choose. Meanwhile the thread opens
    /// only what the owner could, and has no capability in effect but that to read memory.
    pub fn act<T>(&self, inspect: impl FnOnce() -> T) -> T {
        let is_needed = self.user != 0 && nix::unistd::geteuid().is_root();
        let Some(held) = is_needed.then(|| capabilities(None).ok()).flatten() else {
            return inspect();
        };
        act_as(self.user, self.group, &self.groups);
        let _ = set_capabilities(
            None,
            CapabilitySets {
                effective: held.effective & Set::SYS_PTRACE,
                ..held
            },
        );
        let seen = inspect();
        let _ = set_capabilities(None, held);
        act_as(0, 0, &[]);
        seen
    }
}

pub fn as_owner_of<T>(pid: u32, inspect: impl FnOnce() -> T) -> Option<T> {
    if nix::unistd::geteuid().is_root() {
        Some(Owner::of(pid)?.act(inspect))
    } else {
        Some(inspect())
    }
}

/// For the calling thread alone, and only in what it may do to files.
fn act_as(user: u32, group: u32, groups: &[u32]) {
    // SAFETY: the list has the stated length. glibc's `setgroups` would change every thread.
    unsafe { libc::syscall(libc::SYS_setgroups, groups.len(), groups.as_ptr()) };
    nix::unistd::setfsgid(group.into());
    nix::unistd::setfsuid(user.into());
}
