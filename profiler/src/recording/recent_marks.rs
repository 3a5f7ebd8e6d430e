//! Each thread's latest marks. A step may have begun long before the time that is being explained.

use std::collections::{BTreeMap, VecDeque};

use super::Mark;

const MOST_FOR_A_THREAD: usize = 8192;
const MOST_THREADS: usize = 256;

#[derive(Default)]
pub struct RecentMarks(BTreeMap<u32, VecDeque<Mark>>);

impl RecentMarks {
    pub fn learn(&mut self, marks: &[Mark]) {
        // Whatever is unfinished is recorded again.
        for mark in marks.iter().filter(|mark| !mark.unfinished) {
            let kept = self.0.entry(mark.tid).or_default();
            if kept.len() == MOST_FOR_A_THREAD {
                kept.pop_front();
            }
            kept.push_back(mark.clone());
            if self.0.len() > MOST_THREADS {
                let latest = |kept: &VecDeque<Mark>| kept.back().map(|last| last.start);
                let quietest = self.0.iter().min_by_key(|(_, kept)| latest(kept));
                if let Some((&tid, _)) = quietest {
                    self.0.remove(&tid);
                }
            }
        }
    }

    pub fn records(&self) -> Vec<Mark> {
        self.0.values().flatten().cloned().collect()
    }
}
