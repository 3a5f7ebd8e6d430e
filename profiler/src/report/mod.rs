//! The one result type, and all that is decided about how it is told. It does no I/O.

mod analyse;
mod assumptions;
mod capture;
pub mod live;
pub mod outline;
pub mod picture;
mod result;
mod saved;
#[cfg(test)]
mod schema;

pub use analyse::{analyse, analyse_and_stream, step_edges};
pub use assumptions::Assumptions;
pub use result::Report;
