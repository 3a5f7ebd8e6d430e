//! An endless stream of records about every GPU job on the node.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::attach::{Search, Targets};
use super::now;
use super::session::{Plan, Session};
use super::signals::Endings;
use crate::recording::{Batch, Coverage};

const PATIENCE: Duration = Duration::from_millis(100);
/// Long enough for the answer to arrive.
const ASK_AHEAD_NS: u64 = 250_000_000;

pub enum News {
    Nothing,
    Chunk(Box<Batch>, Coverage),
    /// A signal asked whyidle to stop.
    Ended,
}

pub struct Feed {
    session: Session,
    search: Search,
    endings: Endings,
    incoming: mpsc::Receiver<Batch>,
    pending: Batch,
    interval_ns: u64,
    from: u64,
    has_asked: bool,
}

impl Feed {
    pub async fn open(plan: &Plan, interval: Duration) -> Result<Self> {
        let mut session = Session::open(plan, None, Vec::new()).await?;
        let (pending, incoming) = session.take_records().context("the records have gone")?;
        Ok(Self {
            session,
            search: Search::default(),
            endings: Endings::catch()?,
            incoming,
            pending,
            interval_ns: interval.as_nanos() as u64,
            from: now(),
            has_asked: false,
        })
    }

    /// Returns within a tenth of a second.
    pub async fn next(&mut self) -> Result<News> {
        ensure!(
            !self.session.has_lost_its_source(),
            "the collector has stopped. Look for it in dmesg, and start whyidle again"
        );
        self.search.keep_up(&Targets::GpuUsers, &self.session);
        let until = Instant::now() + PATIENCE;
        loop {
            tokio::select! {
                Some(batch) = self.incoming.recv() => self.pending.append(batch),
                () = self.endings.next() => return Ok(News::Ended),
                () = sleep_until(until) => break,
            }
        }
        let (from, to) = (self.from, now());
        if !self.has_asked && to + ASK_AHEAD_NS >= from + self.interval_ns {
            self.session.bring_up_to_date();
            self.has_asked = true;
        } else if to >= from + self.interval_ns {
            (self.from, self.has_asked) = (to, false);
            return Ok(News::Chunk(
                Box::new(std::mem::take(&mut self.pending)),
                Coverage { from, to },
            ));
        }
        Ok(News::Nothing)
    }
}
