//! Cuts a recording into parts that stand alone, so that any length is read in bounded memory.

use std::collections::{HashSet, VecDeque};
use std::io::{self, Read};
use std::ops::Range;

use super::carried::Carried;
use super::{Batch, Chunks, Coverage, Rest, TaskChange};

/// On both sides. Longer than it takes for a thread that is still blocked to be heard of.
const MARGIN_NS: u64 = 6_000_000_000;
/// Of fleeting records in memory.
const USUAL_BYTES: usize = 32 << 20;
const MOST_BYTES: usize = 256 << 20;
const MOST_GPUS: usize = 256;
const MOST_LASTING_RECORDS: usize = 2_000_000;

/// A whole recording, or a part of one with some time before and after it.
#[derive(Debug)]
pub struct Recording {
    pub records: Batch,
    /// Bytes that were part of no sound chunk.
    pub skipped_bytes: u64,
    /// The time that it answers for.
    pub focus: Range<u64>,
    /// Of what came before, it has only the records that still matter.
    pub known_from: u64,
    /// In order: stretches without the threads' turns, which nothing in the focus depends on.
    pub left_out: Vec<Range<u64>>,
}

impl Recording {
    pub fn is_last(&self) -> bool {
        self.focus.end == u64::MAX
    }
}

impl From<Batch> for Recording {
    fn from(records: Batch) -> Self {
        Self {
            records,
            skipped_bytes: 0,
            focus: 0..u64::MAX,
            known_from: 0,
            left_out: Vec::new(),
        }
    }
}

/// Gives one part at least. Each has the threads of the one before, in the same order.
pub struct Parts<R> {
    chunks: Chunks<R>,
    usual_bytes: usize,
    lasting: Batch,
    carried: Carried,
    /// Each with the time by which it was collected.
    recent: VecDeque<(u64, Batch)>,
    /// Of `recent`: all, and those that no part has had yet.
    bytes: usize,
    new_bytes: usize,
    tids: HashSet<u32>,
    uuids: HashSet<String>,
    /// Of the latest change of a task that a part has had.
    settled_until: u64,
    known_from: u64,
    focus_from: u64,
    time: u64,
    /// It ended the recording early.
    pub error: Option<io::Error>,
}

impl<R: Read> Parts<R> {
    pub fn new(chunks: Chunks<R>) -> Self {
        Self::of_size(chunks, USUAL_BYTES)
    }

    pub fn of_size(chunks: Chunks<R>, usual_bytes: usize) -> Self {
        Self {
            chunks,
            usual_bytes,
            lasting: Batch::default(),
            carried: Carried::default(),
            recent: VecDeque::new(),
            bytes: 0,
            new_bytes: 0,
            tids: HashSet::new(),
            uuids: HashSet::new(),
            settled_until: 0,
            known_from: 0,
            focus_from: 0,
            time: 0,
            error: None,
        }
    }

    pub fn next_part(&mut self) -> Recording {
        loop {
            match self.chunks.read() {
                Ok(Some(chunk)) => self.add(chunk),
                ending => {
                    self.error = ending.err();
                    return self.cut(u64::MAX, u64::MAX);
                }
            }
            let began = self
                .recent
                .front()
                .map_or(0, |&(time, _)| time)
                .max(self.focus_from);
            let margin = MARGIN_NS.min(self.time.saturating_sub(began) / 3);
            let to = self.time - margin;
            if !self.lasting.ends.is_empty() {
                // The rest belongs to the last part.
            } else if self.bytes >= MOST_BYTES && margin > 0 {
                return self.cut(to, to);
            } else if self.new_bytes >= self.usual_bytes && margin == MARGIN_NS {
                let rests = self.recent.iter().flat_map(|(_, chunk)| &chunk.rests);
                return self.cut(to, Rest::look_back(rests, to).min(to - margin));
            }
        }
    }

