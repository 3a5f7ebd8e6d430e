//! A simulated `libcuda.so.1`: launches queue work and return, and waits spin.
//!
//! A kernel's first parameter is its duration in nanoseconds, and a graph's handle points to one.
//! Words in `WHYIDLE_SIM` change its manners: `blocking-waits`, `two-gpus`.
#![allow(non_snake_case, reason = "NVIDIA's names")]
#![allow(
    clippy::missing_safety_doc,
    clippy::too_many_arguments,
    reason = "NVIDIA's contracts apply"
)]

#[allow(dead_code, reason = "shared with the other library")]
mod device;

use std::collections::{BTreeMap, VecDeque};
use std::ffi::{c_int, c_uint, c_void};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::Duration;

use device::{Device, devices, has_trait, now};

type Handle = *mut c_void;

const SUCCESS: c_int = 0;
const INVALID_VALUE: c_int = 1;
const NOT_INITIALIZED: c_int = 3;
const NO_DEVICE: c_int = 100;
const NOT_READY: c_int = 600;

/// With this many kernels pending, a launch stalls.
const QUEUE_DEPTH: usize = 1024;
const COPY_BYTES_PER_NS: u64 = 10;
const CONTEXT_CREATION: Duration = Duration::from_millis(200);

static DEVICE: OnceLock<&Device> = OnceLock::new();
static CONTEXT: Mutex<Context> = Mutex::new(Context {
    streams: BTreeMap::new(),
    events: BTreeMap::new(),
    pending: VecDeque::new(),
});

/// When each stream's, event's and pending kernel's work ends.
struct Context {
    streams: BTreeMap<usize, u64>,
    events: BTreeMap<usize, u64>,
    pending: VecDeque<u64>,
}

fn context() -> std::sync::MutexGuard<'static, Context> {
    CONTEXT.lock().unwrap_or_else(PoisonError::into_inner)
}

fn stream_end(stream: Handle) -> u64 {
    context().streams.get(&stream.addr()).copied().unwrap_or(0)
}

fn event_end(event: Handle) -> u64 {
    context().events.get(&event.addr()).copied().unwrap_or(0)
}

fn wait_until(time: u64) -> c_int {
    if DEVICE.get().is_none() {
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
    let Some(device) = DEVICE.get() else {
        return NOT_INITIALIZED;
    };
    // SAFETY: the caller passes null or a pointer to a duration.
    let Some(&duration) = (unsafe { duration.cast::<u64>().as_ref() }) else {
        return INVALID_VALUE;
    };
    let oldest = {
        let pending = &mut context().pending;
        (pending.len() >= QUEUE_DEPTH).then(|| pending.pop_front())
    };
    wait_until(oldest.flatten().unwrap_or(0));
    let end = device.run(duration, now().max(stream_end(stream)));
    let mut context = context();
    context.streams.insert(stream.addr(), end);
    context.pending.push_back(end);
    SUCCESS
}

unsafe fn launch_kernel(parameters: *const Handle, stream: Handle) -> c_int {
    // SAFETY: the caller passes null or an array of pointers to the parameters.
    unsafe {
        parameters
            .as_ref()
            .map_or(INVALID_VALUE, |&first| launch(first, stream))
    }
}

/// Copies use an engine of their own, which NVML does not count as busy. No bytes move.
fn queue_copy(bytes: usize, stream: Handle) -> u64 {
    let end = now().max(stream_end(stream)) + bytes as u64 / COPY_BYTES_PER_NS;
    context().streams.insert(stream.addr(), end);
    end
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
    let chosen = std::env::var("CUDA_VISIBLE_DEVICES").map_or(Some(0), |list| list.split(',').next()?.parse().ok());
    let Some(device) = chosen.and_then(|index: usize| devices().get(index)) else {
        return NO_DEVICE;
    };
    if DEVICE.set(device).is_ok() {
        let pid = std::process::id().into();
        let _ = device.pids.iter().any(|slot| slot.compare_exchange(0, pid, SeqCst, SeqCst).is_ok());
        std::thread::sleep(CONTEXT_CREATION);
    }
    SUCCESS
});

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
    cuMemcpyAsync, cuMemcpyAsync_ptsz: (_to: Handle, _from: Handle, bytes: usize, stream: Handle) => {
        queue_copy(bytes, stream);
        wait_until(0)
    }
);

// As into pageable memory, which is how `.item()` comes to wait inside a copy.
export!(cuMemcpyDtoHAsync_v2, cuMemcpyDtoHAsync_v2_ptsz: (
    _to: Handle, _from: Handle, bytes: usize, stream: Handle
) => wait_until(queue_copy(bytes, stream)));

export!(cuMemcpyBatchAsync, cuMemcpyBatchAsync_ptsz: (
    _to: Handle, _from: Handle, sizes: *const usize, count: usize, _attributes: Handle,
    _indices: Handle, _attribute_count: usize, _failed: Handle, stream: Handle
) => {
    queue_copy((0..count).map(|index| *sizes.add(index)).sum(), stream);
    wait_until(0)
});

export!(
    cuMemcpyHtoD_v2, cuMemcpyHtoD_v2_ptds, cuMemcpyDtoH_v2, cuMemcpyDtoH_v2_ptds, cuMemcpy,
    cuMemcpy_ptds: (_to: Handle, _from: Handle, bytes: usize)
    => wait_until(queue_copy(bytes, std::ptr::null_mut()))
);

export!(cuStreamSynchronize, cuStreamSynchronize_ptsz: (stream: Handle) => wait_until(stream_end(stream)));

export!(cuCtxSynchronize, cuCtxSynchronize_v2: () => {
    let end = context().streams.values().copied().max();
    wait_until(end.unwrap_or(0))
});

export!(cuEventRecord: (event: Handle, stream: Handle) => {
    let end = stream_end(stream);
    context().events.insert(event.addr(), end);
    SUCCESS
});

export!(cuEventSynchronize: (event: Handle) => wait_until(event_end(event)));
export!(cuEventQuery: (event: Handle) => if now() < event_end(event) { NOT_READY } else { SUCCESS });
export!(cuStreamQuery: (stream: Handle) => if now() < stream_end(stream) { NOT_READY } else { SUCCESS });
