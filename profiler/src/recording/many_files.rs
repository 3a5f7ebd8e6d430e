//! Counts the later files of a job that opens very many by their directory. Every file of a recording is
//! known to all its later excerpts, so millions of them would not fit.

use foldhash::HashMap;

use super::records::{Batch, File, Target};

const MOST_APART: usize = 100_000;
const MOST_DIRECTORIES: usize = 30_000;
/// Twice what the probes remember. They describe a file again once they have forgotten it.
const MOST_FRESH_KEYS: usize = 1 << 17;

#[derive(Default)]
pub struct ManyFiles {
    seen: usize,
    /// By path, mount and disk.
    directories: HashMap<(String, u32, u32), u64>,
    /// From a file's key to its directory's.
    fresh: HashMap<u64, u64>,
    older: HashMap<u64, u64>,
}

impl ManyFiles {
    pub fn merge(&mut self, chunk: &mut Batch) {
        let apart = MOST_APART.saturating_sub(self.seen).min(chunk.files.len());
        self.seen += chunk.files.len();
        if self.seen <= MOST_APART {
            return;
        }
        if self.fresh.len() > MOST_FRESH_KEYS {
            self.older = std::mem::take(&mut self.fresh);
        }
        for file in chunk.files.split_off(apart) {
            let key = self.directory_of(&file, &mut chunk.files);
            self.fresh.insert(file.key, key);
        }
        for turn in &mut chunk.turns {
            if turn.target() == Target::File {
                self.renumber(&mut turn.target_key);
            }
            self.renumber(&mut turn.backing_key);
        }
        for sample in &mut chunk.cpu_samples {
            self.renumber(&mut sample.file);
        }
    }

    /// Defines it if it is new. Past the limit, that is the nearest known one above it, if any.
    fn directory_of(&mut self, file: &File, defined: &mut Vec<File>) -> u64 {
        let parents = file
            .path
            .rmatch_indices('/')
            .map(|(slash, _)| &file.path[..slash.max(1)]);
        let own = file.is_directory.then_some(file.path.as_str());
        let mut places = own
            .into_iter()
            .chain(parents)
            .map(|path| (path.to_owned(), file.mount, file.disk));
        let place = if self.directories.len() < MOST_DIRECTORIES {
            places.next()
        } else {
            places.find(|place| self.directories.contains_key(place))
        };
        let place = place.unwrap_or(("…".to_owned(), file.mount, file.disk));
        *self
            .directories
            .entry(place)
            .or_insert_with_key(|(path, ..)| {
                // Keys are hashes, so no file has this one.
                let key = !file.key;
                defined.push(File {
                    key,
                    path: path.clone(),
                    is_directory: true,
                    ..*file
                });
                key
            })
    }

    fn renumber(&mut self, key: &mut u64) {
        if let Some(&directory) = self.fresh.get(key) {
            *key = directory;
        } else if let Some(&directory) = self.older.get(key) {
            self.fresh
                .insert(std::mem::replace(key, directory), directory);
        }
    }
}
