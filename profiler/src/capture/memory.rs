//! Keeps glibc's allocator from holding on to what a large table once needed.

/// By default it keeps freed blocks as large as the largest that it has seen.
pub fn stay_small() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointers, and changes only where later blocks come from.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10);
    }
}

pub fn return_what_is_free() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointers, and frees only what is not in use.
    unsafe {
        libc::malloc_trim(0);
    }
}
