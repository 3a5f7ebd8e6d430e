//! Device memory is only addresses, and reads as zero. A small copy lasts until the next kernel, so
//! that ranks can compare their models' shapes.

use std::collections::BTreeMap;
use std::sync::Mutex;

use crate::driver::{self, call};
use crate::{Handle, lock, streams};

const LARGEST_KEPT_COPY: usize = 64 << 10;
const HOST_TO_DEVICE: i32 = 1;
const DEVICE_TO_HOST: i32 = 2;

/// By address.
static COPIES: Mutex<BTreeMap<usize, Vec<u8>>> = Mutex::new(BTreeMap::new());
/// The start and size of each block.
static PINNED: Mutex<BTreeMap<usize, usize>> = Mutex::new(BTreeMap::new());

pub fn forget_copies() {
    lock(&COPIES).clear();
}

fn read(address: usize, into: &mut [u8]) {
    let copies = lock(&COPIES);
    let latest = copies.range(..=address).next_back();
    match latest.and_then(|(start, bytes)| bytes.get(address - start..)?.get(..into.len())) {
        Some(bytes) => into.copy_from_slice(bytes),
        None => into.fill(0),
    }
}

fn write(address: usize, bytes: &[u8]) {
    if bytes.len() <= LARGEST_KEPT_COPY {
        lock(&COPIES).insert(address, bytes.to_vec());
    }
}

pub fn copy_on_device(to: usize, from: usize, size: usize) {
    if size <= LARGEST_KEPT_COPY {
        let mut bytes = vec![0; size];
        read(from, &mut bytes);
        write(to, &bytes);
    }
}

fn is_pinned(address: usize) -> bool {
    let pinned = lock(&PINNED);
    let block = pinned.range(..=address).next_back();
    block.is_some_and(|(start, size)| address < start + size)
}

fn map(size: usize, protection: i32, flags: i32) -> usize {
    driver::bind();
    let flags = flags | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: a new anonymous mapping overlaps nothing.
    unsafe { libc::mmap(std::ptr::null_mut(), size.max(1), protection, flags, -1, 0) as usize }
}

/// The host's side must be valid for `size` bytes.
unsafe fn copy(to: usize, from: usize, size: usize, kind: i32, stream: Handle) -> i32 {
    if streams::is_capturing() {
        return 0;
    }
    driver::bind();
    match kind {
        HOST_TO_DEVICE => {
            // SAFETY: the caller vouches for the host's side.
            write(to, unsafe { std::slice::from_raw_parts(from as _, size) });
            let status = call!(c"cuMemcpyHtoDAsync_v2", to, from, size, stream);
            // Pageable memory is staged through a pinned buffer while the caller waits.
            if size > LARGEST_KEPT_COPY && !is_pinned(from) {
                // SAFETY: as above.
                let source: &[u8] = unsafe { std::slice::from_raw_parts(from as _, size) };
                for piece in source.chunks(LARGEST_KEPT_COPY) {
                    std::hint::black_box(piece.to_vec());
                }
            }
            status
        }
        DEVICE_TO_HOST => {
            // SAFETY: as above.
            read(from, unsafe {
                std::slice::from_raw_parts_mut(to as _, size)
            });
            if is_pinned(to) {
                call!(c"cuMemcpyAsync", to, from, size, stream)
            } else {
                call!(c"cuMemcpyDtoHAsync_v2", to, from, size, stream)
            }
        }
        _ => {
            copy_on_device(to, from, size);
            // A device copies within itself a hundred times as fast as over the bus.
            call!(c"cuMemcpyDtoDAsync_v2", to, from, size / 100, stream)
        }
    }
}

export! {
    cudaMalloc: (out: *mut usize, size: usize) => *out = map(size, libc::PROT_NONE, libc::MAP_NORESERVE);
    cudaFree: (address: usize) => {
        driver::bind();
        if address == 0 { 0 } else { call!(c"cuCtxSynchronize") }
    };
    cudaHostAlloc: (out: *mut usize, size: usize) => {
        // The real driver keeps pinned memory from forked workers too.
        *out = map(size, libc::PROT_READ | libc::PROT_WRITE, libc::MAP_POPULATE);
        libc::madvise(*out as _, size, libc::MADV_DONTFORK);
        lock(&PINNED).insert(*out, size);
    };
    cudaPointerGetAttributes: (kind: *mut i32, address: usize) => *kind = is_pinned(address).into();
    cudaMemcpyAsync: (to: usize, from: usize, size: usize, kind: i32, stream: Handle)
        => copy(to, from, size, kind, stream);
    cudaMemcpy: (to: usize, from: usize, size: usize, kind: i32) => {
        copy(to, from, size, kind, 0);
        streams::synchronize(0)
    };
}
