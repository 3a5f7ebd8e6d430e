//! File, socket and other calls in which a thread was off the CPU for long enough to matter.

use core::ffi::{CStr, c_char, c_int};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use crate::events;
use crate::hook::{Arguments, Call};
use crate::ring::{LONGEST_TEXT, kind, object};
use crate::symbols::next_definition;
use crate::sys::{self, SavedErrno, number, syscall};

/// Describing a call takes a few microseconds.
const SLOW_NS: u64 = 250_000;
/// A smaller transfer cannot be slow by computing, so its CPU time is not worth a syscall.
const LARGE_BYTES: usize = 256 << 10;
const EFAULT: c_int = 14;
const ENOSYS: c_int = 38;
const AF_UNIX: u16 = 1;

/// A bit for each of the first descriptors that came from `accept`.
static ACCEPTED: [AtomicU64; 64] = [const { AtomicU64::new(0) }; 64];

pub fn enter(call: &mut Call, arguments: Arguments) -> bool {
    if !events::is_recording() {
        return false;
    }
    if arguments == Arguments::Vector
        || arguments == Arguments::Transfer && call.arg(2) >= LARGE_BYTES
    {
        call.entered_cpu = sys::nanoseconds(sys::CLOCK_THREAD_CPUTIME);
    }
    call.entered = sys::now();
    true
}

pub fn leave(call: &Call, operation: u8, arguments: Arguments, errno: c_int) {
    match arguments {
        Arguments::Accept => set_accepted(call.result as c_int, true),
        Arguments::Connect => set_accepted(call.arg(0) as c_int, false),
        _ => {}
    }
    let elapsed = sys::now().saturating_sub(call.entered);
    if elapsed >= SLOW_NS && !(call.result as u32 == u32::MAX && errno == EFAULT) {
        report(call, operation, arguments, elapsed);
    }
}

/// Apart, so that its buffer is on the stack only when it is needed.
#[inline(never)]
fn report(call: &Call, operation: u8, arguments: Arguments, elapsed: u64) {
    let computed = match call.entered_cpu {
        0 => 0,
        before => sys::nanoseconds(sys::CLOCK_THREAD_CPUTIME).saturating_sub(before),
    };
    let waited = elapsed.saturating_sub(computed);
    if !events::has_slept() || waited < SLOW_NS {
        return;
    }
    let mut buffer = [0; LONGEST_TEXT];
    // SAFETY: each pointer is an argument that the kernel has just read without a fault.
    let (object, text) = unsafe {
        let path = |index| match call.arg(index) {
            0 => &[][..],
            address => CStr::from_ptr(address as *const c_char).to_bytes(),
        };
        let descriptor = match arguments {
            // Its link has no symbolic links in it, so it shows the true mount.
            Arguments::Path(_) | Arguments::PathAt if call.result as c_int > 0 => {
                Ok(call.result as c_int)
            }
            Arguments::Path(index) => Err((object::PATH, path(index))),
            Arguments::PathAt
                if call.arg(0) as c_int == sys::AT_FDCWD as c_int || path(1).starts_with(b"/") =>
            {
                Err((object::PATH, path(1)))
            }
            Arguments::Semaphore | Arguments::SemaphoreOnClock => Err((object::SEMAPHORE, &[][..])),
            Arguments::Timer => Err((object::TIMER, &[][..])),
            Arguments::Poll => polled(call).ok_or((object::TIMER, &[][..])),
            Arguments::Select => selected(call).ok_or((object::TIMER, &[][..])),
            _ => Ok(call.arg(0) as c_int),
        };
        descriptor.map_or_else(|known| known, |it| describe(it, arguments, &mut buffer))
    };
    let args = [waited as usize, object as usize, call.arg(0), 0];
    events::send_at(call.entered, kind::SLOW_CALL, operation.into(), args, text);
}

/// The first descriptor that became ready, or else the first.
unsafe fn polled(call: &Call) -> Option<c_int> {
    #[repr(C)]
    struct Polled {
        descriptor: c_int,
        wanted: i16,
        ready: i16,
    }
    let count = Some(call.arg(1)).filter(|&count| count > 0)?;
    // SAFETY: the caller vouches for it. After a failure, the count may be what was wrong.
    let all = unsafe {
        let count = if call.result as c_int > 0 { count } else { 1 };
        core::slice::from_raw_parts(call.arg(0) as *const Polled, count)
    };
    let ready = all.iter().find(|each| each.ready != 0);
    ready.or(all.first()).map(|each| each.descriptor)
}

