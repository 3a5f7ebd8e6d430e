//! The little that is used of the C library. Every glibc since 2.17 has it, and so has musl.

use core::ffi::{CStr, c_char, c_int, c_long, c_void};

unsafe extern "C" {
    pub fn syscall(number: c_long, ...) -> c_long;
    pub fn getenv(name: *const c_char) -> *const c_char;
    pub fn dl_iterate_phdr(
        visit: unsafe extern "C" fn(*const LoadedObject, usize, *mut c_void) -> c_int,
        data: *mut c_void,
    ) -> c_int;
    fn clock_gettime(clock: c_int, time: *mut [i64; 2]) -> c_int;
    safe fn __errno_location() -> *mut c_int;
    #[cfg(panic = "abort")]
    pub safe fn abort() -> !;
}

/// The start of a `dl_phdr_info`.
#[repr(C)]
pub struct LoadedObject {
    pub base: usize,
    name: *const c_char,
    pub headers: *const ProgramHeader,
    pub header_count: u16,
}

#[repr(C)]
pub struct ProgramHeader {
    pub kind: u32,
    flags: u32,
    offset: usize,
    pub address: usize,
    physical_address: usize,
    file_size: usize,
    pub size: usize,
    alignment: usize,
}

/// Syscall numbers. The C functions of the same names may be hooked, here or by another library.
pub mod number {
    const fn by_architecture(x86_64: i64, aarch64: i64) -> i64 {
        if cfg!(target_arch = "x86_64") {
            x86_64
        } else {
            aarch64
        }
    }
    pub const CLOSE: i64 = by_architecture(3, 57);
    pub const MMAP: i64 = by_architecture(9, 222);
    pub const GETPID: i64 = by_architecture(39, 172);
    pub const GETSOCKNAME: i64 = by_architecture(51, 204);
    pub const GETPEERNAME: i64 = by_architecture(52, 205);
    pub const GETRUSAGE: i64 = by_architecture(98, 165);
    pub const GETTID: i64 = by_architecture(186, 178);
    pub const OPENAT: i64 = by_architecture(257, 56);
    pub const READLINKAT: i64 = by_architecture(267, 78);
}

pub const AT_FDCWD: c_long = -100;
pub const CLOCK_REALTIME: c_int = 0;
pub const CLOCK_MONOTONIC: c_int = 1;
pub const CLOCK_THREAD_CPUTIME: c_int = 3;
pub const SECOND: u64 = 1_000_000_000;

pub fn nanoseconds(clock: c_int) -> u64 {
    let mut time = [0; 2];
    // SAFETY: a `timespec` is two words.
    unsafe { clock_gettime(clock, &raw mut time) };
    time[0] as u64 * SECOND + time[1] as u64
}

pub fn now() -> u64 {
    nanoseconds(CLOCK_MONOTONIC)
}

pub fn read_link<'a>(link: &CStr, buffer: &'a mut [u8]) -> &'a [u8] {
    // SAFETY: the path ends in NUL, and the buffer has the stated length.
    let length = unsafe {
        syscall(
            number::READLINKAT,
            AT_FDCWD,
            link.as_ptr(),
            buffer.as_mut_ptr(),
            buffer.len(),
        )
    };
    buffer.get(..length as usize).unwrap_or_default()
}

/// Puts `errno` back when it is dropped.
pub struct SavedErrno(pub c_int);

impl SavedErrno {
    pub fn new() -> Self {
        // SAFETY: it is the calling thread's own.
        Self(unsafe { *__errno_location() })
    }
}

impl Drop for SavedErrno {
    fn drop(&mut self) {
        // SAFETY: as above.
        unsafe { *__errno_location() = self.0 };
    }
}
