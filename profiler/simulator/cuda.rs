//! A simulated `libcuda.so.1`: launches queue work and return, and waits spin.
//!
//! A kernel's first parameter is its duration in nanoseconds, and a graph's handle points to one.
//! Words in `WHYIDLE_SIM` change its manners: `blocking-waits`, `slow-start`, `gpus=N`.
#![allow(non_snake_case, reason = "NVIDIA's names")]
#![allow(
    clippy::missing_safety_doc,
    clippy::too_many_arguments,
    reason = "NVIDIA's contracts apply"
)]

mod context;
#[allow(dead_code, reason = "shared with the other library")]
mod device;

use std::cell::Cell;
use std::ffi::{c_int, c_uint, c_void};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::Thread;
use std::time::Duration;

use context::{Context, Work};
use device::{Gpu, gpus, has_trait, now, uuid};

type Handle = *mut c_void;

const SUCCESS: c_int = 0;
const INVALID_VALUE: c_int = 1;
const NOT_INITIALIZED: c_int = 3;
const NO_DEVICE: c_int = 100;
const NOT_READY: c_int = 600;

const COLLECTIVE_POLL: Duration = Duration::from_millis(2);
const CONTEXT_CREATION: Duration = Duration::from_millis(200);
const SLOW_CONTEXT_CREATION: Duration = Duration::from_secs(4);

/// As a kernel's duration: it spins until every GPU has reached its own.
const COLLECTIVE: u64 = u64::MAX;

/// One for each visible GPU. A context's handle is its ordinal plus one.
static CONTEXTS: OnceLock<Vec<Mutex<Context>>> = OnceLock::new();

thread_local! {
    static CURRENT: Cell<usize> = const { Cell::new(0) };
}

fn context_at(ordinal: usize) -> Option<MutexGuard<'static, Context>> {
    Some(
        CONTEXTS
            .get()?
            .get(ordinal)?
            .lock()
            .unwrap_or_else(PoisonError::into_inner),
    )
}

fn with_context<T: Default>(action: impl FnOnce(&mut Context) -> T) -> T {
    context_at(CURRENT.get())
        .map(|mut context| action(&mut context))
        .unwrap_or_default()
}

/// The list ends at the first entry that is no GPU.
fn visible_gpus() -> Vec<&'static Gpu> {
    let named = |name: &str| {
        gpus().get(
            name.parse()
                .ok()
                .or_else(|| (0..gpus().len()).find(|&index| uuid(index) == name))?,
        )
    };
    std::env::var("CUDA_VISIBLE_DEVICES").map_or_else(
        |_| gpus().iter().collect(),
        |list| list.split(',').map_while(named).collect(),
    )
}

/// Waits until `end` gives a time, which it cannot while a collective holds that work back.
fn wait_for(end: impl Fn(&Context) -> Option<u64>) -> c_int {
    loop {
        let known = context_at(CURRENT.get()).map_or(Some(0), |mut context| {
            context.advance();
            end(&context)
        });
        match known {
            Some(time) => return wait_until(time),
            None => std::thread::sleep(COLLECTIVE_POLL),
        }
    }
}

fn query(end: impl Fn(&Context) -> Option<u64>) -> c_int {
    let is_pending = with_context(|context| end(context).is_none_or(|end| now() < end));
    if is_pending { NOT_READY } else { SUCCESS }
}

fn submit(work: Work, stream: Handle) -> c_int {
    static PROXY: OnceLock<Thread> = OnceLock::new();
    if with_context(|context| context.submit(work, stream.addr())) {
        PROXY
            .get_or_init(|| std::thread::spawn(proxy).thread().clone())
            .unpark();
    }
    wait_until(0)
}

/// The GPU has no thread of its own, so this one moves on the work behind a collective.
fn proxy() {
    loop {
        let contexts = (0..).map_while(context_at);
        let held = contexts.fold(false, |held, mut context| held | !context.advance());
        if held {
            std::thread::sleep(COLLECTIVE_POLL);
        } else {
            std::thread::park();
        }
    }
}

fn wait_until(time: u64) -> c_int {
    if CONTEXTS.get().is_none() {
        return NOT_INITIALIZED;
    }
    if has_trait("blocking-waits") {
        std::thread::sleep(Duration::from_nanos(time.saturating_sub(now())));
    }
    while now() < time {
        std::hint::spin_loop();
    }
    SUCCESS
}

unsafe fn launch(duration: *const c_void, stream: Handle) -> c_int {
    // SAFETY: the caller passes null or a pointer to a duration.
    let Some(&duration) = (unsafe { duration.cast::<u64>().as_ref() }) else {
        return INVALID_VALUE;
    };
    with_context(Context::retain);
    wait_for(Context::has_room_at);
    let work = match duration {
        COLLECTIVE => Work::Collective,
        nanos => Work::Kernel(nanos),
    };
    submit(work, stream)
}

unsafe fn launch_kernel(parameters: *const Handle, stream: Handle) -> c_int {
    // SAFETY: the caller passes null or an array of pointers to the parameters.
    unsafe {
        parameters
            .as_ref()
            .map_or(INVALID_VALUE, |&first| launch(first, stream))
    }
}

fn copy_and_wait(bytes: usize, stream: Handle) -> c_int {
    submit(Work::Copy(bytes), stream);
    wait_for(|context| context.stream_end(stream.addr()))
}

