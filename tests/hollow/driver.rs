//! Calls into `libcuda.so.1`, which like the real runtime it loads on first use.

use std::cell::Cell;
use std::ffi::CStr;
use std::sync::OnceLock;

thread_local! {
    /// As `cudaSetDevice` chose it.
    pub static DEVICE: Cell<usize> = const { Cell::new(0) };
    static BOUND: Cell<Option<usize>> = const { Cell::new(None) };
}

pub fn address_of(name: &CStr) -> usize {
    static LIBRARY: OnceLock<usize> = OnceLock::new();
    // SAFETY: both names end in NUL, and the library is never closed.
    let address = unsafe {
        let open = || libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_NOW) as usize;
        libc::dlsym(*LIBRARY.get_or_init(open) as *mut _, name.as_ptr())
    };
    assert!(!address.is_null(), "the simulated driver lacks {name:?}");
    address as usize
}

/// Every argument of the driver's is an integer or a pointer, and is passed as one word.
macro_rules! call {
    (@word $argument:expr) => { usize };
    ($name:literal $(, $argument:expr)*) => {{
        static ADDRESS: std::sync::OnceLock<usize> = std::sync::OnceLock::new();
        let address = *ADDRESS.get_or_init(|| $crate::driver::address_of($name));
        #[allow(unused_unsafe, reason = "some callers are in an unsafe block")]
        let function: extern "C" fn($(call!(@word $argument)),*) -> i32 =
            // SAFETY: the caller gives the arguments of NVIDIA's function of this name.
            unsafe { std::mem::transmute(address) };
        function($($argument as usize),*)
    }};
}
pub(crate) use call;

/// Makes a device's context the calling thread's.
pub fn bind_to(device: usize) {
    if BOUND.replace(Some(device)) != Some(device) {
        let mut context = 0_usize;
        call!(c"cuInit", 0);
        call!(c"cuDevicePrimaryCtxRetain", &raw mut context, device);
        call!(c"cuCtxSetCurrent", context);
    }
}

pub fn bind() {
    bind_to(DEVICE.get());
}
