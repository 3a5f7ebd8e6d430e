//! Calls into the driver, and the two ways in which its functions are found by name.

use core::ffi::{CStr, c_char, c_int};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::cuda_functions::{SUFFIXES, cuda_functions};
use crate::events;
use crate::hook::{Call, Hook, Kind};
use crate::ring::kind;
use crate::symbols::next_definition;

/// An id that no followed function has.
pub const GET_PROC_ADDRESS: u8 = u8::MAX;
const RTLD_NEXT: usize = usize::MAX;
const PER_THREAD_DEFAULT_STREAM: usize = 2;

/// One for each address that was handed out. There may be several behind a name, as under a shim.
pub static HANDED_OUT: [Hook; 144] = [const { Hook::new("", Kind::Driver, 0) }; 144];
static HANDED_OUT_COUNT: AtomicUsize = AtomicUsize::new(0);

/// From an index of [`HANDED_OUT`] to its entry point.
type Entry = fn(usize) -> Option<usize>;

#[derive(Clone, Copy)]
enum Stream {
    Default,
    Argument(usize),
    InLaunchConfig,
}

struct Function {
    name: &'static str,
    may_wait: bool,
    stream: Stream,
}

macro_rules! table {
    (@waits Launch) => { false };
    (@waits CopyOnDevice) => { false };
    (@waits SetContext) => { false };
    (@waits RetainDevice) => { false };
    (@waits $other:ident) => { true };
    (@stream NO_STREAM) => { Stream::Default };
    (@stream ARG1) => { Stream::Argument(0) };
    (@stream ARG2) => { Stream::Argument(1) };
    (@stream ARG4) => { Stream::Argument(3) };
    (@stream ARG9) => { Stream::Argument(8) };
    (@stream LAUNCH_CONFIG) => { Stream::InLaunchConfig };
    ($($name:literal $call:ident $stream:ident,)*) => {
        &[$(Function { name: $name, may_wait: table!(@waits $call), stream: table!(@stream $stream) }),*]
    };
}
const FUNCTIONS: &[Function] = cuda_functions!(table);

pub const fn id_of(name: &str, variant: usize) -> u8 {
    let mut index = 0;
    while !FUNCTIONS[index].name.eq_ignore_ascii_case(name) {
        index += 1;
    }
    (index * SUFFIXES.len() + variant) as u8
}

/// For a call to a driver that is not loaded, as through a weak reference.
pub extern "C" fn not_initialised() -> c_int {
    3
}

pub fn enter(call: &Call) -> bool {
    const STREAM_IN_LAUNCH_CONFIG: usize = 32;
    let id = call.hook.id.load(Relaxed);
    let Some(function) = FUNCTIONS.get(usize::from(id) / SUFFIXES.len()) else {
        return true;
    };
    let stream = match function.stream {
        Stream::Argument(index) => call.arg(index),
        Stream::InLaunchConfig if call.arg(0) != 0 => {
            // SAFETY: it points to a `CUlaunchConfig`, which the driver is about to read.
            unsafe { *((call.arg(0) + STREAM_IN_LAUNCH_CONFIG) as *const usize) }
        }
        _ => 0,
    };
    let args = [stream, call.arg(0), call.arg(1), call.arg(2)];
    events::send(kind::CUDA_CALL, id, args, &[]) && function.may_wait
}

pub fn leave(call: &Call, entry: Entry) {
    let id = call.hook.id.load(Relaxed);
    if id != GET_PROC_ADDRESS {
        events::send(kind::CUDA_RETURN, id, [0; 4], &[]);
        return;
    }
    let (name, place) = (call.arg(0) as *const c_char, call.arg(1) as *mut usize);
    if call.result as c_int != 0 || name.is_null() || place.is_null() {
        return;
    }
    // The driver chooses the version. Whichever it is, it gets the caller's arguments untouched.
    // SAFETY: the driver has just read the one and written to the other.
    let (name, address) = unsafe { (CStr::from_ptr(name).to_bytes(), &mut *place) };
    let is_named = |known: &str| known.strip_suffix("_v2").unwrap_or(known).as_bytes() == name;
    let variant = usize::from(call.arg(3) & PER_THREAD_DEFAULT_STREAM != 0);
    let id = match FUNCTIONS.iter().position(|each| is_named(each.name)) {
        Some(index) => (index * SUFFIXES.len() + variant) as u8,
        None if is_named("cuGetProcAddress") => GET_PROC_ADDRESS,
        None => return,
    };
    *address = wrapped(*address, id, entry).unwrap_or(*address);
}

/// The name that `dlsym` is asked for, and its id if it is followed.
fn wanted(call: &Call) -> Option<(&[u8], u8)> {
    let name = Some(call.arg(1) as *const c_char).filter(|name| !name.is_null())?;
    // SAFETY: `dlsym` takes a C string.
    let name = unsafe { CStr::from_ptr(name) }.to_bytes();
    if matches!(name, b"cuGetProcAddress" | b"cuGetProcAddress_v2") {
        return Some((name, GET_PROC_ADDRESS));
    }
    let functions = FUNCTIONS.iter().filter(|_| name.starts_with(b"cu"));
    let mut variants = functions.flat_map(|each| SUFFIXES.map(|suffix| (each.name, suffix)));
    let id = variants
        .position(|(stem, suffix)| name.strip_prefix(stem.as_bytes()) == Some(suffix.as_bytes()))?;
    Some((name, id as u8))
}

pub fn is_looked_up(call: &Call) -> bool {
    call.arg(0) != RTLD_NEXT && wanted(call).is_some()
}

pub fn after_dlsym(call: &mut Call, entry: Entry) {
    let Some((name, id)) = wanted(call) else {
        return;
    };
    if is_own(call.result) && next_definition(name).is_none() {
        // The job asks whether a driver is loaded, and none is. This fails as it should, with a `dlerror`.
        // SAFETY: the target is `dlsym`.
        let dlsym: extern "C" fn(usize, usize) -> usize =
            unsafe { core::mem::transmute(call.target) };
        call.result = dlsym(RTLD_NEXT, call.arg(1));
    } else {
        call.result = wrapped(call.result, id, entry).unwrap_or(call.result);
    }
}

fn is_own(address: usize) -> bool {
    unsafe extern "C" {
        /// The linker defines both.
        static __ehdr_start: u8;
        static _end: u8;
    }
    (&raw const __ehdr_start as usize..&raw const _end as usize).contains(&address)
}

fn wrapped(address: usize, id: u8, entry: Entry) -> Option<usize> {
    if address == 0 || is_own(address) || !events::is_recording() {
        return None;
    }
    let is_same =
        |hook: &Hook| hook.address.load(Acquire) == address && hook.id.load(Relaxed) == id;
    let index = HANDED_OUT.iter().position(is_same).or_else(|| {
        let index = HANDED_OUT_COUNT.fetch_add(1, Relaxed);
        let hook = HANDED_OUT.get(index)?;
        hook.id.store(id, Relaxed);
        hook.address.store(address, Release);
        Some(index)
    })?;
    entry(index)
}
