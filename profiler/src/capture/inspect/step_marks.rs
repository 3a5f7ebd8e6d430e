//! Reads the marks of `whyidle.step()`. The Python package keeps the latest in a file that it holds open on a
//! known descriptor, so it need not know whether anybody is recording, or how. See `python/whyidle/_steps.py`.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::time::Duration;

use super::family::{Family, Process};
use super::inspector::Inspector;
use crate::capture::now;
use crate::capture::rights::as_owner_of;
use crate::recording::{Batch, Loss, Mark, MarkKind};

const DESCRIPTORS: std::ops::Range<u32> = 1000..1002;
const NAME: &str = "whyidle-steps-1-";
const ENTRIES: u64 = 8192;
const INTERVAL: Duration = Duration::from_millis(250);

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
    by_process: HashMap<u32, Steps>,
}

impl StepMarks {
    pub fn new() -> Self {
        Self {
            began: now(),
            by_process: HashMap::new(),
        }
    }
}

impl Inspector for StepMarks {
    fn sample(&mut self, family: &Family, found: &mut Batch) -> Duration {
        for (&pid, process) in family.processes.iter().filter(|(_, it)| !it.is_outsider) {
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
        let mut overwritten = 0;
        for _ in 0..2 * ENTRIES {
            let wanted = self.last.0.saturating_add(1);
            let Some([time, samples, tid, number]) =
                self.entry(wanted).filter(|entry| entry[3] >= wanted)
            else {
                return;
            };
            let since = self.last.1;
            if number > wanted {
                self.last.0 = number.saturating_sub(ENTRIES).max(wanted);
                overwritten += self.last.0 - wanted + 1;
                continue;
            }
            self.last = (number, time.max(since));
            let events = std::mem::take(&mut overwritten);
            if time > since {
                found.losses.extend((events > 0).then_some(Loss {
                    from: since,
                    to: time,
                    events,
                }));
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

#[cfg(test)]
mod tests {
    use super::*;

    /// Of `count` steps, whose times are their numbers: those that are read, and the losses.
    fn read(count: u64, began: u64) -> (Vec<u64>, Vec<[u64; 2]>) {
        let mut entries = vec![Entry::default(); ENTRIES as usize];
        for number in 1..=count {
            entries[((number - 1) % ENTRIES) as usize] = [number, 0, 1, number];
        }
        let file = tempfile::tempfile().unwrap();
        file.write_all_at(bytemuck::cast_slice(&entries), 0)
            .unwrap();
        let (mut steps, mut found) = (
            Steps {
                file,
                image: 0,
                tid: 1,
                last: (0, began),
            },
            Batch::default(),
        );
        steps.read(1, None, &mut found);
        let losses = found.losses.iter().map(|loss| [loss.from, loss.to]);
        (
            found.marks.iter().map(|mark| mark.start).collect(),
            losses.collect(),
        )
    }

    #[test]
    fn only_steps_that_were_overwritten_during_the_recording_are_a_loss() {
        assert_eq!(read(3, 0), (vec![1, 2, 3], vec![]));
        assert_eq!(read(100_000, 99_998), (vec![99_999, 100_000], vec![]));
        let (kept, losses) = read(ENTRIES + 10, 5);
        assert_eq!((kept.len() as u64, losses), (ENTRIES, vec![[5, 11]]));
    }
}
