//! Finds the file that a process is writing. A write to the page cache never blocks, so no probe names it.

use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, SystemTime};

use crate::capture::now;
use crate::recording::OpenFile;

const MOST_DESCRIPTORS: usize = 256;
const RECENT: Duration = Duration::from_secs(1);

/// Of the regular files that it has open for writing, the one that changed last.
pub fn written_last(pid: u32) -> Option<OpenFile> {
    let is_recent = |time: &SystemTime| time.elapsed().unwrap_or_default() < RECENT;
    let links = std::fs::read_dir(format!("/proc/{pid}/fd")).ok()?;
    let written = links
        .flatten()
        .skip(3)
        .take(MOST_DESCRIPTORS)
        .filter_map(|link| {
            link.metadata()
                .ok()
                .filter(|it| it.permissions().mode() & 0o200 != 0)?;
            let path = std::fs::read_link(link.path()).ok()?;
            let is_stored = path.is_absolute()
                && !path.starts_with("/dev")
                && !path.to_string_lossy().starts_with("/memfd:");
            let file = is_stored.then(|| std::fs::metadata(link.path()))?.ok()?;
            let details = std::fs::read_to_string(format!(
                "/proc/{pid}/fdinfo/{}",
                link.file_name().to_str()?
            ))
            .ok()?;
            // One that is changed through a mapping, such as a cache's index, is no stream of output.
            (file.len() == 0 || !details.starts_with("pos:\t0\n")).then_some(())?;
            Some((
                file.modified()
                    .ok()
                    .filter(|time| file.is_file() && is_recent(time))?,
                path,
            ))
        });
    Some(OpenFile {
        pid,
        time: now(),
        path: written.max()?.1.to_string_lossy().into_owned(),
    })
}
