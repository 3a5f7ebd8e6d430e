//! Makes turns from successive samples of one thread.
//!
//! The scheduler's own totals say how long it ran and queued. The rest of its time was blocked, and
//! goes to the waits that it was seen in.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use super::wait::Waits;
use crate::capture::{now, text_of};
use crate::recording::{Batch, Change, State, TaskChange, Turn};

/// A longer wait is written in parts, so that little is lost if whyidle is killed.
pub const LONGEST_TURN_NS: u64 = 500_000_000;
/// The kernel adds to a thread's queueing time only once it runs again.
const LONGEST_UNEXPLAINED_NS: u64 = 30_000_000;

#[derive(Clone, Copy, Default, PartialEq)]
struct Totals {
    running: u64,
    queued: u64,
    turns: u64,
}

pub struct Thread {
    pub pid: u32,
    tid: u32,
    folder: PathBuf,
    /// Held open, so that they fail rather than describe another thread with the same id. gVisor lacks the first.
    statistics: Option<File>,
    status: File,
    io: Option<File>,
    sampled_at: u64,
    /// Not yet taken.
    pub turns: Vec<Turn>,
    name: String,
    /// Where its code is, which changes with exec.
    image: String,
    totals: Totals,
    bytes: [u64; 3],
    /// Queueing time that was written down before the kernel had counted it.
    queued_in_advance: u64,
    written_until: u64,
    wait: Option<Turn>,
}

struct Stat {
    name: String,
    state: u8,
    image: String,
}

impl Thread {
    pub fn open(
        pid: u32,
        tid: u32,
        parent: u32,
        arrival: Change,
        batch: &mut Batch,
    ) -> Option<Self> {
        let folder = PathBuf::from(format!("/proc/{pid}/task/{tid}"));
        let mut thread = Self {
            pid,
            tid,
            statistics: File::open(folder.join("schedstat")).ok(),
            status: File::open(folder.join("stat")).ok()?,
            io: File::open(folder.join("io")).ok(),
            sampled_at: now(),
            turns: Vec::new(),
            folder,
            name: String::new(),
            image: String::new(),
            totals: Totals::default(),
            bytes: [0; 3],
            queued_in_advance: 0,
            written_until: now(),
            wait: None,
        };
        let stat = thread.stat()?;
        (thread.name, thread.image) = (stat.name, stat.image);
        (thread.totals, thread.bytes) = (thread.read_totals()?, thread.read_bytes());
        batch.tasks.push(TaskChange {
            parent,
            time: thread.written_until,
            ..thread.change(arrival)
        });
        Some(thread)
    }

    /// A new process has often called exec by the time that it is first seen.
    pub fn note_exec_unless_copy_of(&self, parent: Option<&Self>, batch: &mut Batch) {
        // gVisor gives only zeros for where the code is.
        let is_hidden = self.image.bytes().all(|digit| digit == b'0');
        if is_hidden || parent.is_none_or(|parent| parent.image != self.image) {
            batch.tasks.push(self.change(Change::Exec));
        }
    }

    /// Gives nothing once the thread is gone.
    pub fn sample(&mut self, waits: &mut Waits, batch: &mut Batch) -> Option<()> {
        let (totals, time) = (self.read_totals()?, now());
        self.sampled_at = time;
        if totals == self.totals
            && self
                .wait
                .is_some_and(|wait| wait.blocked_ns < LONGEST_TURN_NS)
        {
            self.prolong_wait(time.saturating_sub(self.written_until));
            return Some(());
        }
        let stat = self.stat()?;
        if stat.name != self.name || stat.image != self.image {
            let is_exec = stat.image != self.image && self.tid == self.pid;
            (self.name, self.image) = (stat.name, stat.image);
            batch.tasks.push(self.change(if is_exec {
                Change::Exec
            } else {
                Change::Rename
            }));
        }
        let running = totals.running.saturating_sub(self.totals.running);
        let counted = totals.queued.saturating_sub(self.totals.queued);
        let mut queued = counted.saturating_sub(std::mem::take(&mut self.queued_in_advance));
        self.totals = totals;
        let mut rest = time.saturating_sub(self.written_until + running + queued);
        let next_wait =
            (stat.state != b'R').then(|| waits.describe(self.pid, &self.folder, stat.state, batch));
        if self.wait.is_some() {
            let before = if next_wait.is_some() { rest / 2 } else { rest };
            self.prolong_wait(before);
            self.end_wait();
            rest -= before;
        } else if next_wait.is_none() && rest > LONGEST_UNEXPLAINED_NS && running == 0 {
            (queued, self.queued_in_advance) = (queued + rest, rest);
        }
        self.add_work(running, queued);
        if let Some(wait) = next_wait {
            self.wait = Some(Turn {
                tid: self.tid,
                pid: self.pid,
                start: self.written_until,
                ..wait
            });
            self.prolong_wait(rest);
        }
        Some(())
    }

