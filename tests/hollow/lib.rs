//! A hollow CUDA runtime, cuBLAS, cuDNN and NCCL, on which PyPI's CUDA build of `PyTorch` runs over
//! the simulated driver.
//!
//! Kernels compute nothing, and take a time that follows their size. `cargo xtask test` generates
//! the functions that are not defined here, which only report success. A function declares its
//! arguments only up to the last one that it reads.
#![allow(non_snake_case, reason = "NVIDIA's names")]
#![allow(
    clippy::missing_safety_doc,
    clippy::too_many_arguments,
    reason = "NVIDIA's contracts apply"
)]

/// Exports each body under its names, with a status of success unless it returns another.
macro_rules! export {
    ($($($name:ident),+: $arguments:tt => $body:expr;)*) => {$($(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name $arguments -> i32 {
            #[allow(unused_unsafe, reason = "only some bodies follow pointers")]
            // SAFETY: the caller keeps the contract of NVIDIA's function of this name.
            $crate::Status::code(unsafe { $body })
        }
    )+)*};
}

mod device;
mod driver;
mod libraries;
mod memory;
mod nccl;
mod streams;

/// A pointer or handle that is never followed.
type Handle = usize;

trait Status {
    fn code(self) -> i32;
}

impl Status for () {
    fn code(self) -> i32 {
        0
    }
}

impl Status for i32 {
    fn code(self) -> i32 {
        self
    }
}

fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}

fn boxed<T>(value: T) -> *mut T {
    Box::into_raw(Box::new(value))
}
