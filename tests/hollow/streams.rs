//! Launches, graphs, streams and events.

use std::cell::Cell;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::driver::{self, DEVICE, call};
use crate::{Handle, boxed, lock, memory};

const SHORTEST_KERNEL_NS: f64 = 2000.0;
const NS_PER_THREAD: f64 = 0.02;
/// What a launch costs the host in a real driver.
const LAUNCH_COST: Duration = Duration::from_micros(3);

/// The nanoseconds of the graph that is being captured.
static CAPTURE: Mutex<Option<u64>> = Mutex::new(None);

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Size([u32; 3]);

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct LaunchConfig {
    grid: Size,
    block: Size,
    shared_bytes: usize,
    stream: Handle,
}

thread_local! {
    static PUSHED: Cell<LaunchConfig> = Cell::default();
}

pub fn is_capturing() -> bool {
    lock(&CAPTURE).is_some()
}

/// Queues a kernel that computes, and so overwrites what was copied to the device.
pub fn compute(function: Handle, nanos: f64, stream: Handle) -> i32 {
    memory::forget_copies();
    launch(function, (SHORTEST_KERNEL_NS + nanos) as u64, stream)
}

/// The simulated driver takes a kernel's duration as its first parameter.
pub fn launch(function: Handle, duration: u64, stream: Handle) -> i32 {
    if let Some(total) = &mut *lock(&CAPTURE) {
        *total += duration;
        return 0;
    }
    driver::bind();
    let began = Instant::now();
    while began.elapsed() < LAUNCH_COST {}
    let parameters = [&raw const duration];
    call!(
        c"cuLaunchKernel",
        function,
        1,
        1,
        1,
        1,
        1,
        1,
        0,
        stream,
        parameters.as_ptr(),
        0
    )
}

fn launch_grid(function: Handle, grid: Size, block: Size, stream: Handle) -> i32 {
    let threads: f64 = grid.0.into_iter().chain(block.0).map(f64::from).product();
    compute(function, threads * NS_PER_THREAD, stream)
}

pub fn synchronize(stream: Handle) -> i32 {
    driver::bind();
    call!(c"cuStreamSynchronize", stream)
}

export! {
    __cudaPushCallConfiguration: (grid: Size, block: Size, shared_bytes: usize, stream: Handle)
        => PUSHED.set(LaunchConfig { grid, block, shared_bytes, stream });
    __cudaPopCallConfiguration: (grid: *mut Size, block: *mut Size, bytes: *mut usize, stream: *mut Handle) => {
        let pushed = PUSHED.get();
        (*grid, *block, *bytes, *stream) = (pushed.grid, pushed.block, pushed.shared_bytes, pushed.stream);
    };
    __cudaLaunchKernel, cudaLaunchKernel, cudaLaunchCooperativeKernel:
        (function: Handle, grid: Size, block: Size, _: Handle, _: usize, stream: Handle)
        => launch_grid(function, grid, block, stream);
    cudaLaunchKernelExC: (config: &LaunchConfig, function: Handle)
        => launch_grid(function, config.grid, config.block, config.stream);

    cudaStreamCreate, cudaStreamCreateWithPriority: (out: *mut *mut u8) => *out = boxed(0);
    cudaStreamSynchronize: (stream: Handle) => synchronize(stream);
    cudaStreamQuery: (stream: Handle) => {
        driver::bind();
        call!(c"cuStreamQuery", stream)
    };
    cudaDeviceSynchronize: () => {
        driver::bind();
        call!(c"cuCtxSynchronize")
    };

    // An event holds its device, because a watchdog thread asks without choosing one.
    cudaEventCreate, cudaEventCreateWithFlags: (out: *mut *mut usize) => *out = boxed(DEVICE.get());
    cudaEventDestroy: (event: *mut usize) => drop(Box::from_raw(event));
    cudaEventRecord, cudaEventRecordWithFlags: (event: *const usize, stream: Handle) => {
        driver::bind_to(*event);
        call!(c"cuEventRecord", event, stream)
    };
    cudaStreamWaitEvent: (stream: Handle, event: *const usize) => {
        driver::bind_to(*event);
        call!(c"cuStreamWaitEvent", stream, event, 0)
    };
    cudaEventQuery: (event: *const usize) => {
        driver::bind_to(*event);
        call!(c"cuEventQuery", event)
    };
    cudaEventSynchronize: (event: *const usize) => {
        driver::bind_to(*event);
        call!(c"cuEventSynchronize", event)
    };

    cudaStreamBeginCapture: () => *lock(&CAPTURE) = Some(0);
    cudaStreamEndCapture: (_: Handle, graph: *mut *mut u64)
        => *graph = boxed(lock(&CAPTURE).take().unwrap_or(0));
    cudaStreamIsCapturing: (_: Handle, status: *mut i32) => *status = is_capturing().into();
    cudaStreamGetCaptureInfo: (_: Handle, status: *mut i32, id: Option<&mut u64>) => {
        *status = is_capturing().into();
        if let Some(id) = id {
            *id = 1;
        }
    };
    cudaGraphGetNodes: (_: Handle, _: Handle, count: *mut usize) => *count = 1;
    cudaGraphInstantiateWithFlags: (out: *mut Handle, graph: Handle) => *out = graph;
    cudaGraphLaunch: (graph: Handle, stream: Handle) => {
        driver::bind();
        memory::forget_copies();
        call!(c"cuGraphLaunch", graph, stream)
    };
}
