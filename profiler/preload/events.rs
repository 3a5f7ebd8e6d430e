//! Finds the recorder's ring, and stamps each event with its thread and time.

use core::ffi::{CStr, c_int, c_long, c_uint};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicU32, AtomicUsize};

use crate::ring::{self, Event, Ring, kind};
use crate::symbols::next_definition;
use crate::sys::{self, SavedErrno, number, syscall};

/// glibc keeps the values of this many keys in the thread's own descriptor, and allocates for the rest.
const KEYS_WITHOUT_ALLOCATION: c_uint = 32;
/// Of a process or thread id.
const ID_BITS: u32 = 22;
const ID_MASK: usize = (1 << ID_BITS) - 1;

static RING: AtomicPtr<Ring> = AtomicPtr::new(core::ptr::null_mut());
static PID: AtomicU32 = AtomicU32::new(0);
/// `pthread_getspecific` and `pthread_setspecific`, or 0. An older glibc has them only with libpthread.
static GET_SPECIFIC: AtomicUsize = AtomicUsize::new(0);
static SET_SPECIFIC: AtomicUsize = AtomicUsize::new(0);
/// Its value is a thread's id, its process's, and a count of its sleeps.
static KEY: AtomicU32 = AtomicU32::new(0);

type Handler = Option<extern "C" fn()>;

/// Without a recorder, every hook only passes its call on.
pub fn open() -> Option<()> {
    let register = next_definition(b"__register_atfork")?;
    let ring = map_ring()?;
    make_key();
    // SAFETY: this is the function behind glibc's `pthread_atfork`.
    let register: extern "C" fn(Handler, Handler, Handler, usize) -> c_int =
        unsafe { core::mem::transmute(register) };
    if register(None, None, Some(begin_process), 0) == 0 {
        RING.store(ring, Release);
        begin_process();
    }
    Some(())
}

fn map_ring() -> Option<*mut Ring> {
    const READ_WRITE_CLOSE_ON_EXEC: c_long = 0o2_000_002;
    const READ_WRITE: c_long = 3;
    const SHARED: c_long = 1;
    // SAFETY: the name ends in NUL, and so does the value.
    let value = unsafe {
        let value = Some(sys::getenv(ring::VARIABLE.as_ptr())).filter(|value| !value.is_null())?;
        CStr::from_ptr(value).to_bytes()
    };
    let (path, expected) = value.split_at_checked(value.iter().position(|&byte| byte == b':')?)?;
    let (mut link, mut buffer) = ([0; 64], [0; 64]);
    link.get_mut(..path.len())?.copy_from_slice(path);
    let link = CStr::from_bytes_until_nul(&link).ok()?;
    if sys::read_link(link, &mut buffer) != expected.get(1..)? {
        return None;
    }
    // SAFETY: the path ends in NUL, and nobody else knows of the descriptor or the mapping.
    let address = unsafe {
        let file = syscall(
            number::OPENAT,
            sys::AT_FDCWD,
            link.as_ptr(),
            READ_WRITE_CLOSE_ON_EXEC,
        );
        let address = syscall(
            number::MMAP,
            0_usize,
            size_of::<Ring>(),
            READ_WRITE,
            SHARED,
            file,
            0_usize,
        );
        syscall(number::CLOSE, file);
        address
    };
    (address != -1).then_some(address as *mut Ring)
}

fn make_key() -> Option<()> {
    let (create, get, set) = (
        next_definition(b"pthread_key_create")?,
        next_definition(b"pthread_getspecific")?,
        next_definition(b"pthread_setspecific")?,
    );
    // SAFETY: that is its signature.
    let create: extern "C" fn(&mut c_uint, Handler) -> c_int =
        unsafe { core::mem::transmute(create) };
    let mut key = 0;
    (create(&mut key, None) == 0 && key < KEYS_WITHOUT_ALLOCATION).then(|| {
        KEY.store(key, Relaxed);
        SET_SPECIFIC.store(set, Relaxed);
        GET_SPECIFIC.store(get, Relaxed);
    })
}

extern "C" fn begin_process() {
    let _errno = SavedErrno::new();
    // SAFETY: it takes no arguments.
    let pid = unsafe { syscall(number::GETPID) } as u32;
    // In a PID namespace of its own, its ids would be taken for those of other processes.
    let mut buffer = [0; 16];
    let digits = sys::read_link(c"/proc/self", &mut buffer).iter();
    if digits.fold(0_u32, |id, digit| {
        id.wrapping_mul(10).wrapping_add((digit & 0xf).into())
    }) != pid
    {
        RING.store(core::ptr::null_mut(), Release);
    }
    PID.store(pid, Relaxed);
    send(kind::PROCESS, 0, [0; 4], &[]);
}

fn ring() -> Option<&'static Ring> {
    // SAFETY: it is never unmapped, and holds only atomics.
    let ring = unsafe { RING.load(Acquire).as_ref() }?;
    (ring.closed.0.load(Relaxed) == 0).then_some(ring)
}

pub fn is_recording() -> bool {
    ring().is_some()
}

/// The calling thread's value of [`KEY`].
fn thread_value() -> usize {
    let pid = PID.load(Relaxed) as usize;
    // SAFETY: that is its signature, and 0 is `None`.
    let get: Option<extern "C" fn(c_uint) -> usize> =
        unsafe { core::mem::transmute(GET_SPECIFIC.load(Relaxed)) };
    let known = get.map_or(0, |get| get(KEY.load(Relaxed)));
    // After a fork, it is the parent's.
    if known >> ID_BITS & ID_MASK == pid {
        return known;
    }
    // SAFETY: it takes no arguments.
    let value = pid << ID_BITS | unsafe { syscall(number::GETTID) } as usize;
    set_thread_value(value);
    value
}

fn set_thread_value(value: usize) {
    // SAFETY: that is its signature, and 0 is `None`.
    let set: Option<extern "C" fn(c_uint, usize) -> c_int> =
        unsafe { core::mem::transmute(SET_SPECIFIC.load(Relaxed)) };
    if let Some(set) = set {
        set(KEY.load(Relaxed), value);
    }
}

/// Since the thread last asked. If not, it was only ever preempted.
pub fn has_slept() -> bool {
    const RUSAGE_THREAD: c_long = 1;
    const VOLUNTARY_SWITCHES: usize = 16;
    const INVOLUNTARY_SWITCHES: usize = 17;
    let mut usage = [0_usize; 18];
    // SAFETY: a `rusage` is 18 words.
    unsafe { syscall(number::GETRUSAGE, RUSAGE_THREAD, usage.as_mut_ptr()) };
    let before = thread_value();
    let after =
        usage[VOLUNTARY_SWITCHES] << (2 * ID_BITS) | before & (ID_MASK << ID_BITS | ID_MASK);
    set_thread_value(after);
    // gVisor counts no switches of either kind.
    after != before || usage[VOLUNTARY_SWITCHES] + usage[INVOLUNTARY_SWITCHES] == 0
}

/// Says whether anybody is recording.
pub fn send(kind: u8, id: u16, args: [usize; 4], text: &[u8]) -> bool {
    is_recording() && send_at(sys::now(), kind, id, args, text)
}

pub fn send_at(time: u64, kind: u8, id: u16, args: [usize; 4], text: &[u8]) -> bool {
    let Some(ring) = ring() else {
        return false;
    };
    let event = Event {
        kind,
        id,
        pid: PID.load(Relaxed),
        tid: (thread_value() & ID_MASK) as u32,
        time,
        args: args.map(|word| word as u64),
    };
    ring.push(&event, text);
    true
}
