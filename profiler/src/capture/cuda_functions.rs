//! The driver functions that are followed. The preload library compiles this same file.

/// Suffixes of a function's variants. With the later two, stream 0 is the calling thread's own.
pub const SUFFIXES: [&str; 3] = ["", "_ptsz", "_ptds"];

/// Hands `$with` a row for each: its name, its kind of call, and which argument has the stream.
/// Launches come first, because they are attached in this order and matter most.
macro_rules! cuda_functions {
    ($with:ident) => {
        $with! {
            "cuLaunchKernel" Launch ARG9,
            "cuLaunchKernelEx" Launch LAUNCH_CONFIG,
            "cuGraphLaunch" Launch ARG2,
            "cuLaunchCooperativeKernel" Launch ARG9,
            "cuStreamSynchronize" WaitForStream ARG1,
            "cuCtxSynchronize" WaitForContext NO_STREAM,
            "cuCtxSynchronize_v2" WaitForContext NO_STREAM,
            "cuEventSynchronize" WaitForEvent NO_STREAM,
            "cuMemcpyDtoHAsync_v2" Copy ARG4,
            "cuMemcpyHtoDAsync_v2" Copy ARG4,
            "cuMemcpyDtoDAsync_v2" CopyOnDevice ARG4,
            "cuMemcpyAsync" Copy ARG4,
            "cuMemcpyBatchAsync" Copy NO_STREAM,
            "cuMemcpyDtoH_v2" BlockingCopy NO_STREAM,
            "cuMemcpyHtoD_v2" Copy NO_STREAM,
            "cuMemcpy" Copy NO_STREAM,
            "cuCtxSetCurrent" SetContext NO_STREAM,
            "cuDevicePrimaryCtxRetain" RetainDevice NO_STREAM,
        }
    };
}
pub(crate) use cuda_functions;
