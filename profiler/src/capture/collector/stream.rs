//! The collector's loop: events go out, and wishes come in.

use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::mpsc;

use super::decode::Decoder;
use super::follower::Follower;
use super::kernel_stacks::KernelStacks;
use super::probes::Probes;
use super::recorder::Recorder;
use super::uprobes::Attacher;
use crate::capture::inspect::Inspectors;
use crate::capture::link::{self, Message, Reach};
use crate::capture::meter::Meter;
use crate::capture::selection::{Request, Wish};
use crate::capture::{Detail, now, own_cpu_ns};
use crate::recording::{Batch, Turn};

const DRAIN_INTERVAL: Duration = Duration::from_millis(200);
/// Keeps one message to a few megabytes.
const MOST_EVENTS_AT_ONCE: usize = 20_000;
/// A long recording is analysed in parts, and each has to know of the waits that outlast it.
const CENSUS_INTERVAL: Duration = Duration::from_secs(4);
const LONG_TURN_NS: u64 = 1_000_000_000;
/// Jobs come and go, and each has files of its own to be named.
const FILE_LIMIT_RENEWAL: Duration = Duration::from_hours(1);

pub async fn serve(
    mut probes: Probes,
    mut to_recorder: link::Sender,
    mut wishes: mpsc::Receiver<Wish>,
    recorder: Recorder,
    reach: Reach,
    mut meter: Meter,
) -> Result<()> {
    let (attacher, mut attached) = Attacher::start(probes.uprobes);
    let mut decoder = Decoder::new(KernelStacks::new(probes.stacks), probes.counters, attacher);
    let mut follower = Follower::new(probes.census, &recorder, reach);
    // SAFETY: it owns the descriptor, which is never replaced.
    let recorders_exit =
        unsafe { AsyncFd::register_with_interest(recorder.pidfd, Interest::READABLE) }?;
    // Only root may look into a process that is not its own descendant.
    let (findings, mut found) = mpsc::channel(64);
    let mut inspectors = (reach == Reach::Anybody).then(|| Inspectors::start(&findings, true));
    // SAFETY: the ring buffer owns its descriptor and is never replaced.
    let mut events = unsafe { AsyncFd::register_with_interest(probes.events, Interest::READABLE) }?;
    let (mut backlog, mut hung_up, mut detail) = (false, false, Detail::Auto);
    let (mut last_census, mut last_renewal) = (Instant::now(), Instant::now());
    loop {
        let mut batch = Batch::default();
        let (mut outcome, mut is_asked_for_turns) = (Ok(()), false);
        tokio::select! {
            biased;
            // Its socket may live on in another process.
            _ = recorders_exit.readable() => return Ok(()),
            wish = wishes.recv(), if !hung_up => match wish.map(|wish| (wish.request(), wish)) {
                Some((Request::FullDetail, _)) => detail = Detail::Full,
                Some((Request::Step, wish)) => decoder.marks.step = wish.step,
                Some((Request::Endless, _)) => {
                    if let Some(inspectors) = &mut inspectors {
                        inspectors.is_endless = true;
                    }
                }
                Some((Request::UnfinishedTurns, _)) => is_asked_for_turns = true,
                Some((Request::Follow, wish)) if reach == Reach::Anybody => {
                    outcome = follower.grant(&wish, &decoder);
                }
                Some(_) => {}
                None => (hung_up, is_asked_for_turns) = (true, true),
            },
            () = std::future::ready(()), if backlog => {}
            ready = events.readable_mut() => ready?.clear_ready(),
            () = tokio::time::sleep(DRAIN_INTERVAL) => {}
        }
        let is_routine =
            !hung_up && !is_asked_for_turns && last_census.elapsed() >= CENSUS_INTERVAL;
        if is_asked_for_turns || is_routine {
            last_census = Instant::now();
            outcome = outcome.and(follower.census.send_unfinished_turns());
        }
        if reach == Reach::Anybody && last_renewal.elapsed() >= FILE_LIMIT_RENEWAL {
            last_renewal = Instant::now();
            let _ = probes.files_named.set(0, 0, 0);
        }
        backlog = (0..MOST_EVENTS_AT_ONCE).all(|_| {
            let event = events.get_mut().next();
            event
                .map(|event| decoder.decode(&event, &mut batch))
                .is_some()
        });
        batch
            .turns
            .retain(|turn| !(is_routine && is_brief_so_far(turn)));
        if (is_asked_for_turns || is_routine) && !backlog {
            decoder.marks.add_unfinished(now(), &mut batch);
        }
        decoder.count_losses(&mut batch);
        decoder.count_hits(detail);
        let _ = probes
            .rate_limit
            .count(batch.turns.len() + batch.disk_requests.len(), detail);
        for member in batch.disks.iter().flat_map(|disk| &disk.members) {
            // A stacked device passes I/O on without making requests of its own.
            let _ = probes.disks.insert(member, 0, 0);
        }
        if let Err(error) = outcome.and(follower.follow_outside_wakers(&batch, &decoder)) {
            batch.warnings.push(format!(
                "some running threads could not be taken up: {error:#}"
            ));
        }
        if let Some(inspectors) = &mut inspectors {
            inspectors.show(&mut batch, detail);
        }
        // A job that goes on would keep a backlog going too.
        let is_last = hung_up && (!backlog || batch.turns.iter().any(|turn| turn.unfinished));
        if let Some(inspectors) = inspectors.take_if(|_| is_last) {
            stop(inspectors, &mut found, &mut batch).await;
        }
        while let Ok(news) = found.try_recv().or_else(|_| attached.try_recv()) {
            decoder.marks.note_off_periods(&news.marks);
            batch.append(news);
        }
        meter.read(is_last, &mut batch);
        let cpu_ns = if is_last { own_cpu_ns().max(1) } else { 0 };
        to_recorder
            .send(&Message {
                batch,
                failure: None,
                cpu_ns,
            })
            .await?;
        if is_last {
            return Ok(());
        }
    }
}

/// Keeps taking their findings meanwhile, since they would block on a full channel.
async fn stop(inspectors: Inspectors, found: &mut mpsc::Receiver<Batch>, batch: &mut Batch) {
    let mut stopped = std::pin::pin!(inspectors.stop());
    while let Some(findings) =
        tokio::select! { () = &mut stopped => None, findings = found.recv() => findings }
    {
        batch.append(findings);
    }
}

fn is_brief_so_far(turn: &Turn) -> bool {
    turn.unfinished && turn.running_ns + turn.blocked_ns + turn.queued_ns < LONG_TURN_NS
}