/// The first descriptor that became readable, or else the highest.
unsafe fn selected(call: &Call) -> Option<c_int> {
    let count = Some(call.arg(0) as c_int).filter(|&count| count > 0)?;
    let set = call.arg(1) as *const u8;
    let searched = if set.is_null() || call.result as c_int <= 0 {
        0
    } else {
        count.min(1024)
    };
    // SAFETY: the caller vouches for it, and an `fd_set` has 1024 bits.
    let is_ready = |&index: &c_int| unsafe { *set.add(index as usize / 8) } >> (index % 8) & 1 == 1;
    (0..searched).find(is_ready).or(Some(count - 1))
}

/// It never touches the file, which may be on the very mount that is slow.
fn describe(
    descriptor: c_int,
    arguments: Arguments,
    buffer: &mut [u8; LONGEST_TEXT],
) -> (u64, &[u8]) {
    let (is_listening, mut length) = (arguments == Arguments::Accept, 128_u32);
    let ask = if is_listening {
        number::GETSOCKNAME
    } else {
        number::GETPEERNAME
    };
    // SAFETY: the buffer is longer than stated.
    if unsafe {
        syscall(
            ask,
            i64::from(descriptor),
            buffer.as_mut_ptr(),
            &raw mut length,
        )
    } == 0
    {
        let is_local = u16::from_ne_bytes([buffer[0], buffer[1]]) == AF_UNIX;
        let is_accepted =
            accepted(descriptor).is_some_and(|(word, bit)| word.load(Relaxed) & bit != 0);
        let is_clients = !is_local && (is_listening || is_accepted);
        return (
            if is_clients {
                object::CLIENTS
            } else {
                object::PEER
            },
            &buffer[..28],
        );
    }
    let mut link = *b"/proc/self/fd/\0\0\0\0\0\0\0\0\0\0\0";
    let (mut rest, digits) = (
        descriptor as u32,
        (descriptor as u32).checked_ilog10().unwrap_or(0) + 1,
    );
    for place in link
        .iter_mut()
        .skip(b"/proc/self/fd/".len())
        .take(digits as usize)
        .rev()
    {
        (*place, rest) = (b'0' + (rest % 10) as u8, rest / 10);
    }
    let link = CStr::from_bytes_until_nul(&link).unwrap_or_default();
    (object::PATH, sys::read_link(link, buffer))
}

fn accepted(descriptor: c_int) -> Option<(&'static AtomicU64, u64)> {
    let index = usize::try_from(descriptor).ok()?;
    Some((ACCEPTED.get(index / 64)?, 1 << (index % 64)))
}

fn set_accepted(descriptor: c_int, is_accepted: bool) {
    match accepted(descriptor) {
        Some((word, bit)) if is_accepted => word.fetch_or(bit, Relaxed),
        Some((word, bit)) => word.fetch_and(!bit, Relaxed),
        None => 0,
    };
}

/// For a function that this C library lacks. A program with a weak reference to it now finds it defined.
pub fn substitute(arguments: Arguments) -> usize {
    match arguments {
        Arguments::SemaphoreOnClock => wait_on_clock as *const () as usize,
        _ => not_implemented as *const () as usize,
    }
}

extern "C" fn not_implemented() -> isize {
    drop(SavedErrno(ENOSYS));
    -1
}

/// `sem_clockwait` came with glibc 2.30, and portable builds of Python use it wherever it is defined.
extern "C" fn wait_on_clock(semaphore: usize, clock: c_int, &[seconds, nanos]: &[i64; 2]) -> c_int {
    let Some(wait) = next_definition(b"sem_timedwait") else {
        return not_implemented() as c_int;
    };
    // SAFETY: that is its signature.
    let wait: extern "C" fn(usize, &[i64; 2]) -> c_int = unsafe { core::mem::transmute(wait) };
    let nanos = nanos
        + sys::nanoseconds(sys::CLOCK_REALTIME).saturating_sub(sys::nanoseconds(clock)) as i64;
    let second = sys::SECOND as i64;
    wait(
        semaphore,
        &[seconds.saturating_add(nanos / second), nanos % second],
    )
}
