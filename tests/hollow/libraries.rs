//! cuBLAS, and cuDNN's older interface, which `TORCH_CUDNN_V8_API_DISABLED=1` selects.

use std::cell::Cell;

use crate::{Handle, boxed, streams};

/// 50 TFLOP/s.
const FLOPS_PER_NS: f64 = 50e3;
const NORMALISING_NS_PER_VALUE: f64 = 0.008;
/// The size of one result of a search for a convolution algorithm.
type Algorithm = [u8; 48];

/// The handles that launches give for these libraries' kernels.
mod kernel {
    pub const MATRIX_PRODUCT: usize = 0x100;
    pub const FUSED_PRODUCT: usize = 0x200;
    pub const CONVOLUTION: usize = 0x300;
    pub const DATA_GRADIENT: usize = 0x400;
    pub const FILTER_GRADIENT: usize = 0x500;
    pub const NORMALISATION: usize = 0x600;
    pub const NORMALISATION_GRADIENT: usize = 0x700;
}

thread_local! {
    /// `PyTorch` sets a handle's stream before each use.
    static STREAM: Cell<Handle> = const { Cell::new(0) };
}

/// Of a tensor, a filter or a matrix.
#[derive(Default)]
pub struct Shape {
    values: f64,
    outermost: f64,
}

fn multiply_add(kernel: Handle, count: f64) -> i32 {
    streams::compute(kernel, 2.0 * count / FLOPS_PER_NS, STREAM.get())
}

fn multiply(sizes: [i32; 4]) -> i32 {
    let count = sizes.into_iter().map(f64::from).product();
    multiply_add(kernel::MATRIX_PRODUCT, count)
}

fn convolve(kernel: Handle, filter: &Shape, output: &Shape) -> i32 {
    multiply_add(kernel, output.values * filter.values / filter.outermost)
}

fn normalise(kernel: Handle, input: &Shape) -> i32 {
    let nanos = input.values * NORMALISING_NS_PER_VALUE;
    streams::compute(kernel, nanos, STREAM.get())
}

fn shape_of(sizes: &[i32]) -> Shape {
    Shape {
        values: sizes.iter().copied().map(f64::from).product(),
        outermost: sizes[0].into(),
    }
}

/// An argument that is not read. Each takes one word, whatever its type.
type Any = usize;

