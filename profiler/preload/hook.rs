//! One function that is stood in for, and one call of it.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU16, AtomicUsize};

use crate::symbols::next_definition;

/// How many times a library has been closed, which may have unloaded a function that was found.
pub static UNLOADS: AtomicUsize = AtomicUsize::new(0);

#[derive(Clone, Copy)]
pub enum Kind {
    /// A function of the driver's, by [`Hook::id`].
    Driver,
    /// By its point.
    Mark(u8),
    /// With its operation.
    Libc(u8, Arguments),
    Dlsym,
    Dlclose,
}

/// Where a call's arguments say what it waits on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Arguments {
    /// A descriptor, a buffer and a size.
    Transfer,
    /// A descriptor and a vector of buffers.
    Vector,
    Descriptor,
    /// The path is the argument with this index.
    Path(usize),
    /// A directory's descriptor and a path.
    PathAt,
    Poll,
    Select,
    Connect,
    Accept,
    Timer,
    Semaphore,
    /// `sem_clockwait`
    SemaphoreOnClock,
}

pub struct Hook {
    /// Empty if it is handed out by address, and not exported.
    pub name: &'static str,
    pub kind: Kind,
    pub id: AtomicU16,
    pub address: AtomicUsize,
    /// What [`UNLOADS`] was when the address was found.
    unloads: AtomicUsize,
}

impl Hook {
    pub const fn new(name: &'static str, kind: Kind, id: u16) -> Self {
        Self {
            name,
            kind,
            id: AtomicU16::new(id),
            address: AtomicUsize::new(0),
            unloads: AtomicUsize::new(0),
        }
    }

    pub fn original(&self) -> Option<usize> {
        let may_be_unloaded =
            matches!(self.kind, Kind::Driver | Kind::Mark(_)) && !self.name.is_empty();
        let unloads = UNLOADS.load(Relaxed);
        let is_current = !may_be_unloaded || self.unloads.load(Acquire) == unloads;
        let known = self.address.load(Acquire);
        if known != 0 && is_current {
            return Some(known);
        }
        let found = next_definition(self.name.as_bytes())?;
        self.address.store(found, Release);
        self.unloads.store(unloads, Release);
        Some(found)
    }
}

/// The trampoline's stack frame. It fills in the first three fields.
#[repr(C)]
pub struct Call {
    registers: [usize; 10],
    /// The caller's arguments beyond the registers.
    pub stack: *const usize,
    pub hook: &'static Hook,
    pub target: usize,
    pub result: usize,
    /// Times at its start, or 0.
    pub entered: u64,
    pub entered_cpu: u64,
}

impl Call {
    /// Every function that is hooked takes only integers and pointers.
    pub fn arg(&self, index: usize) -> usize {
        const IN_REGISTERS: usize = if cfg!(target_arch = "x86_64") { 6 } else { 8 };
        match index.checked_sub(IN_REGISTERS) {
            None => self.registers[index],
            // SAFETY: only arguments that the function has are asked for.
            Some(beyond) => unsafe { *self.stack.add(beyond) },
        }
    }
}
