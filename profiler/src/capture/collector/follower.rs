//! Decides which running processes to take up.

use anyhow::Result;

use super::census::Census;
use super::decode::Decoder;
use super::outside_wakers::OutsideWakers;
use super::recorder::Recorder;
use crate::capture::link::Reach;
use crate::capture::selection::{Selector, Wish};
use crate::recording::{Batch, Change};

pub struct Follower {
    pub census: Census,
    selector: Selector,
    outsiders: OutsideWakers,
    /// Whose processes may be followed as outsiders; anybody's if absent.
    user: Option<u32>,
}

impl Follower {
    pub fn new(census: Census, recorder: &Recorder, reach: Reach) -> Self {
        Self {
            census,
            selector: Selector::sparing(recorder.pid),
            outsiders: OutsideWakers::default(),
            user: Some(recorder.user).filter(|&user| user != 0 && reach == Reach::Children),
        }
    }

    pub fn grant(&mut self, wish: &Wish, decoder: &Decoder) -> Result<()> {
        let mut taken = Vec::new();
        // A second pass finds whatever was forked between the first and its census.
        for _ in 0..2 {
            let mut pids = self.selector.select(wish);
            pids.retain(|&pid| !decoder.is_in_job(pid) && !taken.contains(&pid));
            self.census.follow(&pids)?;
            taken.extend(pids);
        }
        Ok(())
    }

    pub fn follow_outside_wakers(&mut self, batch: &Batch, decoder: &Decoder) -> Result<()> {
        for task in batch
            .tasks
            .iter()
            .filter(|task| task.change() == Change::Exit && task.tid == task.pid)
        {
            self.outsiders.forget(task.host_pid);
        }
        // An outsider's own clients are not the job's business.
        let turns = batch
            .turns
            .iter()
            .filter(|turn| !decoder.is_outsider(turn.pid));
        let mut followed = self.outsiders.pick(turns).into_iter();
        followed.try_for_each(|host_pid| self.census.follow_outsider(host_pid, self.user))
    }
}