export! {
    cublasCreate_v2, cudnnCreate: (out: *mut *mut u8) => *out = boxed(0);
    cublasSetStream_v2, cudnnSetStream: (_: Any, stream: Handle) => STREAM.set(stream);

    cublasSgemm_v2, cublasSgemmEx, cublasGemmEx: (_: Any, _: Any, _: Any, m: i32, n: i32, k: i32)
        => multiply([m, n, k, 1]);
    cublasSgemmStridedBatched: (
        _: Any, _: Any, _: Any, m: i32, n: i32, k: i32, _: Any, _: Any, _: Any, _: Any, _: Any, _: Any,
        _: Any, _: Any, _: Any, _: Any, _: Any, batches: i32
    ) => multiply([m, n, k, batches]);
    cublasGemmStridedBatchedEx: (
        _: Any, _: Any, _: Any, m: i32, n: i32, k: i32, _: Any, _: Any, _: Any, _: Any, _: Any, _: Any,
        _: Any, _: Any, _: Any, _: Any, _: Any, _: Any, _: Any, _: Any, batches: i32
    ) => multiply([m, n, k, batches]);

    cublasLtMatrixLayoutCreate: (out: *mut *mut Shape, _: Any, rows: u64, columns: u64)
        => *out = boxed(Shape { values: (rows * columns) as f64, outermost: columns as f64 });
    cublasLtMatmulAlgoGetHeuristic: (
        _: Any, _: Any, _: Any, _: Any, _: Any, _: Any, _: Any, _: Any, _: Any, found: *mut i32
    ) => *found = 1;
    cublasLtMatmul: (_: Any, _: Any, _: Any, _: Any, left: &Shape, _: Any, _: Any, _: Any, _: Any, product: &Shape)
        => multiply_add(kernel::FUSED_PRODUCT, left.values * product.outermost);

    cudnnCreateTensorDescriptor, cudnnCreateFilterDescriptor, cudnnCreateConvolutionDescriptor:
        (out: *mut *mut Shape) => *out = boxed(Shape::default());
    cudnnDestroyTensorDescriptor, cudnnDestroyFilterDescriptor, cudnnDestroyConvolutionDescriptor,
    cublasLtMatrixLayoutDestroy: (shape: *mut Shape) => drop(Box::from_raw(shape));
    cudnnSetTensorNdDescriptor: (shape: &mut Shape, _: Any, count: i32, sizes: *const i32)
        => *shape = shape_of(std::slice::from_raw_parts(sizes, count as usize));
    cudnnSetFilterNdDescriptor: (shape: &mut Shape, _: Any, _: Any, count: i32, sizes: *const i32)
        => *shape = shape_of(std::slice::from_raw_parts(sizes, count as usize));

    cudnnGetConvolutionForwardAlgorithm_v7, cudnnGetConvolutionBackwardDataAlgorithm_v7,
    cudnnGetConvolutionBackwardFilterAlgorithm_v7:
        (_: Any, _: Any, _: Any, _: Any, _: Any, _: Any, found: *mut i32, best: *mut Algorithm)
        => (*found, *best) = (1, [0; _]);
    cudnnFindConvolutionForwardAlgorithmEx, cudnnFindConvolutionBackwardDataAlgorithmEx,
    cudnnFindConvolutionBackwardFilterAlgorithmEx: (
        _: Any, _: Any, _: Any, _: Any, _: Any, _: Any, _: Any, _: Any, _: Any, found: *mut i32,
        best: *mut Algorithm
    ) => (*found, *best) = (1, [0; _]);
    cudnnGetConvolutionForwardWorkspaceSize, cudnnGetConvolutionBackwardDataWorkspaceSize,
    cudnnGetConvolutionBackwardFilterWorkspaceSize:
        (_: Any, _: Any, _: Any, _: Any, _: Any, _: Any, bytes: *mut usize) => *bytes = 0;
    cudnnConvolutionForward: (
        _: Any, _: Any, _: Any, _: Any, filter: &Shape, _: Any, _: Any, _: Any, _: Any, _: Any, _: Any,
        output: &Shape
    ) => convolve(kernel::CONVOLUTION, filter, output);
    cudnnConvolutionBackwardData: (_: Any, _: Any, filter: &Shape, _: Any, output: &Shape)
        => convolve(kernel::DATA_GRADIENT, filter, output);
    cudnnConvolutionBackwardFilter: (
        _: Any, _: Any, _: Any, _: Any, output: &Shape, _: Any, _: Any, _: Any, _: Any, _: Any, _: Any,
        filter: &Shape
    ) => convolve(kernel::FILTER_GRADIENT, filter, output);

    cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize:
        (_: Any, _: Any, _: Any, _: Any, _: Any, _: Any, _: Any, _: Any, bytes: *mut usize) => *bytes = 0;
    cudnnGetBatchNormalizationBackwardExWorkspaceSize: (
        _: Any, _: Any, _: Any, _: Any, _: Any, _: Any, _: Any, _: Any, _: Any, _: Any, bytes: *mut usize
    ) => *bytes = 0;
    cudnnGetBatchNormalizationTrainingExReserveSpaceSize:
        (_: Any, _: Any, _: Any, _: Any, _: Any, bytes: *mut usize) => *bytes = 0;
    cudnnBatchNormalizationForwardTrainingEx: (_: Any, _: Any, _: Any, _: Any, _: Any, input: &Shape)
        => normalise(kernel::NORMALISATION, input);
    cudnnBatchNormalizationForwardInference: (_: Any, _: Any, _: Any, _: Any, input: &Shape)
        => normalise(kernel::NORMALISATION, input);
    cudnnBatchNormalizationBackwardEx: (_: Any, _: Any, _: Any, _: Any, _: Any, _: Any, _: Any, input: &Shape)
        => normalise(kernel::NORMALISATION_GRADIENT, input);
}

#[unsafe(no_mangle)]
pub extern "C" fn cudnnGetVersion() -> usize {
    91_900
}

#[unsafe(no_mangle)]
pub extern "C" fn cudnnGetCudartVersion() -> usize {
    13_000
}

#[unsafe(no_mangle)]
pub extern "C" fn cublasLtGetVersion() -> usize {
    130_000
}
