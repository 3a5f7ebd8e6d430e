//! Observes a job. Only this layer knows about eBPF, NVML and privileges.

mod checkup;
pub mod collector;
mod destination;
mod inspect;
mod invoker;
mod job;
mod link;
mod nvml;
mod session;
pub mod signals;

pub use checkup::{Check, Outcome, check_machine};
pub use destination::Destination;
pub use invoker::return_to_invoker;
pub use job::{Job, NotStarted};
pub use link::{NoCollector, Prompt};
pub use session::{Plan, record};

use std::time::Duration;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use nix::time::ClockId;

/// Nanoseconds on the clock that the probes use.
fn now() -> u64 {
    read_clock(ClockId::CLOCK_MONOTONIC)
}

fn read_clock(clock: ClockId) -> u64 {
    let time = clock.now().map(Duration::from).unwrap_or_default();
    time.as_nanos() as u64
}

fn own_cpu_ns() -> u64 {
    getrusage(UsageWho::RUSAGE_SELF).map_or(0, |usage| {
        (usage.user_time() + usage.system_time()).num_nanoseconds() as u64
    })
}

/// Keeps bytes that are not UTF-8 visible, as `\xff`.
fn text_of(bytes: &[u8]) -> String {
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}

/// From `MAJOR:MINOR` to the kernel's own encoding, which recordings use.
fn device_number(text: &str) -> Option<u32> {
    let (major, minor) = text.trim().split_once(':')?;
    Some(major.parse::<u32>().ok()? << 20 | minor.parse::<u32>().ok()?)
}

fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    // The probes follow what the main thread starts, so the job has to be spawned from it.
    tokio::runtime::Builder::new_current_thread()
        .thread_name("whyidle")
        .enable_all()
        .build()
}
