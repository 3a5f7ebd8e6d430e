//! Looks into the job's processes from outside, with their owner's rights to files and without
//! ever stopping them. Any of it may be slow or stuck, so it runs on threads that nothing joins.

mod calibration;
mod cgroups;
mod collector_flag;
mod deep_stacks;
mod family;
mod functions;
mod host;
mod identity;
mod ids;
mod inspector;
mod memory;
mod namer;
mod native;
mod open_files;
mod pace;
mod python;
mod python_syntax;
mod silence;
mod sources;
mod step_marks;

use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};

use tokio::sync::mpsc;

use super::{Detail, now, rights};
use crate::recording::{Batch, UNUSED_IDS_LAST};
use family::Family;
pub use identity::rank_in;
use inspector::{Inspector, News};
use silence::Silence;

const STOP_PATIENCE: Duration = Duration::from_secs(2);
/// An unused id outlives two of these at most. The third is for its last use to reach the ring.
const AGEING_INTERVAL: Duration = Duration::from_secs(UNUSED_IDS_LAST.as_secs() / 3);

/// For an inspector that is stuck, news beyond this is dropped.
const MOST_UNREAD_NEWS: usize = 1000;

pub struct Inspectors {
    python: SyncSender<News>,
    host: SyncSender<News>,
    native: SyncSender<News>,
    steps: SyncSender<News>,
    silence: Silence,
    /// Closes when every thread has ended.
    running: mpsc::Receiver<()>,
    /// The records go to a ring, which forgets ids that have fallen out of use. So must they.
    pub is_endless: bool,
}

impl Inspectors {
    /// `is_past_start_up` is for a job that will make no first CUDA call to show it.
    pub fn start(batches: &mpsc::Sender<Batch>, is_past_start_up: bool) -> Self {
        let (alive, running) = mpsc::channel(1);
        let start = |make: Box<dyn FnOnce() -> Box<dyn Inspector> + Send>| {
            let (news, incoming) = std::sync::mpsc::sync_channel(MOST_UNREAD_NEWS);
            let (batches, alive) = (batches.clone(), alive.clone());
            std::thread::spawn(move || {
                rights::keep_only_for_inspecting();
                serve(make().as_mut(), &incoming, &batches);
                drop(alive);
            });
            news
        };
        let namer = namer::Namer::start(batches.clone(), alive.clone());
        Self {
            python: start(Box::new(|| Box::new(python::Stacks::new()))),
            host: start(Box::new(|| Box::<host::Host>::default())),
            native: start(Box::new(move || {
                Box::new(native::Symbols::new(namer, is_past_start_up))
            })),
            steps: start(Box::new(|| Box::new(step_marks::StepMarks::new()))),
            silence: Silence::default(),
            running,
            is_endless: false,
        }
    }

    /// Takes the CPU samples out of `batch`; they come back with symbols in place of addresses.
    pub fn show(&mut self, batch: &mut Batch, detail: Detail) {
        let mut news = News {
            tasks: batch.tasks.clone(),
            has_used_cuda: !batch.cuda_calls.is_empty(),
            detail,
            is_endless: self.is_endless,
            ..News::default()
        };
        let is_urgent = self.silence.asks_for_stacks(batch, now());
        if !news.tasks.is_empty() || is_urgent {
            let _ = self.python.try_send(News {
                is_urgent,
                ..news.clone()
            });
        }
        if !news.tasks.is_empty() {
            let _ = self.host.try_send(news.clone());
            let _ = self.steps.try_send(news.clone());
        }
        news.cpu_samples = std::mem::take(&mut batch.cpu_samples);
        if !news.tasks.is_empty() || !news.cpu_samples.is_empty() || news.has_used_cuda {
            let _ = self.native.try_send(news);
        }
    }

    pub async fn stop(mut self) {
        drop((self.python, self.host, self.native, self.steps));
        let _ = tokio::time::timeout(STOP_PATIENCE, self.running.recv()).await;
    }
}

fn serve(inspector: &mut dyn Inspector, incoming: &Receiver<News>, batches: &mpsc::Sender<Batch>) {
    const SEND_INTERVAL: Duration = Duration::from_millis(200);
    let mut family = Family::default();
    let mut found = Batch::default();
    let (mut next_sample, mut last_sent) = (Instant::now(), Instant::now());
    let (mut is_endless, mut last_aged) = (false, Instant::now());
    loop {
        let news = incoming.recv_timeout(next_sample.saturating_duration_since(Instant::now()));
        while is_endless && last_aged.elapsed() >= AGEING_INTERVAL {
            last_aged += AGEING_INTERVAL;
            inspector.age();
        }
        match news {
            Ok(news) => {
                is_endless = news.is_endless;
                if news.is_urgent {
                    next_sample = Instant::now();
                }
                family.learn(&news.tasks);
                inspector.learn(&news, &family, &mut found);
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => {
                inspector.finish(&family, &mut found);
                return drop(batches.blocking_send(found));
            }
        }
        if Instant::now() >= next_sample {
            let pause = inspector.sample(&family, &mut found);
            next_sample = Instant::now() + pause;
        }
        if last_sent.elapsed() >= SEND_INTERVAL && !found.is_empty() {
            last_sent = Instant::now();
            let _ = batches.blocking_send(std::mem::take(&mut found));
        }
    }
}
