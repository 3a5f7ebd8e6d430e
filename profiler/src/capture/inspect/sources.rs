//! Reads the user's own Python files, so that advice can name the line that makes a loader.

use std::collections::{HashSet, VecDeque};
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, Sender, channel};

use super::python_syntax;
use crate::analysis::frameworks;
use crate::capture::rights::as_owner_of;
use crate::recording::{Batch, SourceFile};

const MOST_FILES: usize = 200;
const LARGEST_FILE: u64 = 512 << 10;
/// Most imports name something that is not beside the file.
const MOST_TRIED: usize = 50 * MOST_FILES;

/// A stuck mount must not stop the sampling of stacks, so the files are read on a thread of their own.
pub struct Sources {
    noted: HashSet<String>,
    wanted: Sender<(u32, String)>,
    read: Receiver<SourceFile>,
}

impl Sources {
    pub fn start() -> Self {
        let ((wanted, requests), (results, read)) = (channel(), channel());
        std::thread::spawn(move || serve(&requests, &results));
        Self {
            noted: HashSet::new(),
            wanted,
            read,
        }
    }

    /// For the file of a frame.
    pub fn note(&mut self, pid: u32, file: &str) {
        if frameworks::is_users(file)
            && self.noted.len() < MOST_TRIED
            && self.noted.insert(file.to_owned())
        {
            let _ = self.wanted.send((pid, file.to_owned()));
        }
    }

    pub fn collect(&self, found: &mut Batch) {
        found.source_files.extend(self.read.try_iter());
    }
}

/// Reads each file that is asked for, and the files of the user's that it imports.
fn serve(requests: &Receiver<(u32, String)>, results: &Sender<SourceFile>) {
    let (mut tried, mut count) = (HashSet::new(), 0);
    for (pid, first) in requests {
        let root = Path::new(&first)
            .parent()
            .unwrap_or(Path::new(""))
            .to_owned();
        let mut unread = VecDeque::from([first]);
        while let Some(file) = unread.pop_front() {
            if count == MOST_FILES || tried.len() == MOST_TRIED {
                return;
            }
            if !tried.insert(file.clone()) {
                continue;
            }
            let Some(source) = as_owner_of(pid, || read(pid, &file)).flatten() else {
                continue;
            };
            count += 1;
            let modules = python_syntax::imports(&source);
            let paths = modules
                .iter()
                .flat_map(|module| paths_of(module, Path::new(&file), &root));
            unread.extend(paths.map(|path| path.to_string_lossy().into_owned()));
            let _ = results.send(SourceFile {
                id: fastrand::u32(..),
                calls: python_syntax::calls(&source, is_wanted),
                file,
            });
        }
    }
}

fn is_wanted(callee: &str) -> bool {
    callee.starts_with(char::is_uppercase)
        || frameworks::makes_a_loader(callee)
        || frameworks::LOCKING.contains(&callee)
        || frameworks::NOTED_CALLS.contains(&callee)
}

fn read(pid: u32, file: &str) -> Option<String> {
    let from = if file.starts_with('/') { "root" } else { "cwd" };
    let path = format!("/proc/{pid}/{from}/{file}");
    // A frame's file is the job's to choose, and opening a device or a pipe has effects.
    std::fs::metadata(&path)
        .ok()
        .filter(|it| it.is_file() && it.len() <= LARGEST_FILE)?;
    let opened = File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(path)
        .ok()?;
    let mut bytes = Vec::new();
    opened.take(LARGEST_FILE).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

fn paths_of(module: &str, importer: &Path, root: &Path) -> [PathBuf; 2] {
    let name = module.trim_start_matches('.');
    let base = match module.len() - name.len() {
        0 => root,
        dots => importer.ancestors().nth(dots).unwrap_or(root),
    };
    let path = base.join(name.replace('.', "/"));
    [path.with_extension("py"), path.join("__init__.py")]
}
