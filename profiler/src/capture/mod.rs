//! Observes a job. Only this layer knows about eBPF, NVML and privileges.

mod attach;
mod checkup;
pub mod collector;
mod cuda_functions;
mod cuda_symbols;
mod destination;
mod detail;
mod feed;
mod inherited;
mod inspect;
mod invoker;
mod job;
mod link;
mod losses;
mod mappings;
mod marks;
pub mod memory;
mod meter;
mod nvml;
mod places;
mod preload;
mod rights;
mod sampling;
mod selection;
mod session;
pub mod signals;
mod source;
mod syscalls;
#[allow(dead_code, reason = "the probes use the rest")]
mod wire;

pub use attach::{Progress, Targets, attach};
pub use checkup::{Check, Outcome, check_machine};
pub use destination::Destination;
pub use detail::Detail;
pub use feed::{Feed, News};
pub use inspect::rank_in;
pub use invoker::return_to_invoker;
pub use job::{Job, NotStarted, run};
pub use link::{NoCollector, Prompt, Reach};
pub use preload::trial as try_preload;
pub use session::{Device, Plan, Recorded, host_name};
pub use source::Mode;

use std::time::Duration;

use nix::sys::resource::{Resource, UsageWho, getrlimit, getrusage, setrlimit};
use nix::sys::time::TimeValLike;
use nix::time::ClockId;

/// Nanoseconds on the clock that the probes use.
fn now() -> u64 {
    read_clock(ClockId::CLOCK_MONOTONIC)
}

pub fn unix_seconds() -> u64 {
    std::time::SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_secs()
}

fn read_clock(clock: ClockId) -> u64 {
    let time = clock.now().map(Duration::from).unwrap_or_default();
    time.as_nanos() as u64
}

fn thread_cpu_ns() -> u64 {
    read_clock(ClockId::CLOCK_THREAD_CPUTIME_ID)
}

fn own_cpu_ns() -> u64 {
    getrusage(UsageWho::RUSAGE_SELF).map_or(0, |usage| {
        (usage.user_time() + usage.system_time()).num_nanoseconds() as u64
    })
}

fn allow_many_files() {
    if let Ok((_, most)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, most, most);
    }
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

/// Does not wait for work that is stuck once the future is done.
pub fn block_on<T>(future: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = runtime()?;
    let outcome = runtime.block_on(future);
    runtime.shutdown_background();
    outcome
}
