//! Reads the marks of `whyidle.step()`. The Python package keeps the latest in a file that it holds open on a
//! known descriptor, so it need not know whether anybody is recording, or how. See `python/whyidle/_steps.py`.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::time::Duration;

use super::family::{Family, Process};
use super::inspector::Inspector;
use super::rights::as_owner_of;
use crate::capture::now;
use crate::recording::{Batch, Loss, Mark, MarkKind};

const DESCRIPTORS: std::ops::Range<u32> = 1000..1002;
const NAME: &str = "whyidle-steps-1-";
const ENTRIES: u64 = 8192;
const INTERVAL: Duration = Duration::from_millis(100);
const SEARCH_EVERY: u32 = 2;

/// Its time, its samples, its thread, and how many there have been with it.
type Entry = [u64; 4];

struct Steps {
    file: File,
    image: u64,
    /// The thread that made the last one, which may have exited since.
    tid: u32,
    /// The number and time of the last that was read.
    last: (u64, u64),
}

pub struct StepMarks {
    began: u64,
    rounds: u32,
    by_process: HashMap<u32, Steps>,
}

impl StepMarks {
    pub fn new() -> Self {
        Self {
            began: now(),
            rounds: 0,
            by_process: HashMap::new(),
        }
    }
}

impl Inspector for StepMarks {
    fn sample(&mut self, family: &Family, found: &mut Batch) -> Duration {
        self.rounds = self.rounds.wrapping_add(1);
        let searched = family
            .processes
            .iter()
            .filter(|_| self.rounds.is_multiple_of(SEARCH_EVERY));
        for (&pid, process) in searched.filter(|(_, process)| !process.is_outsider) {
            if !self.by_process.contains_key(&pid) {
                let (image, last) = (process.image, (0, self.began));
                self.by_process.extend(open(pid).map(|file| {
                    (
                        pid,
                        Steps {
                            file,
                            image,
                            tid: pid,
                            last,
                        },
                    )
                }));
            }
        }
        // The file outlives its process, so the last steps are not lost.
        self.by_process.retain(|&pid, steps| {
            let process = family.processes.get(&pid);
            steps.read(pid, process, found);
            process.is_some_and(|process| process.image == steps.image)
        });
        INTERVAL
    }

    fn finish(&mut self, family: &Family, found: &mut Batch) {
        self.rounds = SEARCH_EVERY - 1;
        self.sample(family, found);
    }
}

fn open(pid: u32) -> Option<File> {
    let mut links = DESCRIPTORS.map(|descriptor| format!("/proc/{pid}/fd/{descriptor}"));
    let link = links.find(|link| {
        std::fs::read_link(link).is_ok_and(|path| path.to_string_lossy().contains(NAME))
    })?;
    as_owner_of(pid, || {
        // The descriptor is the job's to choose, and opening a device or a pipe has effects.
        std::fs::metadata(&link)
            .ok()
            .filter(std::fs::Metadata::is_file)?;
        File::options()
            .read(true)
            .custom_flags(libc::O_NONBLOCK)
            .open(&link)
            .ok()
    })?
}

impl Steps {
    fn entry(&self, number: u64) -> Option<Entry> {
        let (mut entry, offset) = ([0; 4], (number - 1) % ENTRIES * size_of::<Entry>() as u64);
        self.file
            .read_exact_at(bytemuck::cast_slice_mut(&mut entry), offset)
            .ok()?;
        Some(entry)
    }

    fn read(&mut self, pid: u32, process: Option<&Process>, found: &mut Batch) {
        for _ in 0..2 * ENTRIES {
            let wanted = self.last.0.saturating_add(1);
            let Some([time, samples, tid, number]) =
                self.entry(wanted).filter(|entry| entry[3] >= wanted)
            else {
                return;
            };
            let since = self.last.1;
            self.last = (number, time.max(since));
            if number > wanted {
                // It has been overwritten. The oldest that is left may be the very next.
                self.last = (number.saturating_sub(ENTRIES).max(wanted), since);
                let oldest = self
                    .entry(self.last.0.saturating_add(1))
                    .map_or(time, |entry| entry[0]);
                let events = self.last.0 - wanted + 1;
                found.losses.extend((oldest > since).then_some(Loss {
                    from: since,
                    to: oldest,
                    events,
                }));
            } else if time > since {
                // In another PID namespace, the thread's id is not ours.
                let tid = tid as u32;
                if tid == pid || process.is_some_and(|it| it.threads.contains_key(&tid)) {
                    self.tid = tid;
                }
                found.marks.push(Mark {
                    tid: self.tid,
                    pid,
                    start: time,
                    kind: MarkKind::Step.into(),
                    samples,
                    ..Mark::default()
                });
            }
        }
    }
}
