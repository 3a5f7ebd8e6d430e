//! `check` and `diff`: holds a report to limits, and compares it with another. It would rather not tell
//! than flake.

mod change;
mod evaluation;
mod figures;
mod functions;
mod likeness;
mod limits;
mod machine;
mod measure;
mod outcome;
mod regression;
mod soundness;
#[cfg(test)]
mod tests;

pub use change::{Change, Direction, GpuChange, PartChange, compare};
pub use limits::{Limits, Selector, check};
pub use outcome::{Check, Outcome};
