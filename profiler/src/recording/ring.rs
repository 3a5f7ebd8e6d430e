//! Keeps the latest records of an endless recording, and cuts from them recordings that stand alone.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::hash::Hash;

use prost::Message;

use super::{
    Batch, Change, Coverage, End, File, KernelStack, NativeSymbol, Outsider, Peer, PythonFrame,
    PythonStack, Rest, Start, TaskChange,
};

/// Of each kind. Beyond it, those that have gone unused for longest are forgotten.
const MOST_DEFINITIONS: usize = 60_000;
/// In a storm of events, less time is kept.
const MOST_BYTES: usize = 12 << 20;

/// Records that are sent once, and that others refer to by number.
struct Definitions<K, T> {
    /// With the time of last use.
    known: HashMap<K, (T, u64)>,
}

impl<K, T> Default for Definitions<K, T> {
    fn default() -> Self {
        Self {
            known: HashMap::new(),
        }
    }
}

impl<K: Copy + Hash + Ord, T: Clone> Definitions<K, T> {
    fn learn(&mut self, records: &mut Vec<T>, key: fn(&T) -> K, time: u64) {
        self.known.extend(
            std::mem::take(records)
                .into_iter()
                .map(|record| (key(&record), (record, time))),
        );
        if self.known.len() > MOST_DEFINITIONS {
            let mut uses: Vec<_> = self.known.values().map(|&(_, used)| used).collect();
            let (_, &mut oldest_kept, _) = uses.select_nth_unstable(MOST_DEFINITIONS / 4);
            self.known.retain(|_, (_, used)| *used > oldest_kept);
        }
    }

    fn pick(&mut self, keys: impl Iterator<Item = K>, time: u64) -> Vec<T> {
        let pick = |key| {
            let (record, used) = self.known.get_mut(&key)?;
            *used = time;
            Some(record.clone())
        };
        keys.collect::<BTreeSet<_>>()
            .into_iter()
            .filter_map(pick)
            .collect()
    }
}

/// The threads that are alive at some moment, and what was last said of each.
#[derive(Clone, Default)]
struct State {
    threads: BTreeMap<u32, TaskChange>,
    lasting: Batch,
}

impl State {
    fn advance(&mut self, chunk: &Batch) {
        for task in &chunk.tasks {
            match (task.change(), self.threads.get_mut(&task.tid)) {
                (Change::Exit, _) => drop(self.threads.remove(&task.tid)),
                (Change::Rename | Change::Exec, Some(known)) => known.name.clone_from(&task.name),
                (change, _) => {
                    let has_guest_parent = self
                        .threads
                        .get(&task.parent)
                        .is_some_and(|parent| parent.change() == Change::FoundGuest);
                    let is_guest =
                        change == Change::FoundGuest || change == Change::Fork && has_guest_parent;
                    let found = if is_guest {
                        Change::FoundGuest
                    } else {
                        Change::Found
                    };
                    self.threads.insert(
                        task.tid,
                        TaskChange {
                            change: found.into(),
                            ..task.clone()
                        },
                    );
                }
            }
        }
        let (threads, lasting) = (&self.threads, &mut self.lasting);
        keep_latest(
            &mut lasting.affinities,
            &chunk.affinities,
            |each| (each.tid, 0),
            threads,
        );
        keep_latest(
            &mut lasting.limits,
            &chunk.limits,
            |each| (each.pid, 0),
            threads,
        );
        keep_latest(
            &mut lasting.identities,
            &chunk.identities,
            |each| (each.pid, 0),
            threads,
        );
        keep_latest(
            &mut lasting.cuda_probes,
            &chunk.cuda_probes,
            |each| (each.pid, each.symbol),
            threads,
        );
    }
}

/// A key is a thread's id, and whatever tells its records apart.
fn keep_latest<T: Clone>(
    kept: &mut Vec<T>,
    new: &[T],
    key: fn(&T) -> (u32, u32),
    living: &BTreeMap<u32, TaskChange>,
) {
    let latest: BTreeMap<_, _> = kept
        .drain(..)
        .chain(new.iter().cloned())
        .map(|record| (key(&record), record))
        .collect();
    kept.extend(
        latest
            .into_iter()
            .filter(|((tid, _), _)| living.contains_key(tid))
            .map(|(_, record)| record),
    );
}

struct Chunk {
    coverage: Coverage,
    lasting: Batch,
    rests: Vec<Rest>,
    /// The fleeting records, compressed.
    packed: Vec<u8>,
}

impl Chunk {
    fn pack(coverage: Coverage, mut records: Batch) -> Self {
        let fleeting = records.take_fleeting();
        let mut packed = zstd::bulk::compress(&fleeting.encode_to_vec(), 1).unwrap_or_default();
        packed.shrink_to_fit();
        Self {
            coverage,
            lasting: records,
            rests: fleeting.rests,
            packed,
        }
    }

