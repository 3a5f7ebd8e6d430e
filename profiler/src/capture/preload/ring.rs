//! The memory that the job's processes share with the recorder. The preload library compiles this same file.
//!
//! Any number of threads and signal handlers write to it, and none ever waits. Nothing here is stored.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// Holds `/proc/PID/fd/N`, a colon, and what that link must read as. The recorder's id may be reused.
pub const VARIABLE: &core::ffi::CStr = c"WHYIDLE_PRELOAD";
pub const SLOTS: u64 = 1 << 17;
pub const LONGEST_TEXT: usize = 8 * TEXT_IN_A_SLOT;
pub const TEXT_IN_A_SLOT: usize = 56;
/// In the first word of a slot that holds the text of an earlier one.
pub const CONTINUED: u64 = 1 << 63;

pub mod kind {
    /// A process has loaded the library, or was forked.
    pub const PROCESS: u8 = 1;
    /// `id` is the symbol. `args` are the stream and the first three arguments. A query is sent as it
    /// returns, with its result last.
    pub const CUDA_CALL: u8 = 2;
    pub const CUDA_RETURN: u8 = 3;
    /// `id` is a [`point`](super::point). `args` are the stack pointer and the first argument.
    pub const MARK: u8 = 4;
    /// `id` is an [`operation`](super::operation). `args` are the nanoseconds off the CPU, an
    /// [`object`](super::object) and the first argument.
    pub const SLOW_CALL: u8 = 5;
}

/// The same numbers as the probes use.
pub mod point {
    pub const ENTER: u8 = 1;
    pub const CONSTRUCT: u8 = 3;
    pub const END: u8 = 4;
    pub const BACKWARD: u8 = 5;
    pub const BACKWARD_RETURN: u8 = 6;
}

/// The same numbers as recordings use.
pub mod operation {
    pub const READ: u8 = 1;
    pub const WRITE: u8 = 2;
    pub const SYNC: u8 = 3;
    pub const LOOKUP: u8 = 4;
    pub const FUTEX: u8 = 6;
    pub const SLEEP: u8 = 7;
    pub const POLL: u8 = 8;
    pub const CONNECT: u8 = 9;
}

/// What a slow call waited on, and so what its text is.
pub mod object {
    pub const SEMAPHORE: u64 = 0;
    /// A path, which may be relative, or whatever else a descriptor's link reads as.
    pub const PATH: u64 = 1;
    /// The `sockaddr` of the other end.
    pub const PEER: u64 = 2;
    /// A network socket that listens or was accepted.
    pub const CLIENTS: u64 = 3;
    pub const TIMER: u64 = 4;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Event {
    pub kind: u8,
    pub id: u16,
    pub pid: u32,
    pub tid: u32,
    pub time: u64,
    pub args: [u64; 4],
}

/// Its first word is its position plus one, once the rest may be read.
#[repr(C, align(64))]
pub struct Slot(pub [AtomicU64; 8]);

/// In a cache line of its own.
#[repr(C, align(64))]
pub struct Counter(pub AtomicU64);

/// All zeros is an empty ring.
#[repr(C)]
pub struct Ring {
    /// Not 0 once the recording has ended.
    pub closed: Counter,
    pub lost: Counter,
    /// The next position to be written, and the next to be read.
    pub head: Counter,
    pub tail: Counter,
    slots: [Slot; SLOTS as usize],
}

impl Ring {
    pub fn slot(&self, position: u64) -> &[AtomicU64; 8] {
        &self.slots[(position % SLOTS) as usize].0
    }

    pub fn push(&self, event: &Event, text: &[u8]) {
        let text = text.get(..LONGEST_TEXT).unwrap_or(text);
        let slots = 1 + text.len().div_ceil(TEXT_IN_A_SLOT) as u64;
        let fits = |head: u64| {
            let end = head.wrapping_add(slots);
            // A thread that was held up may have a head from before the tail.
            (end.wrapping_sub(self.tail.0.load(Acquire)) as i64 <= SLOTS as i64).then_some(end)
        };
        let Ok(position) = self.head.0.fetch_update(Release, Relaxed, fits) else {
            self.lost.0.fetch_add(1, Relaxed);
            return;
        };
        for (piece, position) in text.chunks(TEXT_IN_A_SLOT).zip(position + 1..) {
            let mut words = [0; 7];
            for (word, bytes) in words.iter_mut().zip(piece.chunks(8)) {
                *word = bytes
                    .iter()
                    .rfold(0, |word, &byte| word << 8 | u64::from(byte));
            }
            self.fill(position, CONTINUED, words);
        }
        let [a, b, c, d] = event.args;
        let what = u64::from(event.kind) | u64::from(event.id) << 8 | (text.len() as u64) << 24;
        let who = u64::from(event.pid) << 32 | u64::from(event.tid);
        self.fill(position, 0, [what, who, event.time, a, b, c, d]);
    }

    fn fill(&self, position: u64, flag: u64, words: [u64; 7]) {
        let [stamp, rest @ ..] = self.slot(position);
        for (place, word) in rest.iter().zip(words) {
            place.store(word, Relaxed);
        }
        stamp.store((position + 1) | flag, Release);
    }
}
