//! Cuts excerpts that stand alone from a file or a ring, so that any length is analysed in bounded memory.

use std::collections::{HashSet, VecDeque};
use std::iter::once;
use std::ops::Range;

use super::carried::Carried;
use super::excerpt::Excerpt;
use super::many_files::ManyFiles;
use super::part::Part;
use super::reader::Source;
use super::records::{Batch, Coverage, End, OffPeriod, Start, TaskChange};
use super::ring::Ring;
use super::short_threads::ShortThreads;

const SECOND: u64 = 1_000_000_000;
/// On both sides. Longer than it takes for a thread that is still blocked to be heard of.
const MARGIN_NS: u64 = 6 * SECOND;
/// In a live view. A batch that is late now may have been begun this long ago.
const LIVE_MARGIN_NS: u64 = 5 * SECOND;
/// Each takes some 500 bytes to analyse. Where there are more, the margin is shorter.
const MOST_TURNS_IN_LIVE_MARGIN: u64 = 8000;
/// Of fleeting records in memory.
pub const USUAL_EXCERPT_BYTES: usize = 32 << 20;
const MOST_BYTES: usize = 256 << 20;
/// Where memory is short: an excerpt's bytes, and those in a second of a storm.
const SMALL_EXCERPT_BYTES: usize = 12 << 20;
const STORM_BYTES: f64 = 1e6;
const MOST_GPUS: usize = 256;
const MOST_LASTING_RECORDS: usize = 2_000_000;

/// Each excerpt has the threads of the one before, in the same order.
#[derive(Default)]
pub struct Cutter {
    wanted: Part,
    is_short_of_memory: bool,
    short_threads: ShortThreads,
    many_files: ManyFiles,
    /// In order: stretches whose turns and disk requests are not wanted.
    left_out: Vec<Range<u64>>,
    lasting: Batch,
    carried: Carried,
    /// Each with the time by which it was collected.
    recent: VecDeque<(u64, Batch)>,
    /// Of `recent`: all, and those that no excerpt has had yet.
    bytes: usize,
    new_bytes: usize,
    tids: HashSet<u32>,
    uuids: HashSet<String>,
    /// Of the latest change of a task that an excerpt has had.
    settled_until: u64,
    known_from: u64,
    focus_from: u64,
    time: u64,
}

impl Cutter {
    pub fn of(wanted: Part, is_short_of_memory: bool) -> Self {
        Self {
            wanted,
            is_short_of_memory,
            ..Self::default()
        }
    }

    fn part(&self) -> Range<u64> {
        let start = self.lasting.starts.first();
        start.map_or(0..u64::MAX, |start| self.wanted.within(start))
    }

    /// Cuts a file into excerpts of about `usual_bytes`, one for each call. The last has all the rest.
    pub fn next(&mut self, chunks: &mut impl Source, usual_bytes: usize) -> Excerpt {
        loop {
            let mut excerpt = self.next_of_whole(chunks, usual_bytes);
            let part = excerpt.part.clone();
            if excerpt.focus.end > part.start || excerpt.is_last() {
                let start = excerpt.records.starts.first();
                excerpt.known_from = excerpt.known_from.max(start.map_or(0, Start::known_from));
                excerpt.focus.start = excerpt.focus.start.max(part.start).min(excerpt.focus.end);
                excerpt.skipped_bytes = chunks.skipped_bytes();
                return excerpt;
            }
        }
    }

    fn next_of_whole(&mut self, chunks: &mut impl Source, usual_bytes: usize) -> Excerpt {
        loop {
            let end = self.part().end;
            let chunk = (self.time <= end.saturating_add(MARGIN_NS)).then(|| chunks.next());
            let Some(chunk) = chunk.flatten() else {
                break std::mem::take(self).finish_part();
            };
            self.add(chunk);
            let began = self
                .recent
                .front()
                .map_or(0, |&(time, _)| time)
                .max(self.focus_from);
            let margin = MARGIN_NS.min(self.time.saturating_sub(began) / 3);
            let to = self.time - margin;
            let is_storm = self.bytes as f64
                >= STORM_BYTES * (self.time.saturating_sub(began) / SECOND) as f64;
            let (usual_bytes, most_bytes) = match (self.is_short_of_memory, is_storm) {
                (false, _) => (usual_bytes, MOST_BYTES),
                (true, false) => (SMALL_EXCERPT_BYTES, MOST_BYTES),
                (true, true) => (SMALL_EXCERPT_BYTES, SMALL_EXCERPT_BYTES),
            };
            if !self.lasting.ends.is_empty() || to >= end {
                // The rest belongs to the last excerpt.
            } else if self.bytes >= most_bytes && margin > 0 {
                break self.cut(to, to);
            } else if self.new_bytes >= usual_bytes && margin == MARGIN_NS {
                let off_periods = self.recent.iter().flat_map(|(_, chunk)| &chunk.off_periods);
                break self.cut(to, OffPeriod::needed_from(off_periods, to).min(to - margin));
            }
        }
    }

