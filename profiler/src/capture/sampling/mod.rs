//! Follows a job without privileges, by sampling its threads' files in `/proc`.

mod overlay;
mod sampler;
mod thread;
mod wait;

use std::path::Path;
use std::time::Duration;

use tokio::sync::mpsc::{self, error::TryRecvError};

use super::link::Message;
use super::preload::Decoder;
use super::selection::{Request, Wish};
use super::{now, thread_cpu_ns};
use sampler::{Sampler, pause_for_work_since};

const MEAN_INTERVAL: Duration = Duration::from_millis(10);
/// Slow calls say when most waits were, so fewer samples do.
const MEAN_INTERVAL_WITH_PRELOAD: Duration = Duration::from_millis(20);
const SEARCH_INTERVAL_NS: u64 = 50_000_000;
/// The ring fills in this time at four million events a second.
const DRAIN_INTERVAL: Duration = Duration::from_millis(30);

const FILES: [(&str, &str); 4] = [
    ("schedstat", "a wait for a CPU counts as computing"),
    (
        "syscall",
        "a wait names no file or server unless the preloaded library saw it",
    ),
    (
        "wchan",
        "a page fault on a mapped file is not traced to its disk",
    ),
    ("io", "reading from the page cache counts as computing"),
];

/// What this kernel does not show of a thread, and what is lost with that.
pub fn missing_files() -> Option<String> {
    let missing = FILES
        .iter()
        .filter(|(name, _)| !Path::new("/proc/self").join(name).exists());
    let losses: Vec<_> = missing
        .map(|(name, loss)| format!("no `{name}`, so {loss}"))
        .collect();
    (!losses.is_empty()).then(|| format!("this kernel's /proc has {}", losses.join("; ")))
}

pub fn start(
    mut wishes: mpsc::UnboundedReceiver<Wish>,
    preload: Option<Decoder>,
) -> mpsc::Receiver<Message> {
    let (messages, incoming) = mpsc::channel(64);
    std::thread::spawn(move || {
        let Some(wish) = wishes.blocking_recv() else {
            return;
        };
        // Only now, because a job that is started inherits the limit.
        super::allow_many_files();
        let interval = preload
            .as_ref()
            .map_or(MEAN_INTERVAL, |_| MEAN_INTERVAL_WITH_PRELOAD);
        let mut sampler = Sampler::new(&wish, preload);
        let mut searched = 0;
        loop {
            let news = wishes.try_recv();
            let is_last = news == Err(TryRecvError::Disconnected);
            if let Ok(wish) = news
                && wish.request() == Request::Follow
            {
                sampler.add(&wish);
            }
            sampler.drain();
            let began = thread_cpu_ns();
            if is_last || now() - searched >= SEARCH_INTERVAL_NS {
                searched = now();
                sampler.search_if_stale();
                let message = Message {
                    batch: sampler.take(is_last),
                    failure: None,
                    cpu_ns: is_last.into(),
                };
                if messages.blocking_send(message).is_err() || is_last {
                    return;
                }
            }
            sampler.sample();
            let pause = interval.max(pause_for_work_since(began));
            // Jittered, so that it cannot fall into step with a training loop.
            let mut pause = pause
                .min(Duration::from_millis(500))
                .mul_f64(0.5 + fastrand::f64());
            while sampler.has_preload() && pause > DRAIN_INTERVAL {
                std::thread::sleep(DRAIN_INTERVAL);
                pause -= DRAIN_INTERVAL;
                sampler.drain();
            }
            std::thread::sleep(pause);
        }
    });
    incoming
}
