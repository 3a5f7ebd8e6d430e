//! A library that a process has mapped, held so that probes can be put on it.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};

use anyhow::{Context, Result};
use object::Endianness;
use object::elf::{PT_LOAD, ProgramHeader64};
use object::read::elf::ProgramHeader;

use super::instructions::is_emulated;
use crate::capture::mappings::Mapping;
use crate::capture::rights::as_owner_of;

/// Device, inode and time of change: a file may be overwritten, or its inode used again.
pub type FileId = (u64, u64, i64, i64);

pub struct MappedFile {
    pub id: FileId,
    pid: u32,
    /// Names the file without opening it, in case it is a device.
    handle: File,
}

impl MappedFile {
    /// Gives nothing if it is no ordinary file, or is no longer mapped.
    pub fn of(pid: u32, mapping: &Mapping) -> io::Result<Option<Self>> {
        // This link is the kernel's own, to the very file that is mapped. The path in the maps
        // is the job's to choose, and could lead elsewhere by now.
        let range = &mapping.range;
        let link = format!("/proc/{pid}/map_files/{:x}-{:x}", range.start, range.end);
        let opened = File::options()
            .read(true)
            .custom_flags(libc::O_PATH)
            .open(&link);
        if opened.is_err() && std::fs::symlink_metadata(&link).is_err() {
            return Ok(None);
        }
        let handle = opened?;
        let metadata = handle.metadata()?;
        let id = (
            metadata.dev(),
            metadata.ino(),
            metadata.mtime(),
            metadata.mtime_nsec(),
        );
        Ok(metadata.is_file().then_some(Self { id, pid, handle }))
    }

    pub fn try_clone(&self) -> io::Result<Self> {
        Ok(Self {
            id: self.id,
            pid: self.pid,
            handle: self.handle.try_clone()?,
        })
    }

    pub fn path(&self) -> String {
        format!("/proc/self/fd/{}", self.handle.as_raw_fd())
    }

    /// With the rights of the process's owner.
    pub fn read<T>(&self, parse: impl FnOnce(&File) -> Result<T>) -> Result<T> {
        as_owner_of(self.pid, || parse(&File::open(self.path())?))
            .context("the process has exited")?
    }

    /// Whether a probe at this offset takes two traps.
    pub fn is_stepped(&self, offset: u64) -> bool {
        let mut code = [0; 2];
        let read = self.read(|file| Ok(file.read_exact_at(&mut code, offset)?));
        read.is_err() || !is_emulated(&code)
    }
}

/// Where in its file a symbol's address lies.
pub fn file_offset(
    segments: &[ProgramHeader64<Endianness>],
    endian: Endianness,
    address: u64,
) -> Option<u64> {
    let mut loaded = segments
        .iter()
        .filter(|segment| segment.p_type(endian) == PT_LOAD);
    loaded.find_map(|segment| {
        let within = address.checked_sub(segment.p_vaddr(endian))?;
        (within < segment.p_filesz(endian)).then(|| segment.p_offset(endian).checked_add(within))?
    })
}