    /// A part that ends before its recording does is like a recording that was stopped then.
    fn finish_part(mut self) -> Excerpt {
        let end = self.part().end;
        let recorded_until = self.lasting.ends.first().map_or(self.time, |end| end.time);
        if end < recorded_until {
            self.lasting.ends = vec![End {
                time: end,
                goes_on: true,
                ..End::default()
            }];
        } else {
            self.wanted.to = None;
        }
        let end = self.part().end;
        self.finish(end)
    }

    /// Cuts from a ring no more than it takes to explain `focus`.
    pub fn latest(ring: &mut Ring, focus: Range<u64>) -> Excerpt {
        let furthest = focus.start.saturating_sub(LIVE_MARGIN_NS);
        let affordable =
            MOST_TURNS_IN_LIVE_MARGIN * SECOND / ring.most_turns_per_second(furthest).max(1);
        let recent = focus.start.saturating_sub(affordable).max(furthest);
        let off_periods = ring.off_periods().filter(|off| off.to >= focus.start);
        let mut wanted: Vec<_> = off_periods
            .map(OffPeriod::on_period)
            .filter(|on| on.start < recent)
            .collect();
        wanted.sort_by_key(|on| on.start);
        wanted.push(recent..u64::MAX);
        let ends = once(0).chain(wanted.iter().map(|span| span.end));
        let between = ends.zip(&wanted).map(|(end, next)| end..next.start);
        let mut cutter = Self {
            left_out: between.filter(|span| !span.is_empty()).collect(),
            focus_from: focus.start,
            ..Self::default()
        };
        let since = OffPeriod::needed_from(ring.off_periods(), focus.start).min(recent);
        for marks in ring.marks_before(since) {
            cutter.carried.marks.learn(marks);
        }
        ring.replay_from(since).for_each(|chunk| cutter.add(chunk));
        cutter.finish(focus.end)
    }

    fn add(&mut self, mut chunk: Batch) {
        for coverage in std::mem::take(&mut chunk.coverage) {
            self.time = self.time.max(coverage.to.min(u64::MAX - 1));
            self.cover(coverage);
        }
        if self.short_threads.merge(&mut chunk) {
            self.warn(&format!("the job started more than {} short-lived threads and processes, so later ones with the same name and parent count as one", ShortThreads::MOST_APART));
        }
        self.many_files.merge(&mut chunk);
        let mut fleeting = chunk.take_fleeting();
        self.thin_out(&mut fleeting);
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

    /// The GPU's records all stay, because they say whether a job is stalled or gone.
    fn thin_out(&self, chunk: &mut Batch) {
        let is_wanted = |start: u64, length: u64| {
            let holds =
                |span: &Range<u64>| span.start <= start && start.saturating_add(length) < span.end;
            !self.left_out.iter().any(holds)
        };
        if !self.left_out.is_empty() {
            chunk.turns.retain(|turn| {
                is_wanted(
                    turn.start,
                    turn.running_ns + turn.blocked_ns + turn.queued_ns,
                )
            });
            chunk.turns.shrink_to_fit();
            chunk
                .disk_requests
                .retain(|request| is_wanted(request.issued, request.latency_ns));
        }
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

    /// Gives the excerpt that ends at `to`, and lets go of the chunks from before `kept_from`.
    fn cut(&mut self, to: u64, kept_from: u64) -> Excerpt {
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
        self.settle_threads(&records);
        records.append(self.lasting.clone());
        self.new_bytes = 0;
        Excerpt {
            focus: std::mem::replace(&mut self.focus_from, to)..to,
            part: self.part(),
            known_from,
            ..records.into()
        }
    }

    fn finish(self, to: u64) -> Excerpt {
        let part = self.part();
        let mut records = self.carried.records();
        records.reserve_for(self.recent.iter().map(|(_, chunk)| chunk));
        for (_, chunk) in self.recent {
            records.append(chunk);
        }
        records.append(self.lasting);
        Excerpt {
            focus: self.focus_from..to,
            part,
            known_from: self.known_from,
            left_out: self.left_out,
            ..records.into()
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