    fn add(&mut self, mut chunk: Batch) {
        for coverage in std::mem::take(&mut chunk.coverage) {
            self.time = self.time.max(coverage.to.min(u64::MAX - 1));
            self.cover(coverage);
        }
        let mut fleeting = chunk.take_fleeting();
        let readings = fleeting.gpus.len();
        fleeting.gpus.retain(|gpu| {
            self.uuids.contains(&gpu.uuid)
                || self.uuids.len() < MOST_GPUS && self.uuids.insert(gpu.uuid.clone())
        });
        if fleeting.gpus.len() < readings {
            self.warn(&format!(
                "the recording has more than {MOST_GPUS} GPUs, and the rest were left out"
            ));
        }
        if self.bytes >= 2 * MOST_BYTES {
            self.warn("the recording has more events at one moment than whyidle can hold, and some were left out");
        } else if !fleeting.is_empty() {
            let bytes = fleeting.bytes() + size_of::<Batch>();
            (self.bytes, self.new_bytes) = (self.bytes + bytes, self.new_bytes + bytes);
            self.recent.push_back((self.time, fleeting));
        }
        if self.lasting.len() + chunk.len() > MOST_LASTING_RECORDS {
            self.lasting
                .ends
                .extend(chunk.ends.first().filter(|_| self.lasting.ends.is_empty()));
            return self.warn(&format!("the recording has more than {MOST_LASTING_RECORDS} records of threads, files and functions, so later ones have no names. Record a shorter run"));
        }
        for task in &mut chunk.tasks {
            task.time = task.time.max(self.settled_until);
            self.tids.insert(task.tid);
        }
        self.lasting.append(chunk);
    }

    fn cover(&mut self, coverage: Coverage) {
        let known = self.lasting.coverage.len();
        match self.lasting.coverage.last_mut() {
            Some(last) if last.to == coverage.from => last.to = coverage.to,
            _ if known < MOST_LASTING_RECORDS => self.lasting.coverage.push(coverage),
            _ => {}
        }
    }

    fn warn(&mut self, warning: &str) {
        if !self
            .lasting
            .warnings
            .iter()
            .rev()
            .take(3)
            .any(|said| said == warning)
        {
            self.lasting.warnings.push(warning.to_owned());
        }
    }

    /// Gives the part that ends at `to`, and lets go of the chunks from before `kept_from`.
    fn cut(&mut self, to: u64, kept_from: u64) -> Recording {
        let mut records = self.carried.records();
        records.reserve_for(self.recent.iter().map(|(_, chunk)| chunk));
        let known_from = self.known_from;
        while let Some((time, old)) = self.recent.pop_front_if(|&mut (time, _)| time <= kept_from) {
            self.carried.learn(&old);
            self.known_from = time;
            self.bytes -= old.bytes() + size_of::<Batch>();
            records.append(old);
        }
        for (_, chunk) in &self.recent {
            records.append(chunk.clone());
        }
        if to == u64::MAX {
            records.append(std::mem::take(&mut self.lasting));
        } else {
            self.settle_threads(&records);
            records.append(self.lasting.clone());
        }
        self.new_bytes = 0;
        Recording {
            records,
            skipped_bytes: self.chunks.skipped_bytes,
            focus: std::mem::replace(&mut self.focus_from, to)..to,
            known_from,
            left_out: Vec::new(),
        }
    }

    /// A thread whose fork was lost has to keep its place among the others too.
    fn settle_threads(&mut self, records: &Batch) {
        let turns = records
            .turns
            .iter()
            .map(|turn| (turn.tid, turn.pid, turn.start));
        let calls = records
            .cuda_calls
            .iter()
            .map(|call| (call.tid, call.pid, call.time));
        let mut previous = None;
        for (tid, pid, time) in turns.chain(calls) {
            if previous.replace(tid) != Some(tid) && self.tids.insert(tid) {
                self.lasting.tasks.push(TaskChange {
                    time: time.max(self.settled_until),
                    tid,
                    pid,
                    host_pid: pid,
                    name: format!("thread {tid}"),
                    ..TaskChange::default()
                });
            }
        }
        self.settled_until = self
            .lasting
            .tasks
            .iter()
            .map(|task| task.time)
            .max()
            .unwrap_or(0);
    }
}
