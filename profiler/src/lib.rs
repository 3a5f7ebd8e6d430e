//! whyidle says how long each GPU sat idle and what it was waiting for. See `ARCHITECTURE.md`.
//!
//! It is a program. This library serves its `main` and its own tests, and promises no Rust API.

mod analysis;
mod capture;
mod cli;
mod compare;
mod demo;
mod output;
#[doc(hidden)]
pub mod recording;
mod report;
#[cfg(test)]
mod testing;
mod timeline;
mod trace;
mod units;
mod watch;

#[doc(hidden)]
pub use cli::main;

/// The JSON report on a recording, which is read in excerpts of about `excerpt_bytes`.
#[doc(hidden)]
pub fn replay(file: &[u8], excerpt_bytes: usize) -> anyhow::Result<serde_json::Value> {
    let (mut chunks, mut cutter) = (recording::Chunks::open(file)?, recording::Cutter::default());
    let (report, _) = report::analyse(|| cutter.next(&mut chunks, excerpt_bytes), None);
    Ok(serde_json::to_value(report)?)
}
