//! What the runtime says of its devices, which have the limits of an A100.

use std::ffi::c_char;

use crate::Handle;
use crate::driver::DEVICE;

const CUDA_VERSION: i32 = 13_000;
const MEMORY_BYTES: u64 = 80 << 30;
const PROPERTIES_BYTES: usize = 1008;

/// By their offsets in CUDA 13's `cudaDeviceProp`. Those of 64 bits fit in their lower half.
const PROPERTIES: [(usize, i32); 19] = [
    (296, 48 << 10),  // sharedMemPerBlock
    (304, 1 << 16),   // regsPerBlock
    (308, 32),        // warpSize
    (320, 1024),      // maxThreadsPerBlock
    (324, 1024),      // maxThreadsDim
    (328, 1024),      //
    (332, 64),        //
    (336, i32::MAX),  // maxGridSize
    (340, 65_535),    //
    (344, 65_535),    //
    (360, 8),         // major
    (384, 108),       // multiProcessorCount
    (588, 1),         // unifiedAddressing
    (596, 40 << 20),  // l2CacheSize
    (604, 2048),      // maxThreadsPerMultiProcessor
    (624, 164 << 10), // sharedMemPerMultiprocessor
    (632, 1 << 16),   // regsPerMultiprocessor
    (672, 163 << 10), // sharedMemPerBlockOptin
    (688, 32),        // maxBlocksPerMultiProcessor
];

fn properties() -> [u8; PROPERTIES_BYTES] {
    const NAME: &[u8] = b"Simulated GPU";
    const TOTAL_MEMORY: usize = 288;
    let mut bytes = [0; PROPERTIES_BYTES];
    let mut put = |at: usize, value: &[u8]| bytes[at..][..value.len()].copy_from_slice(value);
    put(0, NAME);
    put(TOTAL_MEMORY, &MEMORY_BYTES.to_ne_bytes());
    for (offset, value) in PROPERTIES {
        put(offset, &value.to_ne_bytes());
    }
    bytes
}

fn attribute(which: i32) -> i32 {
    match which {
        1 => 1024,     // threads in a block
        5 => i32::MAX, // width of a grid
        10 => 32,      // threads in a warp
        16 => 108,     // multiprocessors
        75 => 8,       // compute capability
        76 => 0,
        _ => 48 << 10,
    }
}

fn count() -> i32 {
    let traits = std::env::var("WHYIDLE_SIM").unwrap_or_default();
    let mut words = traits.split(',');
    let count = words.find_map(|word| word.strip_prefix("gpus=")?.parse().ok());
    count.unwrap_or(1)
}

#[repr(C)]
pub struct FunctionAttributes {
    memory: [usize; 3],
    threads_registers_and_versions: [i32; 4],
    rest: [i32; 26],
}

export! {
    cudaGetDeviceCount: (out: *mut i32) => *out = count();
    cudaGetDevice: (out: *mut i32) => *out = DEVICE.get() as i32;
    cudaSetDevice: (device: i32) => DEVICE.set(device as usize);
    cudaDriverGetVersion, cudaRuntimeGetVersion: (out: *mut i32) => *out = CUDA_VERSION;
    cudaGetDeviceProperties: (out: *mut [u8; PROPERTIES_BYTES]) => *out = properties();
    cudaDeviceGetAttribute: (out: *mut i32, which: i32) => *out = attribute(which);
    cudaDeviceGetPCIBusId: (out: *mut c_char) => *out = 0;
    cudaDeviceGetStreamPriorityRange: (least: *mut i32, most: *mut i32) => (*least, *most) = (0, -3);
    cudaMemGetInfo: (free: *mut u64, all: *mut u64) => (*free, *all) = (MEMORY_BYTES, MEMORY_BYTES);
    cudaOccupancyMaxActiveBlocksPerMultiprocessor,
    cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags: (out: *mut i32) => *out = 4;
    cudaFuncGetAttributes: (out: *mut FunctionAttributes) => *out = FunctionAttributes {
        memory: [0; 3],
        threads_registers_and_versions: [1024, 32, 80, 80],
        rest: [0; 26],
    };
    __cudaGetKernel: (out: *mut Handle, function: Handle) => *out = function;
}

#[unsafe(no_mangle)]
pub extern "C" fn __cudaRegisterFatBinary() -> *mut Handle {
    crate::boxed(0)
}

#[unsafe(no_mangle)]
pub extern "C" fn cudaGetErrorString() -> *const c_char {
    c"an error in the hollow runtime".as_ptr()
}
