//! One recording from start to end: writes down what the source, the inspectors and NVML report.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::detail::Detail;
use super::inspect::Inspectors;
use super::link::{Message, Prompt};
use super::meter::Meter;
use super::nvml::{JobIds, Sampler};
use super::preload::Environment;
use super::selection::{Request, Wish};
use super::source::{Mode, Source};
use super::{now, own_cpu_ns};
use crate::recording::{
    Batch, COLLECTOR_STOPPED, Change, Coverage, Delay, End, Start, StepHints, Writer,
};

const CHUNK_INTERVAL: Duration = Duration::from_secs(1);
/// Each library that the job loads brings a message, and so many would fill the writer's channel.
const SHORTEST_BATCH: Duration = Duration::from_millis(50);
/// NVML reports a window only after it has ended.
const LAST_NVML_WINDOW: Duration = Duration::from_millis(250);
const COLLECTOR_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Device {
    /// NVIDIA GPUs
    #[value(alias = "cuda")]
    Gpu,
    /// The trainer's own computing stands for the device
    Cpu,
}

pub struct Plan {
    pub mode: Mode,
    pub device: Device,
    pub detail: Detail,
    /// Only the latest records will be kept.
    pub is_endless: bool,
    pub steps: StepHints,
    /// From the job's start until its events are kept.
    pub delay: Duration,
    pub prompt: Prompt,
    /// Where the dynamic loader would not find the wanted NVML by itself.
    pub nvml_library: Option<PathBuf>,
    /// Told, before the recording begins, if it has fallen back to another source.
    pub on_fallback: fn(&str),
}

pub struct Recorded {
    /// What `on_fallback` was told.
    pub fallback: Option<String>,
    /// A recording that could not be written to its end does not stop the job.
    pub write_error: Option<io::Error>,
}

/// How the job stood when the recording ended.
#[derive(Clone, Copy, Default)]
pub(super) struct Ending {
    pub exit_status: u8,
    pub stopped: bool,
    pub goes_on: bool,
}

pub(super) struct Session {
    /// The variables that the job has to be given.
    pub environment: Environment,
    fallback: Option<String>,
    sampler: Option<Sampler>,
    wishes: mpsc::UnboundedSender<Wish>,
    batches: mpsc::Sender<Batch>,
    forwarder: JoinHandle<Option<u64>>,
    /// The processes that are being followed, leaving out outsiders.
    pub living: watch::Receiver<BTreeSet<u32>>,
    /// What waits for a file to go to.
    unwritten: Option<(Batch, mpsc::Receiver<Batch>)>,
    /// Dropping the sender tells it that the last batch is on its way.
    writer: Option<(JoinHandle<io::Result<()>>, std::sync::mpsc::Sender<()>)>,
}

