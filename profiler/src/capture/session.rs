//! Runs one job from start to end, writing down what the collector and NVML report.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use tokio::io::AsyncWriteExt;
use tokio::net::unix::OwnedReadHalf;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::inspect::Inspectors;
use super::link::{self, Prompt};
use super::nvml::Sampler;
use super::signals::Relay;
use super::{Destination, Job, job, now, own_cpu_ns};
use crate::recording::{Batch, Coverage, End, Start, Writer};

const CHUNK_INTERVAL: Duration = Duration::from_secs(1);
/// NVML reports a window only after it has ended.
const LAST_NVML_WINDOW: Duration = Duration::from_millis(250);
const COLLECTOR_PATIENCE: Duration = Duration::from_secs(10);

pub struct Plan {
    pub job: Job,
    pub prompt: Prompt,
    /// Where the dynamic loader would not find the wanted NVML by itself.
    pub nvml_library: Option<PathBuf>,
}

pub struct Recorded {
    pub exit_status: u8,
    /// A recording that could not be written to its end does not stop the job.
    pub write_error: Option<io::Error>,
}

/// An error means that the job was not started.
pub fn record(plan: &Plan, destination: &mut Destination) -> Result<Recorded> {
    let runtime = super::runtime()?;
    let recorded = runtime.block_on(supervise(plan, destination));
    runtime.shutdown_background();
    recorded
}

async fn supervise(plan: &Plan, destination: &mut Destination) -> Result<Recorded> {
    let (batches, incoming) = mpsc::channel(64);
    let mut sampler = Sampler::start(plan.nvml_library.clone(), batches.clone());
    // Before sudo asks for a password that a missing driver would make pointless.
    sampler.started_within(Duration::from_millis(20)).await?;
    let (stream, mut first) = link::open(plan.prompt).await?;
    sampler.wait_for_start().await?;
    let relay = Relay::start()?;

    first.starts.push(describe_start(&plan.job));
    let mut child = plan.job.start()?;
    relay.direct_to(child.id());

    let (from_collector, mut to_collector) = stream.into_split();
    let collector = tokio::spawn(forward(from_collector, batches.clone()));
    let file = destination.claim();
    let writer = tokio::task::spawn_blocking(move || write_chunks(file?, first, incoming));

    let exit_status = job::shell_status(child.wait().await?);
    let time = now();
    relay.direct_to(None);
    let _ = to_collector.shutdown().await;
    sleep(LAST_NVML_WINDOW).await;
    sampler.stop().await;
    let collector_cpu_ns = timeout(COLLECTOR_PATIENCE, collector).await;

    let mut last = Batch::default();
    let collector_cpu_ns = collector_cpu_ns.ok().and_then(Result::ok).flatten();
    if collector_cpu_ns.is_none() {
        let warning = "the collector stopped before the job did, so later events are missing";
        last.warnings.push(warning.to_owned());
    }
    last.ends.push(End {
        time,
        exit_status: exit_status.into(),
        own_cpu_ns: own_cpu_ns() + collector_cpu_ns.unwrap_or(0),
    });
    let _ = batches.send(last).await;
    Ok(Recorded {
        exit_status,
        write_error: writer.await.unwrap_or_else(|error| Err(error.into())).err(),
    })
}

fn describe_start(job: &Job) -> Start {
    let kernel_says = |name| {
        let text = std::fs::read_to_string(format!("/proc/sys/kernel/{name}"));
        text.unwrap_or_default().trim().to_owned()
    };
    Start {
        time: now(),
        unix_seconds: SystemTime::UNIX_EPOCH
            .elapsed()
            .unwrap_or_default()
            .as_secs(),
        command: job.command_line(),
        host: kernel_says("hostname"),
        kernel: kernel_says("osrelease"),
        whyidle_version: env!("CARGO_PKG_VERSION").to_owned(),
    }
}

/// Gives the collector's CPU time, which is in its last message, or nothing if it died.
async fn forward(mut collector: OwnedReadHalf, batches: mpsc::Sender<Batch>) -> Option<u64> {
    let inspectors = Inspectors::start(&batches);
    loop {
        let mut message = link::receive(&mut collector).await.ok()?;
        inspectors.show(&mut message.batch);
        // After a write error there is no receiver, but the collector must not be left blocked.
        let _ = batches.send(message.batch).await;
        if message.cpu_ns != 0 {
            inspectors.stop().await;
            return Some(message.cpu_ns);
        }
    }
}

/// Ends with the batch that holds the [`End`] record.
fn write_chunks(file: File, first: Batch, mut incoming: mpsc::Receiver<Batch>) -> io::Result<()> {
    let mut writer = Writer::new(file)?;
    let mut from = now();
    writer.append(first)?;
    let mut pending = Batch::default();
    while let Some(batch) = incoming.blocking_recv() {
        pending.append(batch);
        let (to, is_last) = (now(), !pending.ends.is_empty());
        if is_last || Duration::from_nanos(to - from) >= CHUNK_INTERVAL {
            pending.coverage.push(Coverage { from, to });
            from = to;
            writer.append(std::mem::take(&mut pending))?;
        }
        if is_last {
            break;
        }
    }
    Ok(())
}
