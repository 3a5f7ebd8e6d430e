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

#[allow(dead_code, reason = "shared with the other library")]
mod device;

use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::ffi::{c_int, c_uint, c_void};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use device::{Gpu, gpus, has_trait, now, own_folder, uuid};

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
const SLOW_CONTEXT_CREATION: Duration = Duration::from_secs(4);

/// As a kernel's duration: it spins until every GPU has reached its own.
const COLLECTIVE: u64 = u64::MAX;

/// One for each visible GPU. A context's handle is its ordinal plus one.
static CONTEXTS: OnceLock<Vec<Mutex<Context>>> = OnceLock::new();

thread_local! {
    static CURRENT: Cell<usize> = const { Cell::new(0) };
}

struct Context {
    gpu: &'static Gpu,
    is_retained: bool,
    /// When each stream's, event's and pending kernel's work ends.
    streams: BTreeMap<usize, u64>,
    events: BTreeMap<usize, u64>,
    pending: VecDeque<u64>,
    in_collective: bool,
}

impl Context {
    fn new(gpu: &'static Gpu) -> Mutex<Self> {
        Mutex::new(Self {
            gpu,
            is_retained: false,
            streams: BTreeMap::new(),
            events: BTreeMap::new(),
            pending: VecDeque::new(),
            in_collective: false,
        })
    }

    fn retain(&mut self) {
        if std::mem::replace(&mut self.is_retained, true) {
            return;
        }
        // A test may mount the host's /proc beside the libraries.
        let host_pid = own_folder().and_then(|folder| {
            folder
                .join("host-proc/self")
                .read_link()
                .ok()?
                .to_str()?
                .parse()
                .ok()
        });
        if let Some(slot) = self.gpu.join() {
            self.gpu.device.host_pids[slot].store(host_pid.unwrap_or(0), SeqCst);
        }
    }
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

/// The GPU has no thread of its own, so whoever waits for a collective keeps it spinning.
fn finish_collective() {
    let Some(device) = with_context(|context| {
        std::mem::take(&mut context.in_collective).then_some(context.gpu.device)
    }) else {
        return;
    };
    let number = device.collectives.load(SeqCst);
    let arrival = |gpu: &Gpu| {
        (gpu.device.collectives.load(SeqCst) >= number)
            .then(|| gpu.device.arrivals[number as usize % 2].load(SeqCst))
    };
    loop {
        let time = now();
        let last_arrival = gpus()
            .iter()
            .try_fold(0, |last, gpu| Some(arrival(gpu)?.max(last)));
        let spin = last_arrival
            .unwrap_or(time)
            .saturating_sub(device.busy_until.load(SeqCst));
        device.total_spinning.fetch_add(spin, SeqCst);
        let end = device.run(spin, 0);
        if last_arrival.is_some() {
            wait_until(end);
            return;
        }
        std::thread::sleep(Duration::from_millis(2));
    }
}

fn stream_end(stream: Handle) -> u64 {
    with_context(|context| context.streams.get(&stream.addr()).copied().unwrap_or(0))
}

fn event_end(event: Handle) -> u64 {
    with_context(|context| context.events.get(&event.addr()).copied().unwrap_or(0))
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
    let Some(device) = with_context(|context| {
        context.retain();
        Some(context.gpu.device)
    }) else {
        return NOT_INITIALIZED;
    };
    // SAFETY: the caller passes null or a pointer to a duration.
    let Some(&duration) = (unsafe { duration.cast::<u64>().as_ref() }) else {
        return INVALID_VALUE;
    };
    let oldest = with_context(|context| {
        (context.pending.len() >= QUEUE_DEPTH).then(|| context.pending.pop_front())
    });
    wait_until(oldest.flatten().unwrap_or(0));
    let is_collective = duration == COLLECTIVE;
    let end = device.run(
        if is_collective { 0 } else { duration },
        now().max(stream_end(stream)),
    );
    if is_collective {
        device.arrivals[(device.collectives.load(SeqCst) as usize + 1) % 2].store(end, SeqCst);
        device.collectives.fetch_add(1, SeqCst);
    }
    with_context(|context| {
        context.in_collective = is_collective;
        context.streams.insert(stream.addr(), end);
        context.pending.push_back(end);
    });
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
    with_context(|context| context.streams.insert(stream.addr(), end));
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

export!(cuCtxSetCurrent: (handle: usize) => {
    CURRENT.set(handle.wrapping_sub(1));
    SUCCESS
});

// A long-deprecated way to launch, which whyidle does not probe. Its function points to a duration.
export!(cuLaunchGrid: (function: Handle, _width: c_int, _height: c_int) => launch(function, std::ptr::null_mut()));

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

export!(cuStreamSynchronize, cuStreamSynchronize_ptsz: (stream: Handle) => {
    finish_collective();
    wait_until(stream_end(stream))
});

export!(cuCtxSynchronize, cuCtxSynchronize_v2: () => {
    let end = with_context(|context| context.streams.values().copied().max());
    wait_until(end.unwrap_or(0))
});

export!(cuEventRecord: (event: Handle, stream: Handle) => {
    let end = stream_end(stream);
    with_context(|context| context.events.insert(event.addr(), end));
    SUCCESS
});

export!(cuEventSynchronize: (event: Handle) => wait_until(event_end(event)));
export!(cuEventQuery: (event: Handle) => if now() < event_end(event) { NOT_READY } else { SUCCESS });
export!(cuStreamQuery: (stream: Handle) => if now() < stream_end(stream) { NOT_READY } else { SUCCESS });
