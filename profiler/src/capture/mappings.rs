//! The code that a process has mapped.

use std::ops::Range;

/// A line of `/proc/PID/maps`.
pub struct Mapping {
    pub range: Range<u64>,
    offset: u64,
    pub device: String,
    pub inode: u64,
    pub path: String,
}

impl Mapping {
    fn of_code(line: &str) -> Option<Self> {
        let hex = |text| u64::from_str_radix(text, 16).ok();
        let mut columns = line.splitn(6, ' ');
        let (start, end) = columns.next()?.split_once('-')?;
        columns
            .next()
            .filter(|permissions| permissions.contains('x'))?;
        Some(Self {
            range: hex(start)?..hex(end)?,
            offset: hex(columns.next()?)?,
            device: columns.next()?.to_owned(),
            inode: columns.next()?.parse().ok()?,
            path: columns.next().unwrap_or_default().trim_start().to_owned(),
        })
    }

    /// Within the file, if the address is in this mapping.
    pub fn offset_of(&self, address: u64) -> Option<u64> {
        self.range
            .contains(&address)
            .then(|| address - self.range.start + self.offset)
    }

    pub fn file_name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }
}

/// Empty if it has exited, or is not ours to look into.
pub fn code_of(pid: u32) -> Vec<Mapping> {
    let maps = std::fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
    super::text_of(&maps)
        .lines()
        .filter_map(Mapping::of_code)
        .collect()
}

pub fn has_library(pid: u32, prefix: &str) -> bool {
    code_of(pid)
        .iter()
        .any(|mapping| mapping.file_name().starts_with(prefix))
}