    fn unpack(&self) -> Batch {
        let encoded = zstd::decode_all(&self.packed[..]).unwrap_or_default();
        let mut records = Batch::decode(&encoded[..]).unwrap_or_default();
        records.append(self.lasting.clone());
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
    files: Definitions<u64, File>,
    peers: Definitions<u64, Peer>,
    outsiders: Definitions<u32, Outsider>,
    kernel_stacks: Definitions<u32, KernelStack>,
    symbols: Definitions<u32, NativeSymbol>,
    names: Definitions<u32, NativeSymbol>,
    python_stacks: Definitions<u32, PythonStack>,
    python_frames: Definitions<u32, PythonFrame>,
}

impl Ring {
    /// `chunk` was collected during `coverage`. Chunks that end before `oldest` are let go.
    pub fn push(&mut self, mut chunk: Batch, coverage: Coverage, oldest: u64) {
        let time = coverage.to;
        if !chunk.starts.is_empty() {
            self.constant.warnings.append(&mut chunk.warnings);
        }
        self.constant.starts.append(&mut chunk.starts);
        self.constant.mounts.append(&mut chunk.mounts);
        self.constant.disks.append(&mut chunk.disks);
        let mut names = chunk
            .native_symbols
            .extract_if(.., |symbol| !symbol.name.is_empty())
            .collect();
        self.names.learn(&mut names, |each| each.id, time);
        self.symbols
            .learn(&mut chunk.native_symbols, |each| each.id, time);
        self.files.learn(&mut chunk.files, |each| each.key, time);
        self.peers.learn(&mut chunk.peers, |each| each.key, time);
        self.outsiders
            .learn(&mut chunk.outsiders, |each| each.pid, time);
        self.kernel_stacks
            .learn(&mut chunk.kernel_stacks, |each| each.id, time);
        self.python_stacks
            .learn(&mut chunk.python_stacks, |each| each.id, time);
        self.python_frames
            .learn(&mut chunk.python_frames, |each| each.id, time);
        self.chunks.push_back(Chunk::pack(coverage, chunk));
        let size = |chunk: &Chunk| chunk.packed.len() + chunk.lasting.bytes();
        let mut bytes: usize = self.chunks.iter().map(size).sum();
        while let Some(old) = self.chunks.pop_front_if(|old| {
            old.coverage.to < oldest || bytes > MOST_BYTES && old.coverage != coverage
        }) {
            bytes -= size(&old);
            self.state.advance(&old.lasting);
        }
    }

    /// From when on records are needed to explain what comes after `moment`.
    pub fn look_back(&self, moment: u64) -> u64 {
        Rest::look_back(self.chunks.iter().flat_map(|chunk| &chunk.rests), moment)
    }

    /// As if whyidle had attached at the start of the chunk that holds `since`, and stopped now.
    pub fn cut(&mut self, since: u64) -> Batch {
        let first = self
            .chunks
            .partition_point(|chunk| chunk.coverage.to <= since);
        let (Some(earliest), Some(latest)) = (self.chunks.get(first), self.chunks.back()) else {
            return Batch::default();
        };
        let (from, to) = (earliest.coverage.from, latest.coverage.to);
        let mut state = self.state.clone();
        self.chunks
            .range(..first)
            .for_each(|chunk| state.advance(&chunk.lasting));
        let mut threads: Vec<_> = state.threads.into_values().collect();
        threads.sort_by_key(|thread| thread.time);

        let mut cut = self.constant.clone();
        cut.append(state.lasting);
        for start in &mut cut.starts {
            let unix_seconds = start.unix_seconds + from.saturating_sub(start.time) / 1_000_000_000;
            *start = Start {
                time: from,
                unix_seconds,
                ..start.clone()
            };
        }
        cut.tasks
            .extend(threads.into_iter().map(|thread| TaskChange {
                time: from,
                ..thread
            }));
        self.chunks
            .range(first..)
            .for_each(|chunk| cut.append(chunk.unpack()));
        cut.coverage.push(Coverage { from, to });
        cut.ends.push(End {
            time: to,
            ..End::default()
        });
        self.add_definitions(&mut cut, to);
        cut
    }

    fn add_definitions(&mut self, cut: &mut Batch, time: u64) {
        let (turns, samples) = (|| cut.turns.iter(), || cut.cpu_samples.iter());
        let keys = || turns().flat_map(|turn| [turn.target_key, turn.backing_key]);
        cut.files = self
            .files
            .pick(keys().chain(samples().map(|sample| sample.file)), time);
        cut.peers = self.peers.pick(keys(), time);
        cut.outsiders = self.outsiders.pick(
            turns().flat_map(|turn| [turn.waker_id, turn.rival_id]),
            time,
        );
        cut.kernel_stacks = self
            .kernel_stacks
            .pick(turns().map(|turn| turn.stack), time);
        let symbols = [&mut self.symbols, &mut self.names]
            .map(|known| known.pick(samples().map(|sample| sample.symbol), time));
        cut.native_symbols = symbols.concat();
        cut.python_stacks = self
            .python_stacks
            .pick(cut.python_samples.iter().map(|sample| sample.stack), time);
        cut.python_frames = self.python_frames.pick(
            cut.python_stacks
                .iter()
                .flat_map(|stack| stack.frames.clone()),
            time,
        );
    }
}
