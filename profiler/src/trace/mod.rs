//! Reads a trace of `PyTorch`'s profiler, as a recording of its own or beside one. See `docs/traces.md`.

mod align;
mod events;
mod json;
mod records;
mod stacks;

pub use align::{Aligned, Beside, align};
pub use events::Trace;
pub use json::{could_be_trace, read};
pub use records::Records;