    fn add_work(&mut self, running_ns: u64, queued_ns: u64) {
        if running_ns + queued_ns == 0 {
            return;
        }
        let before = self.bytes;
        self.bytes = self.read_bytes();
        let [bytes_read, bytes_written, bytes_fetched] =
            [0, 1, 2].map(|kind| self.bytes[kind].saturating_sub(before[kind]));
        self.turns.push(Turn {
            tid: self.tid,
            pid: self.pid,
            start: self.written_until,
            running_ns,
            queued_ns,
            state: State::Preempted.into(),
            bytes_read,
            bytes_written,
            bytes_fetched,
            ..Turn::default()
        });
        self.written_until += running_ns + queued_ns;
    }

    fn prolong_wait(&mut self, nanos: u64) {
        if let Some(wait) = &mut self.wait {
            wait.blocked_ns += nanos;
            self.written_until += nanos;
        }
    }

    pub fn end_wait(&mut self) {
        self.turns.extend(self.wait.take());
    }

    pub fn leave(&mut self, batch: &mut Batch) {
        self.end_wait();
        batch.tasks.push(self.change(Change::Exit));
    }

    fn change(&self, change: Change) -> TaskChange {
        TaskChange {
            change: change.into(),
            time: now(),
            tid: self.tid,
            pid: self.pid,
            host_pid: self.pid,
            name: self.name.clone(),
            ..TaskChange::default()
        }
    }

    fn read_totals(&self) -> Option<Totals> {
        let Some(statistics) = &self.statistics else {
            // The state that it is in stands for the time since the last sample.
            let elapsed = now().saturating_sub(self.sampled_at);
            return Some(Totals {
                running: self.totals.running + u64::from(self.stat()?.state == b'R') * elapsed,
                queued: 0,
                turns: self.totals.turns + 1,
            });
        };
        let mut text = [0; 80];
        let mut numbers = str::from_utf8(read(statistics, &mut text)?)
            .ok()?
            .split_whitespace();
        let mut next = || numbers.next()?.parse().ok();
        Some(Totals {
            running: next()?,
            queued: next()?,
            turns: next()?,
        })
    }

    fn read_bytes(&self) -> [u64; 3] {
        let mut buffer = [0; 512];
        let text = self
            .io
            .as_ref()
            .and_then(|io| str::from_utf8(read(io, &mut buffer)?).ok());
        let text = text.unwrap_or_default();
        let value = |key| {
            text.lines()
                .find_map(|line| line.strip_prefix(key)?.parse().ok())
        };
        ["rchar: ", "wchar: ", "read_bytes: "].map(|key| value(key).unwrap_or(0))
    }

    /// The name is between the first and the last bracket, and may be any bytes.
    fn stat(&self) -> Option<Stat> {
        const CODE_START: usize = 23;
        let mut buffer = [0; 1024];
        let text = read(&self.status, &mut buffer)?;
        let name = text.iter().position(|&byte| byte == b'(')? + 1
            ..text.iter().rposition(|&byte| byte == b')')?;
        let columns: Vec<_> = str::from_utf8(&text[name.end + 1..])
            .ok()?
            .split_whitespace()
            .collect();
        let state = *columns.first()?.as_bytes().first()?;
        (!matches!(state, b'Z' | b'X')).then_some(Stat {
            name: text_of(text.get(name)?),
            state,
            image: columns.get(CODE_START..CODE_START + 3)?.concat(),
        })
    }
}

fn read<'a>(file: &File, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    let length = file.read_at(buffer, 0).ok()?;
    buffer.get(..length)
}