/// Exports one body under several names, each at an address of its own.
macro_rules! export {
    ($($name:ident),+: $arguments:tt => $body:expr) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name $arguments -> c_int {
            // Keeps the compiler from folding the variants into one function.
            std::hint::black_box(stringify!($name));
            #[allow(unused_unsafe, reason = "only some bodies follow pointers")]
            // SAFETY: the caller keeps the contract of NVIDIA's function of this name.
            unsafe { $body }
        }
    )+};
}

#[repr(C)]
pub struct LaunchConfig {
    dimensions_and_memory: [c_uint; 7],
    stream: Handle,
}

export!(cuInit: (_flags: c_uint) => {
    let contexts = CONTEXTS.get_or_init(|| {
        std::thread::sleep(if has_trait("slow-start") { SLOW_CONTEXT_CREATION } else { CONTEXT_CREATION });
        visible_gpus().into_iter().map(Context::new).collect()
    });
    if contexts.is_empty() { NO_DEVICE } else { SUCCESS }
});

export!(cuDevicePrimaryCtxRetain: (handle: *mut usize, ordinal: c_int) => {
    let Some(mut context) = context_at(ordinal as usize) else {
        return INVALID_VALUE;
    };
    context.retain();
    *handle = ordinal as usize + 1;
    SUCCESS
});

export!(cuDevicePrimaryCtxGetState: (ordinal: c_int, flags: *mut c_uint, is_active: *mut c_int) => {
    let context = context_at(ordinal as usize);
    (*flags, *is_active) = (0, context.is_some_and(|context| context.is_retained).into());
    SUCCESS
});

export!(cuCtxGetCurrent: (handle: *mut usize) => {
    *handle = CURRENT.get().wrapping_add(1);
    SUCCESS
});

export!(cuCtxSetCurrent: (handle: usize) => {
    CURRENT.set(handle.wrapping_sub(1));
    SUCCESS
});

// Stands for a way to launch that whyidle does not know.
export!(cuUnknownLaunch: (duration: Handle) => launch(duration, std::ptr::null_mut()));

export!(cuLaunchKernel, cuLaunchKernel_ptsz: (
    _function: Handle, _gx: c_uint, _gy: c_uint, _gz: c_uint, _bx: c_uint, _by: c_uint, _bz: c_uint,
    _memory: c_uint, stream: Handle, parameters: *const Handle, _extra: *const Handle
) => launch_kernel(parameters, stream));

export!(cuLaunchCooperativeKernel, cuLaunchCooperativeKernel_ptsz: (
    _function: Handle, _gx: c_uint, _gy: c_uint, _gz: c_uint, _bx: c_uint, _by: c_uint, _bz: c_uint,
    _memory: c_uint, stream: Handle, parameters: *const Handle
) => launch_kernel(parameters, stream));

export!(cuLaunchKernelEx, cuLaunchKernelEx_ptsz: (
    config: *const LaunchConfig, _function: Handle, parameters: *const Handle, _extra: *const Handle
) => config.as_ref().map_or(INVALID_VALUE, |config| launch_kernel(parameters, config.stream)));

export!(cuGraphLaunch, cuGraphLaunch_ptsz: (graph: Handle, stream: Handle) => launch(graph, stream));

export!(
    cuMemcpyHtoDAsync_v2, cuMemcpyHtoDAsync_v2_ptsz, cuMemcpyDtoDAsync_v2, cuMemcpyDtoDAsync_v2_ptsz,
    cuMemcpyAsync, cuMemcpyAsync_ptsz: (_to: Handle, _from: Handle, bytes: usize, stream: Handle) => submit(Work::Copy(bytes), stream)
);

// As into pageable memory, which is how `.item()` comes to wait inside a copy.
export!(cuMemcpyDtoHAsync_v2, cuMemcpyDtoHAsync_v2_ptsz: (
    _to: Handle, _from: Handle, bytes: usize, stream: Handle
) => copy_and_wait(bytes, stream));

export!(cuMemcpyBatchAsync, cuMemcpyBatchAsync_ptsz: (
    _to: Handle, _from: Handle, sizes: *const usize, count: usize, _attributes: Handle,
    _indices: Handle, _attribute_count: usize, _failed: Handle, stream: Handle
) => submit(Work::Copy((0..count).map(|index| *sizes.add(index)).sum()), stream));

export!(
    cuMemcpyHtoD_v2, cuMemcpyHtoD_v2_ptds, cuMemcpyDtoH_v2, cuMemcpyDtoH_v2_ptds, cuMemcpy,
    cuMemcpy_ptds: (_to: Handle, _from: Handle, bytes: usize)
    => copy_and_wait(bytes, std::ptr::null_mut())
);

export!(cuStreamSynchronize, cuStreamSynchronize_ptsz: (stream: Handle)
    => wait_for(|context| context.stream_end(stream.addr())));
export!(cuCtxSynchronize, cuCtxSynchronize_v2: () => wait_for(Context::end));
export!(cuEventRecord: (event: Handle, stream: Handle) => submit(Work::Record(event.addr()), stream));
export!(cuStreamWaitEvent: (stream: Handle, event: Handle, _flags: c_uint)
    => submit(Work::Await(event.addr()), stream));
export!(cuEventSynchronize: (event: Handle) => wait_for(|context| context.event_end(event.addr())));
export!(cuEventQuery: (event: Handle) => query(|context| context.event_end(event.addr())));
export!(cuStreamQuery: (stream: Handle) => query(|context| context.stream_end(stream.addr())));
