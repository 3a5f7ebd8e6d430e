//! Decides which running processes to take up.

use anyhow::Result;
use nix::sys::socket::UnixCredentials;

use super::census::Census;
use super::decode::Decoder;
use super::guests::Guests;
use crate::capture::link::Reach;
use crate::capture::selection::{Selector, Wish};
use crate::recording::{Batch, Change};

pub struct Recruiter {
    pub census: Census,
    selector: Selector,
    guests: Guests,
    /// Whose processes may be guests; anybody's if absent.
    host: Option<u32>,
}

impl Recruiter {
    pub fn new(census: Census, recorder: UnixCredentials, reach: Reach) -> Self {
        Self {
            census,
            selector: Selector::sparing(recorder.pid() as u32),
            guests: Guests::default(),
            host: Some(recorder.uid()).filter(|&user| user != 0 && reach == Reach::Children),
        }
    }

    pub fn grant(&mut self, wish: &Wish, decoder: &Decoder) -> Result<()> {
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

    pub fn invite_guests(&mut self, batch: &Batch, decoder: &Decoder) -> Result<()> {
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
