//! The names that the library defines, in place of the C library's, `PyTorch`'s and the driver's.

use crate::cuda::{GET_PROC_ADDRESS, id_of};
use crate::cuda_functions::cuda_functions;
use crate::hook::Arguments::{
    Accept, Connect, Descriptor, Path, PathAt, Poll, Select, Semaphore, SemaphoreOnClock, Timer,
    Transfer, Vector,
};
use crate::hook::Hook;
use crate::hook::Kind::{Dlclose, Dlsym, Driver, Libc, Mark};
use crate::ring::operation::{CONNECT, FUTEX, LOOKUP, POLL, READ, SLEEP, SYNC, WRITE};
use crate::ring::point;
use crate::trampoline::stub;

macro_rules! export {
    ($name:expr, $kind:expr, $id:expr) => {{
        static HOOK: Hook = Hook::new($name, $kind, $id);
        #[unsafe(naked)]
        #[unsafe(export_name = $name)]
        extern "C" fn entry() {
            stub!(HOOK, 0)
        }
        &HOOK
    }};
}

macro_rules! exports {
    ($($kind:expr => $($name:literal)*;)*) => { &[$($(export!($name, $kind, 0),)*)*] };
}

pub static OF_LIBC: &[&Hook] = exports! {
    Dlsym => "dlsym";
    Dlclose => "dlclose";
    Libc(READ, Transfer) => "read" "pread" "pread64" "recv" "recvfrom";
    Libc(READ, Vector) => "readv" "preadv" "preadv64" "recvmsg";
    Libc(WRITE, Transfer) => "write" "pwrite" "pwrite64" "send" "sendto";
    Libc(WRITE, Vector) => "writev" "sendmsg";
    Libc(SYNC, Descriptor) => "fsync" "fdatasync";
    Libc(LOOKUP, Path(0)) => "open" "open64" "stat" "stat64" "lstat" "lstat64";
    Libc(LOOKUP, Path(1)) => "__xstat" "__xstat64" "__lxstat" "__lxstat64";
    Libc(LOOKUP, PathAt) => "openat" "openat64";
    Libc(POLL, Poll) => "poll" "ppoll";
    Libc(POLL, Select) => "select" "pselect";
    Libc(CONNECT, Connect) => "connect";
    Libc(CONNECT, Accept) => "accept" "accept4";
    Libc(SLEEP, Timer) => "nanosleep" "clock_nanosleep";
    Libc(FUTEX, Semaphore) => "sem_wait" "sem_timedwait";
    Libc(FUTEX, SemaphoreOnClock) => "sem_clockwait";
};

/// A range starts by one of four names: with `std::optional` or `c10::optional`, in either string ABI.
const _: &[&Hook] = exports! {
    Mark(point::ENTER) =>
        "_ZN5torch8autograd8profiler25record_function_enter_newERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEERKSt8optionalIS7_E"
        "_ZN5torch8autograd8profiler25record_function_enter_newERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEERKN3c108optionalIS7_EE"
        "_ZN5torch8autograd8profiler25record_function_enter_newERKSsRKSt8optionalISsE"
        "_ZN5torch8autograd8profiler25record_function_enter_newERKSsRKN3c108optionalISsEE";
    Mark(point::CONSTRUCT) => "_ZN2at14RecordFunctionC1ENS_11RecordScopeE";
    Mark(point::END) => "_ZN2at14RecordFunction3endEv";
    Mark(point::BACKWARD) => "_ZN5torch8autograd6Engine7executeERKSt6vectorINS0_4EdgeESaIS3_EERKS2_IN2at6TensorESaIS9_EEbbbS7_";
};

macro_rules! of_driver {
    ($($name:literal $call:ident $stream:literal $essential:literal,)*) => {
        &[$(
            export!($name, Driver, id_of($name, 0)),
            export!(concat!($name, "_ptsz"), Driver, id_of($name, 1)),
            export!(concat!($name, "_ptds"), Driver, id_of($name, 2)),
        )*]
    };
}
const _: &[&Hook] = cuda_functions!(of_driver);
const _: &[&Hook] = &[
    export!("cuGetProcAddress", Driver, GET_PROC_ADDRESS),
    export!("cuGetProcAddress_v2", Driver, GET_PROC_ADDRESS),
];
