//! The collector's loop: events go out, and wishes come in.

use std::time::Duration;

use anyhow::Result;
use nix::sys::socket::UnixCredentials;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::net::UnixStream;
use tokio::sync::mpsc;

use super::census::Census;
use super::decode::Decoder;
use super::guests::Guests;
use super::kernel_stacks::KernelStacks;
use super::probes::Probes;
use super::uprobes::Attacher;
use crate::capture::inspect::Inspectors;
use crate::capture::link::{self, Message, Reach};
use crate::capture::own_cpu_ns;
use crate::capture::selection::{Selector, Wish};
use crate::recording::{Batch, Change};

const DRAIN_INTERVAL: Duration = Duration::from_millis(100);
/// Keeps one message to a few megabytes.
const MOST_EVENTS_AT_ONCE: usize = 50_000;

/// Decides which running processes to take up.
struct Recruiter {
    census: Census,
    selector: Selector,
    guests: Guests,
    /// Whose processes may be guests; anybody's if absent.
    host: Option<u32>,
}

impl Recruiter {
    fn grant(&mut self, wish: &Wish, decoder: &Decoder) -> Result<()> {
        let mut taken = Vec::new();
        // A second look finds whatever was forked between the first and its census.
        for _ in 0..2 {
            let mut pids = self.selector.select(wish);
            pids.retain(|&pid| !decoder.is_in_job(pid) && !taken.contains(&pid));
            self.census.follow(&pids)?;
            taken.extend(pids);
        }
        Ok(())
    }

    fn invite_guests(&mut self, batch: &Batch, decoder: &Decoder) -> Result<()> {
        for task in batch
            .tasks
            .iter()
            .filter(|task| task.change() == Change::Exit && task.tid == task.pid)
        {
            self.guests.forget(task.host_pid);
        }
        // A guest's own clients are not the job's business.
        let turns = batch
            .turns
            .iter()
            .filter(|turn| !decoder.is_guest(turn.pid));
        let mut invited = self.guests.invite(turns).into_iter();
        invited.try_for_each(|host_pid| self.census.follow_guest(host_pid, self.host))
    }
}

pub async fn serve(
    mut probes: Probes,
    stream: UnixStream,
    recorder: UnixCredentials,
    reach: Reach,
) -> Result<()> {
    let (attacher, mut attached) = Attacher::start(probes.cuda);
    let mut decoder = Decoder::new(KernelStacks::new(probes.stacks), probes.counters, attacher);
    let mut recruiter = Recruiter {
        census: probes.census,
        selector: Selector::sparing(recorder.pid() as u32),
        guests: Guests::default(),
        host: Some(recorder.uid()).filter(|&user| user != 0 && reach == Reach::Children),
    };
    // Only root may look into a process that is not its own descendant.
    let (findings, mut found) = mpsc::channel(64);
    let mut inspectors = (reach == Reach::Anybody).then(|| Inspectors::start(&findings));
    inspectors
        .iter()
        .for_each(Inspectors::name_symbols_from_now);
    let (from_recorder, mut to_recorder) = stream.into_split();
    let mut wishes = link::incoming::<Wish>(from_recorder);
    // SAFETY: the ring buffer owns its descriptor and is never replaced.
    let mut events = unsafe { AsyncFd::register_with_interest(probes.events, Interest::READABLE) }?;
    let (mut backlog, mut hung_up) = (false, false);
    loop {
        let mut batch = Batch::default();
        let mut outcome = Ok(());
        tokio::select! {
            biased;
            wish = wishes.recv(), if !hung_up => match wish {
                Some(wish) if wish.unfinished_turns => outcome = recruiter.census.send_unfinished_turns(),
                Some(wish) if reach == Reach::Anybody => outcome = recruiter.grant(&wish, &decoder),
                Some(_) => {}
                None => (hung_up, outcome) = (true, recruiter.census.send_unfinished_turns()),
            },
            Some(news) = attached.recv() => batch = news,
            () = std::future::ready(()), if backlog => {}
            ready = events.readable_mut() => ready?.clear_ready(),
            () = tokio::time::sleep(DRAIN_INTERVAL) => {}
        }
        backlog = (0..MOST_EVENTS_AT_ONCE).all(|_| {
            let event = events.get_mut().next();
            event
                .map(|event| decoder.decode(&event, &mut batch))
                .is_some()
        });
        decoder.count_losses(&mut batch);
        for member in batch.disks.iter().flat_map(|disk| &disk.members) {
            // A stacked device passes I/O on without making requests of its own.
            let _ = probes.disks.insert(member, 0, 0);
        }
        if let Err(error) = outcome.and(recruiter.invite_guests(&batch, &decoder)) {
            batch.warnings.push(format!(
                "some running threads could not be taken up: {error:#}"
            ));
        }
        if let Some(inspectors) = &inspectors {
            inspectors.show(&mut batch);
        }
        // A job that goes on would keep a backlog going too.
        let is_last = hung_up && (!backlog || batch.turns.iter().any(|turn| turn.unfinished));
        if let Some(inspectors) = inspectors.take_if(|_| is_last) {
            let mut stopped = std::pin::pin!(inspectors.stop());
            while let Some(findings) =
                tokio::select! { () = &mut stopped => None, findings = found.recv() => findings }
            {
                batch.append(findings);
            }
        }
        while let Ok(findings) = found.try_recv() {
            batch.append(findings);
        }
        let cpu_ns = if is_last { own_cpu_ns().max(1) } else { 0 };
        link::send(
            &mut to_recorder,
            &Message {
                batch,
                failure: None,
                cpu_ns,
            },
        )
        .await?;
        if is_last {
            return Ok(());
        }
    }
}
