//! Looks into the job's processes from outside, with their owner's rights to files and without
//! ever stopping them. Any of it may be slow or stuck, so it runs on threads that nothing joins.

mod cgroups;
mod collector_flag;
mod family;
mod host;
mod identity;
mod namer;
mod native;
mod python;
mod rights;

use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use tokio::sync::mpsc;

use crate::recording::{Batch, Start};
use family::Family;
pub use identity::rank_in;

const STOP_PATIENCE: Duration = Duration::from_secs(2);

trait Inspector {
    /// Takes note of the collector's news, once `family` has.
    fn learn(&mut self, _news: &mut Batch, _family: &Family, _found: &mut Batch) {}

    /// Gives the time until it wants to look again.
    fn look(&mut self, family: &Family, found: &mut Batch) -> Duration;
}

pub struct Inspectors {
    python: Sender<Batch>,
    host: Sender<Batch>,
    native: Sender<Batch>,
    /// Closes when every thread has ended.
    running: mpsc::Receiver<()>,
}

impl Inspectors {
    pub fn start(batches: &mpsc::Sender<Batch>) -> Self {
        let (alive, running) = mpsc::channel(1);
        let start = |make: Box<dyn FnOnce() -> Box<dyn Inspector> + Send>| {
            let (news, incoming) = std::sync::mpsc::channel();
            let (batches, alive) = (batches.clone(), alive.clone());
            std::thread::spawn(move || {
                serve(make().as_mut(), &incoming, &batches);
                drop(alive);
            });
            news
        };
        let namer = namer::Namer::start(batches.clone(), alive.clone());
        Self {
            python: start(Box::new(|| Box::new(python::Stacks::new()))),
            host: start(Box::new(|| Box::<host::Allowances>::default())),
            native: start(Box::new(|| Box::new(native::Symbols::new(namer)))),
            running,
        }
    }

    /// Takes the CPU samples out of `batch`; they come back with symbols in place of addresses.
    pub fn show(&self, batch: &mut Batch) {
        let mut news = Batch {
            tasks: batch.tasks.clone(),
            ..Batch::default()
        };
        if !news.tasks.is_empty() {
            let _ = self.python.send(news.clone());
            let _ = self.host.send(news.clone());
        }
        news.cpu_samples = std::mem::take(&mut batch.cpu_samples);
        news.cuda_calls.extend(batch.cuda_calls.first());
        let _ = self.native.send(news);
    }

    /// For a job that will make no CUDA call to show that its start-up is over.
    pub fn name_symbols_from_now(&self) {
        let _ = self.native.send(Batch {
            starts: vec![Start::default()],
            ..Batch::default()
        });
    }

    pub async fn stop(mut self) {
        drop((self.python, self.host, self.native));
        let _ = tokio::time::timeout(STOP_PATIENCE, self.running.recv()).await;
    }
}

fn serve(inspector: &mut dyn Inspector, incoming: &Receiver<Batch>, batches: &mpsc::Sender<Batch>) {
    const SEND_INTERVAL: Duration = Duration::from_millis(200);
    let mut family = Family::default();
    let mut found = Batch::default();
    let (mut next_look, mut last_sent) = (Instant::now(), Instant::now());
    loop {
        match incoming.recv_timeout(next_look.saturating_duration_since(Instant::now())) {
            Ok(mut news) => {
                family.learn(&news.tasks);
                inspector.learn(&mut news, &family, &mut found);
            }
            Err(RecvTimeoutError::Timeout) => {
                let pause = inspector.look(&family, &mut found);
                next_look = Instant::now() + pause;
            }
            Err(RecvTimeoutError::Disconnected) => return drop(batches.blocking_send(found)),
        }
        if last_sent.elapsed() >= SEND_INTERVAL {
            last_sent = Instant::now();
            let _ = batches.blocking_send(std::mem::take(&mut found));
        }
    }
}
