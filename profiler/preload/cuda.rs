//! Calls into the driver, and the two ways in which its functions are found by name.

use core::ffi::{CStr, c_char, c_int};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU64, AtomicUsize};

use crate::cuda_functions::{IN_LAUNCH_CONFIG, SUFFIXES, cuda_functions};
use crate::hook::{Call, Hook, Kind};
use crate::ring::kind;
use crate::symbols::next_definition;
use crate::{events, sys};

/// An id that no followed function has.
pub const GET_PROC_ADDRESS: u16 = u16::MAX;
const RTLD_NEXT: usize = usize::MAX;
const PER_THREAD_DEFAULT_STREAM: usize = 2;
/// A process that spins on a query sends an unchanged answer no more often than this.
const QUERY_INTERVAL_NS: u64 = 500_000;

/// One for each address that was handed out. There may be several behind a name, as under a shim.
pub static HANDED_OUT: [Hook; 576] = [const { Hook::new("", Kind::Driver, 0) }; 576];
static HANDED_OUT_COUNT: AtomicUsize = AtomicUsize::new(0);
/// When a query was last sent, and its result.
static LAST_QUERY: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];

/// From an index of [`HANDED_OUT`] to its entry point.
type Entry = fn(usize) -> Option<usize>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Sent {
    OnEntry,
    OnReturn,
    Both,
}

struct Function {
    name: &'static str,
    sent: Sent,
    stream: u8,
}

macro_rules! table {
    (@sent Launch) => { Sent::OnEntry };
    (@sent CopyOnDevice) => { Sent::OnEntry };
    (@sent SetContext) => { Sent::OnEntry };
    (@sent RetainDevice) => { Sent::OnEntry };
    (@sent RecordEvent) => { Sent::OnEntry };
    (@sent AwaitEvent) => { Sent::OnEntry };
    (@sent Pending) => { Sent::OnReturn };
    (@sent $other:ident) => { Sent::Both };
    ($($name:literal $call:ident $stream:literal $essential:literal,)*) => {
        &[$(Function { name: $name, sent: table!(@sent $call), stream: $stream }),*]
    };
}
const FUNCTIONS: &[Function] = cuda_functions!(table);

pub const fn id_of(name: &str, variant: usize) -> u16 {
    let mut index = 0;
    while !FUNCTIONS[index].name.eq_ignore_ascii_case(name) {
        index += 1;
    }
    (index * SUFFIXES.len() + variant) as u16
}

/// For a call to a driver that is not loaded, as through a weak reference.
pub extern "C" fn not_initialised() -> c_int {
    3
}

fn function_of(call: &Call) -> Option<(u16, &'static Function)> {
    let id = call.hook.id.load(Relaxed);
    Some((id, FUNCTIONS.get(usize::from(id) / SUFFIXES.len())?))
}

fn stream_of(call: &Call, function: &Function) -> usize {
    const STREAM_IN_LAUNCH_CONFIG: usize = 32;
    match function.stream {
        0 => 0,
        IN_LAUNCH_CONFIG if call.arg(0) == 0 => 0,
        // SAFETY: it points to a `CUlaunchConfig`, which the driver is about to read.
        IN_LAUNCH_CONFIG => unsafe { *((call.arg(0) + STREAM_IN_LAUNCH_CONFIG) as *const usize) },
        number => call.arg(usize::from(number) - 1),
    }
}

pub fn enter(call: &Call) -> bool {
    let Some((id, function)) = function_of(call) else {
        return true;
    };
    if function.sent == Sent::OnReturn {
        return events::is_recording();
    }
    let args = [
        stream_of(call, function),
        call.arg(0),
        call.arg(1),
        call.arg(2),
    ];
    events::send(kind::CUDA_CALL, id, args, &[]) && function.sent == Sent::Both
}

pub fn leave(call: &Call, entry: Entry) {
    match function_of(call) {
        None => after_get_proc_address(call, entry),
        Some((id, function)) if function.sent == Sent::OnReturn => {
            let ([sent, result], time) = (&LAST_QUERY, sys::now());
            let answer = call.result as u32;
            if result.swap(answer.into(), Relaxed) != answer.into()
                || time.wrapping_sub(sent.load(Relaxed)) >= QUERY_INTERVAL_NS
            {
                sent.store(time, Relaxed);
                let args = [stream_of(call, function), call.arg(0), 0, call.result];
                events::send_at(time, kind::CUDA_CALL, id, args, &[]);
            }
        }
        Some((id, _)) => drop(events::send(kind::CUDA_RETURN, id, [0; 4], &[])),
    }
}

fn after_get_proc_address(call: &Call, entry: Entry) {
    /// Where two versions of a function are followed, the later came with this CUDA.
    const LATER_VERSION: c_int = 13_000;
    let (name, place) = (call.arg(0) as *const c_char, call.arg(1) as *mut usize);
    if call.result as c_int != 0 || name.is_null() || place.is_null() {
        return;
    }
    // SAFETY: the driver has just read the one and written to the other.
    let (name, address) = unsafe { (CStr::from_ptr(name).to_bytes(), &mut *place) };
    let is_named = |known: &str| known.strip_suffix("_v2").unwrap_or(known).as_bytes() == name;
    let variant = usize::from(call.arg(3) & PER_THREAD_DEFAULT_STREAM != 0);
    let versions = (0..FUNCTIONS.len()).filter(|&index| is_named(FUNCTIONS[index].name));
    let exported = |index: usize| {
        (0..SUFFIXES.len()).find_map(|variant| {
            let mut buffer = [0; 64];
            let letters = FUNCTIONS[index]
                .name
                .bytes()
                .chain(SUFFIXES[variant].bytes());
            let length = buffer
                .iter_mut()
                .zip(letters)
                .map(|(to, from)| *to = from)
                .count();
            (next_definition(buffer.get(..length)?)? == *address).then_some((index, variant))
        })
    };
    // NVIDIA's driver hands out its exports. Whichever version it is, it gets its arguments untouched.
    let by_version = || {
        let is_asked_for = |&index: &usize| {
            FUNCTIONS[index].name.ends_with("_v2") == (call.arg(2) as c_int >= LATER_VERSION)
        };
        Some((versions.clone().max_by_key(is_asked_for)?, variant))
    };
    let id = match versions.clone().find_map(exported).or_else(by_version) {
        Some((index, variant)) => (index * SUFFIXES.len() + variant) as u16,
        None if is_named("cuGetProcAddress") => GET_PROC_ADDRESS,
        None => return,
    };
    *address = wrapped(*address, id, entry).unwrap_or(*address);
}

/// The name that `dlsym` is asked for, and its id if it is followed.
fn wanted(call: &Call) -> Option<(&[u8], u16)> {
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
    Some((name, id as u16))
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

fn wrapped(address: usize, id: u16, entry: Entry) -> Option<usize> {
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