impl Session {
    /// `program` is the one that is about to be started, if any.
    pub async fn open(plan: &Plan, program: Option<&OsStr>, command: Vec<String>) -> Result<Self> {
        let (batches, incoming) = mpsc::channel(128);
        let mut sampler = (plan.device == Device::Gpu)
            .then(|| Sampler::start(plan.nvml_library.clone(), plan.is_endless, batches.clone()));
        if let Some(sampler) = &mut sampler {
            // Before sudo asks for a password that a missing driver would make pointless.
            sampler.started_within(Duration::from_millis(20)).await?;
        }
        let Source {
            wishes,
            messages,
            mut first,
            is_sampled,
            environment,
            fallback,
        } = Source::open(plan.mode, plan.prompt, program, plan.steps.name.as_deref()).await?;
        if let Some(sampler) = &mut sampler {
            sampler.wait_for_start().await?;
        }
        if let Some(why) = &fallback {
            (plan.on_fallback)(why);
        }
        first.starts.push(Start {
            time: now(),
            unix_seconds: SystemTime::UNIX_EPOCH
                .elapsed()
                .unwrap_or_default()
                .as_secs(),
            command,
            host: host_name(),
            kernel: kernel_says("osrelease"),
            whyidle_version: env!("CARGO_PKG_VERSION").to_owned(),
            sampled: is_sampled,
            preloaded: !environment.is_empty(),
            attached: program.is_none(),
            delay_ns: plan.delay.as_nanos() as u64,
            on_cpu: plan.device == Device::Cpu,
            steps: plan.steps.clone(),
            is_trace: false,
        });
        let (count, living) = watch::channel(BTreeSet::new());
        let mut inspectors = (is_sampled || program.is_some())
            .then(|| Inspectors::start(&batches, plan.device == Device::Cpu));
        match &mut inspectors {
            Some(inspectors) => inspectors.is_endless = plan.is_endless,
            None if plan.is_endless => drop(wishes.send(Request::Endless.into())),
            None => {}
        }
        if plan.detail == Detail::Full && !is_sampled {
            let _ = wishes.send(Request::FullDetail.into());
        }
        if let Some(step) = plan.steps.name.clone().filter(|_| !is_sampled) {
            let _ = wishes.send(Wish {
                step,
                ..Request::Step.into()
            });
        }
        let job = sampler.as_ref().map(|sampler| sampler.job.clone());
        Ok(Self {
            environment,
            fallback,
            sampler,
            wishes,
            forwarder: tokio::spawn(forward(
                messages,
                batches.clone(),
                count,
                job.unwrap_or_default(),
                inspectors,
                plan.detail,
            )),
            batches,
            living,
            unwritten: Some((first, incoming)),
            writer: None,
        })
    }

    pub fn follow(&self, wish: Wish) {
        let _ = self.wishes.send(wish);
    }

    /// A stuck thread would otherwise never be heard from, and NVML only once a second.
    pub fn bring_up_to_date(&self) {
        self.follow(Request::UnfinishedTurns.into());
        self.sampler.iter().for_each(Sampler::read_now);
    }

    /// The processes that NVML lists.
    pub fn gpu_users(&self) -> Vec<u32> {
        self.sampler
            .as_ref()
            .map(Sampler::listed)
            .unwrap_or_default()
    }

    /// In place of a file: the first records, and the channel of all later ones.
    pub fn take_records(&mut self) -> Option<(Batch, mpsc::Receiver<Batch>)> {
        self.unwritten.take()
    }

    pub fn has_lost_its_source(&self) -> bool {
        self.forwarder.is_finished()
    }

    pub fn write_to(&mut self, file: io::Result<File>) {
        let start = |(first, incoming)| {
            let (goes_on, ending) = std::sync::mpsc::channel();
            let write = move || write_chunks(file?, first, incoming, &ending);
            (tokio::task::spawn_blocking(write), goes_on)
        };
        self.writer = self.unwritten.take().map(start);
    }

    pub async fn close(self, ending: Ending) -> Recorded {
        let time = now();
        drop((self.wishes, self.unwritten));
        if let Some(sampler) = self.sampler {
            sleep(LAST_NVML_WINDOW).await;
            sampler.stop().await;
        }
        let collector_cpu_ns = timeout(COLLECTOR_PATIENCE, self.forwarder).await;
        let collector_cpu_ns = collector_cpu_ns.ok().and_then(Result::ok).flatten();
        let mut last = Batch::default();
        if collector_cpu_ns.is_none() {
            last.warnings.push(COLLECTOR_STOPPED.to_owned());
        }
        last.ends.push(End {
            time,
            exit_status: ending.exit_status.into(),
            stopped: ending.stopped,
            goes_on: ending.goes_on,
            own_cpu_ns: own_cpu_ns() + collector_cpu_ns.unwrap_or(0),
        });
        let writer = self.writer.map(|(writer, _)| writer);
        let _ = self.batches.send(last).await;
        let written = match writer {
            Some(writer) => writer.await.unwrap_or_else(|error| Err(error.into())),
            None => Ok(()),
        };
        Recorded {
            fallback: self.fallback,
            write_error: written.err(),
        }
    }
}

