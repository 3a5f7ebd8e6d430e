//! A `libcuda.so.1` that replays a trace of a real GPU: it makes the host's calls at their times, each
//! for as long as it took, and gives the simulated NVML the true kernel times.
#![allow(non_snake_case, reason = "NVIDIA's names")]

#[allow(dead_code, reason = "shared with the other libraries")]
#[path = "../../profiler/simulator/device.rs"]
mod device;

use std::cell::Cell;
use std::hint::black_box;
use std::time::Duration;

use device::{gpus, now};

/// For the probes to be attached.
const LEAD_NS: u64 = 500_000_000;
/// A sleep may overrun by this much.
const SPUN_NS: u64 = 300_000;

thread_local! {
    static RETURN_AT: Cell<u64> = const { Cell::new(0) };
}

type Function = extern "C" fn(u64, u64, u64, u64, u64, u64, u64, u64, u64) -> i32;

macro_rules! exports {
    ($($name:ident)*) => {
        $(#[unsafe(no_mangle)]
        pub extern "C" fn $name(_: u64, _: u64, _: u64, _: u64, _: u64, _: u64, _: u64, _: u64, _: u64) -> i32 {
            // Keeps the compiler from folding them into one function.
            black_box(stringify!($name));
            spin_until(RETURN_AT.get());
            0
        })*
        const FUNCTIONS: &[(&str, Function)] = &[$((stringify!($name), $name)),*];
    };
}

exports!(
    cuLaunchKernel cuMemcpyAsync cuMemcpyDtoDAsync_v2 cuMemsetD8Async cuStreamSynchronize
    cuEventSynchronize cuCtxSynchronize cuEventQuery cuEventRecord cuStreamWaitEvent
);

fn spin_until(time: u64) {
    while now() < time {
        std::hint::spin_loop();
    }
}

/// Plays the file `script`. Each line has a name, a thread, a start, an end and five arguments (the last is the ninth), and is a
/// kernel if it names no function. Lines are in order of thread and then of time.
#[unsafe(no_mangle)]
pub extern "C" fn replay() {
    let script = std::fs::read_to_string("script").unwrap();
    let parse = |line: &str| {
        let (name, numbers) = line.split_once(' ').unwrap();
        let numbers: Vec<u64> = numbers
            .split(' ')
            .map(|word| word.parse().unwrap())
            .collect();
        let function = FUNCTIONS
            .iter()
            .find(|each| each.0 == name)
            .map(|each| each.1);
        (function, <[u64; 8]>::try_from(numbers).unwrap())
    };
    let (calls, kernels): (Vec<_>, Vec<_>) =
        script.lines().map(parse).partition(|line| line.0.is_some());
    let (gpu, origin) = (&gpus()[0], now() + LEAD_NS);
    gpu.join();
    let mut end = origin;
    for (_, [_, from, to, ..]) in kernels {
        end = gpu.device.run(to - from, origin + from);
    }
    std::thread::scope(|scope| {
        for own in calls.chunk_by(|a, b| a.1[0] == b.1[0]) {
            scope.spawn(move || {
                for &(function, [_, from, to, arguments @ ..]) in own {
                    std::thread::sleep(Duration::from_nanos(
                        (origin + from).saturating_sub(now() + SPUN_NS),
                    ));
                    spin_until(origin + from);
                    RETURN_AT.set(origin + to);
                    let [first, second, third, fourth, ninth] = arguments;
                    black_box(function.unwrap())(first, second, third, fourth, 0, 0, 0, 0, ninth);
                }
            });
        }
    });
    std::thread::sleep(Duration::from_nanos(end.saturating_sub(now())));
}
