//! The file that a recording goes to. Whatever was there survives until the job has started.

use std::fs::{File, OpenOptions, TryLockError};
use std::io::{self, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::recording::is_recording;

pub struct Destination {
    file: File,
    /// Set while the file is one that was made for a job that has not started.
    unused: Option<PathBuf>,
}

impl Destination {
    pub fn temporary() -> Result<Self> {
        let file = tempfile::tempfile().context("cannot make a temporary file; set TMPDIR")?;
        Ok(Self { file, unused: None })
    }

    pub fn at(path: &Path) -> Result<Self> {
        let cannot_write = || {
            format!(
                "cannot write {}; choose another place with -o",
                path.display()
            )
        };
        let mut options = OpenOptions::new();
        options.read(true).write(true);
        let Ok(existing) = path.metadata() else {
            let file = options.create_new(true).open(path);
            return Ok(Self {
                file: lock(file.with_context(cannot_write)?, path)?,
                unused: Some(path.to_owned()),
            });
        };
        ensure!(
            existing.is_file(),
            "{} is not a regular file; give -o a file name",
            path.display()
        );
        let file = lock(options.open(path).with_context(cannot_write)?, path)?;
        ensure!(
            existing.len() == 0 || is_recording(&file),
            "{} exists and is not a recording, so it was left alone; give -o another name",
            path.display()
        );
        Ok(Self { file, unused: None })
    }

    /// Empties the file, for writing.
    pub fn claim(&mut self) -> io::Result<File> {
        self.unused = None;
        self.file.set_len(0)?;
        self.rewound()
    }

    pub fn rewound(&self) -> io::Result<File> {
        let mut file = self.file.try_clone()?;
        file.rewind()?;
        Ok(file)
    }
}

/// Some network file systems have no locks, which is no reason to refuse.
fn lock(file: File, path: &Path) -> Result<File> {
    ensure!(
        !matches!(file.try_lock(), Err(TryLockError::WouldBlock)),
        "another whyidle is writing {}; give -o another name, or put {{pid}} or {{rank}} in it",
        path.display()
    );
    Ok(file)
}

impl Drop for Destination {
    fn drop(&mut self) {
        if let Some(path) = &self.unused {
            let _ = std::fs::remove_file(path);
        }
    }
}
