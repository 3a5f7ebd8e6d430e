//! The recorder's end of the shared memory. It has no name in any file system, so nothing is left behind.

use std::ffi::CString;
use std::fs::File;
use std::num::NonZeroUsize;
use std::os::fd::{AsRawFd, FromRawFd};
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Result, ensure};
use nix::errno::Errno;
use nix::sys::mman::{MapFlags, ProtFlags, mmap};
use nix::sys::resource::{Resource, getrlimit};

use super::ring::Ring;

const SIZE: NonZeroUsize = NonZeroUsize::MIN.saturating_add(size_of::<Ring>() - 1);

pub struct Channel {
    pub ring: &'static Ring,
    /// By which the job's processes find it.
    pub address: String,
    _file: File,
}

impl Channel {
    pub fn open() -> Result<Self> {
        let size = SIZE.get() as u64;
        ensure!(
            getrlimit(Resource::RLIMIT_FSIZE)?.0 >= size,
            "`ulimit -f` is too low"
        );
        let name = format!("whyidle-{:016x}", fastrand::u64(..));
        let text = CString::new(name.clone())?;
        // SAFETY: the name ends in NUL, and the descriptor is new. glibc 2.17 has no function for it.
        let file = unsafe {
            let made = libc::syscall(libc::SYS_memfd_create, text.as_ptr(), libc::MFD_CLOEXEC);
            File::from_raw_fd(Errno::result(made)? as i32)
        };
        file.set_len(size)?;
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // Populated here, so that the job's threads do not pay for it.
        let flags = MapFlags::MAP_SHARED | MapFlags::MAP_POPULATE;
        // SAFETY: it has a ring's size, holds only atomics, and is never unmapped.
        let ring = unsafe { mmap(None, SIZE, access, flags, &file, 0)?.cast().as_ref() };
        let (pid, descriptor) = (std::process::id(), file.as_raw_fd());
        Ok(Self {
            ring,
            address: format!("/proc/{pid}/fd/{descriptor}:/memfd:{name} (deleted)"),
            _file: file,
        })
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        self.ring.closed.0.store(1, Relaxed);
    }
}
