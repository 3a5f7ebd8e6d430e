//! Keeps the latest records of an endless recording, and cuts from them recordings that stand alone.

mod definitions;
mod state;

use std::collections::VecDeque;
use std::iter::once;
use std::ops::Range;
use std::time::Duration;

use prost::Message;

use super::recent_marks::RecentMarks;
use super::{Batch, Coverage, End, Mark, Recording, Rest};
use definitions::Definitions;
use state::State;

const SECOND: u64 = 1_000_000_000;
/// In a storm of events, less time is kept.
const MOST_BYTES: usize = 12 << 20;
/// A batch that is late now may have been begun this long ago.
const LOOK_BACK: u64 = 5 * SECOND;
/// Each takes some 500 bytes to analyse. Where there are more, whyidle looks back less far.
const MOST_TURNS_LOOKED_BACK: u64 = 8000;

struct Chunk {
    coverage: Coverage,
    lasting: Batch,
    rests: Vec<Rest>,
    marks: Vec<Mark>,
    turns_per_second: u64,
    /// The fleeting records, compressed.
    packed: Vec<u8>,
}

impl Chunk {
    fn pack(coverage: Coverage, mut records: Batch) -> Self {
        let mut fleeting = records.take_fleeting();
        let marks = std::mem::take(&mut fleeting.marks);
        let mut packed = zstd::bulk::compress(&fleeting.encode_to_vec(), 1).unwrap_or_default();
        packed.shrink_to_fit();
        let length = coverage.to.saturating_sub(coverage.from).max(1);
        Self {
            coverage,
            lasting: records,
            turns_per_second: fleeting.turns.len() as u64 * SECOND / length,
            rests: fleeting.rests,
            marks,
            packed,
        }
    }

    fn unpack(&self) -> Batch {
        let encoded = zstd::decode_all(&self.packed[..]).unwrap_or_default();
        let mut records = Batch::decode(&encoded[..]).unwrap_or_default();
        records.append(self.lasting.clone());
        records.marks.clone_from(&self.marks);
        records.coverage.push(self.coverage);
        records
    }
}

#[derive(Default)]
pub struct Ring {
    /// The start, mounts and disks, which are few and always wanted.
    constant: Batch,
    /// As of the oldest chunk's beginning.
    state: State,
    chunks: VecDeque<Chunk>,
    definitions: Definitions,
}

impl Ring {
    /// A native symbol, Python stack or frame that no excerpt has needed for so long is forgotten.
    pub const UNUSED_IDS_LAST: Duration = Duration::from_mins(2);

    /// `chunk` was collected during `coverage`. Chunks that end before `oldest` are let go.
    pub fn push(&mut self, mut chunk: Batch, coverage: Coverage, oldest: u64) {
        if !chunk.starts.is_empty() {
            self.constant.warnings.append(&mut chunk.warnings);
        }
        self.constant.starts.append(&mut chunk.starts);
        self.constant.mounts.append(&mut chunk.mounts);
        self.constant.disks.append(&mut chunk.disks);
        self.definitions.learn(&mut chunk, coverage);
        self.chunks.push_back(Chunk::pack(coverage, chunk));
        let size = |chunk: &Chunk| {
            chunk.packed.len() + chunk.lasting.bytes() + size_of_val(&chunk.marks[..])
        };
        let mut bytes: usize = self.chunks.iter().map(size).sum();
        while let Some(old) = self.chunks.pop_front_if(|old| {
            old.coverage.to < oldest || bytes > MOST_BYTES && old.coverage != coverage
        }) {
            bytes -= size(&old);
            self.state.advance(&old.lasting);
        }
    }

    /// All that is kept, a chunk at a time.
    pub fn replay(&mut self) -> impl Iterator<Item = Batch> {
        self.replay_from(0, |_| ())
    }

    /// No more than it takes to explain `focus`.
    pub fn excerpt(&mut self, focus: Range<u64>) -> Recording {
        let rests = || self.chunks.iter().flat_map(|chunk| &chunk.rests);
        let recent = self.recent_from(focus.start);
        let since = Rest::look_back(rests(), focus.start).min(recent);
        let looks = rests().filter(|rest| rest.to >= focus.start);
        let mut wanted: Vec<_> = looks.map(Rest::look).collect();
        wanted.retain(|look| look.start < recent);
        wanted.sort_by_key(|look| look.start);
        wanted.push(recent..u64::MAX);
        wanted.dedup_by(|next, kept| {
            let touches = next.start <= kept.end;
            if touches {
                kept.end = next.end;
            }
            touches
        });

        // The GPU's records all stay, because they say whether a job is stalled or gone.
        let thin_out = |chunk: &mut Batch| {
            let is_wanted = |start: u64, length: u64| {
                let meets = |span: &Range<u64>| start < span.end && start + length >= span.start;
                wanted.iter().any(meets)
            };
            chunk.turns.retain(|turn| {
                is_wanted(
                    turn.start,
                    turn.running_ns + turn.blocked_ns + turn.queued_ns,
                )
            });
            chunk
                .disk_requests
                .retain(|request| is_wanted(request.issued, request.latency_ns));
        };
        let mut earlier = RecentMarks::default();
        for chunk in self
            .chunks
            .iter()
            .take_while(|chunk| chunk.coverage.to <= since)
        {
            earlier.learn(&chunk.marks);
        }
        let mut records = Batch {
            marks: earlier.records(),
            ..Batch::default()
        };
        self.replay_from(since, thin_out)
            .for_each(|chunk| records.append(chunk));
        let ends = once(0).chain(wanted.iter().map(|span| span.end));
        Recording {
            focus,
            left_out: ends
                .zip(&wanted)
                .map(|(end, next)| end..next.start)
                .collect(),
            ..records.into()
        }
    }

    fn recent_from(&self, moment: u64) -> u64 {
        let furthest = moment.saturating_sub(LOOK_BACK);
        let chunks = self
            .chunks
            .iter()
            .filter(|each| each.coverage.to > furthest);
        let densest = chunks.map(|chunk| chunk.turns_per_second).max();
        let affordable = MOST_TURNS_LOOKED_BACK * SECOND / densest.unwrap_or(0).max(1);
        moment.saturating_sub(affordable).max(furthest)
    }

    /// As if whyidle had attached at the start of the chunk that holds `since`, and stopped now.
    fn replay_from(
        &mut self,
        since: u64,
        thin_out: impl Fn(&mut Batch),
    ) -> impl Iterator<Item = Batch> {
        let first = self
            .chunks
            .partition_point(|chunk| chunk.coverage.to <= since);
        let to = self.chunks.back().map_or(since, |chunk| chunk.coverage.to);
        let from = self
            .chunks
            .get(first)
            .map_or(to, |chunk| chunk.coverage.from);
        let mut state = self.state.clone();
        self.chunks
            .range(..first)
            .for_each(|chunk| state.advance(&chunk.lasting));
        let mut opening = self.constant.clone();
        opening.append(state.census(from));
        for start in &mut opening.starts {
            start.unix_seconds += from.saturating_sub(start.time) / SECOND;
            start.time = from;
        }
        let mut closing = Batch::default();
        closing.ends.push(End {
            time: to,
            ..End::default()
        });

        let definitions = &mut self.definitions;
        definitions.start_over();
        let chunks = self.chunks.range(first..).map(move |chunk| {
            let mut records = chunk.unpack();
            thin_out(&mut records);
            definitions.add_to(&mut records);
            records
        });
        once(opening).chain(chunks).chain(once(closing))
    }
}