pub fn host_name() -> String {
    kernel_says("hostname")
}

fn kernel_says(name: &str) -> String {
    let text = std::fs::read(format!("/proc/sys/kernel/{name}")).unwrap_or_default();
    super::text_of(text.trim_ascii())
}

/// Gives the collector's CPU time, which is in its last message, or nothing if it died.
async fn forward(
    mut messages: mpsc::Receiver<Message>,
    batches: mpsc::Sender<Batch>,
    living: watch::Sender<BTreeSet<u32>>,
    job: JobIds,
    mut inspectors: Option<Inspectors>,
    detail: Detail,
) -> Option<u64> {
    let mut meter = Meter::of_recorder();
    let (mut held, mut last_passed_on) = (Batch::default(), Instant::now());
    loop {
        let mut message = messages.recv().await?;
        living.send_modify(|living| keep_count(living, &message.batch));
        job.learn(&message.batch);
        if let Some(inspectors) = &mut inspectors {
            inspectors.show(&mut message.batch, detail);
        }
        meter.read(message.cpu_ns != 0, &mut message.batch);
        let is_awaited =
            message.cpu_ns != 0 || message.batch.turns.iter().any(|turn| turn.unfinished);
        held.append(message.batch);
        if is_awaited || last_passed_on.elapsed() >= SHORTEST_BATCH {
            last_passed_on = Instant::now();
            // After a write error there is no receiver, but the collector must not be left blocked.
            let _ = batches.send(std::mem::take(&mut held)).await;
        }
        if message.cpu_ns != 0 {
            if let Some(inspectors) = inspectors {
                inspectors.stop().await;
            }
            return Some(message.cpu_ns);
        }
    }
}

fn keep_count(living: &mut BTreeSet<u32>, news: &Batch) {
    for task in news.tasks.iter().filter(|task| task.tid == task.pid) {
        match task.change() {
            Change::Found => living.insert(task.pid),
            Change::Fork => living.contains(&task.parent) && living.insert(task.pid),
            Change::Exit => living.remove(&task.pid),
            _ => false,
        };
    }
}

/// Ends with the batch that holds the [`End`] record. It wakes once a chunk, not once a batch.
fn write_chunks(
    file: File,
    first: Batch,
    mut incoming: mpsc::Receiver<Batch>,
    ending: &std::sync::mpsc::Receiver<()>,
) -> io::Result<()> {
    let mut writer = Writer::new(file)?;
    let mut from = now();
    let mut delay = Delay::of(&first);
    writer.append(first)?;
    loop {
        let mut pending = Batch::default();
        let is_last = ending.recv_timeout(CHUNK_INTERVAL) != Err(RecvTimeoutError::Timeout);
        while pending.ends.is_empty()
            && let Some(batch) = if is_last {
                incoming.blocking_recv()
            } else {
                incoming.try_recv().ok()
            }
        {
            pending.append(batch);
        }
        let to = now();
        delay.apply(&mut pending, to);
        pending.coverage.push(Coverage { from, to });
        from = to;
        // The end can arrive between a timed wake-up and the reading.
        let has_ended = is_last || !pending.ends.is_empty();
        writer.append(pending)?;
        if has_ended {
            return Ok(());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_writer_stops_at_the_end_even_if_it_comes_before_the_notice() {
        let (batches, incoming) = mpsc::channel(1);
        let last = Batch {
            ends: vec![End::default()],
            ..Batch::default()
        };
        batches.try_send(last).unwrap();
        let (_goes_on, ending) = std::sync::mpsc::channel();
        let (done, outcome) = std::sync::mpsc::channel();
        let file = tempfile::tempfile().unwrap();
        std::thread::spawn(move || {
            done.send(write_chunks(file, Batch::default(), incoming, &ending))
        });
        let written = outcome.recv_timeout(30 * CHUNK_INTERVAL);
        assert!(matches!(written, Ok(Ok(()))), "{written:?}");
    }
}
