//! Puts uprobes on the CUDA driver in each process of the job that maps it.
//!
//! Probes are tied to a process, so other users of the same library pay nothing. Attaching takes
//! a while and reads the job's files, so it has a thread of its own.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::sync::mpsc::{Receiver, Sender};
use std::time::Duration;

use anyhow::Result;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::cuda_probes::{CudaProbes, Links};
use super::cuda_symbols::{self, Symbol};
use crate::capture::{now, text_of};
use crate::recording::{Batch, CudaProbe};

/// Importing a framework maps hundreds of libraries; one look at the maps covers several.
const PAUSE_BETWEEN_SCANS: Duration = Duration::from_millis(10);

/// Device and inode.
type FileId = (u64, u64);

enum Request {
    Scan(u32),
    Release(u32),
}

pub struct Attacher(Sender<Request>);

impl Attacher {
    /// The receiver gets a record of each probe, and any warnings.
    pub fn start(probes: CudaProbes) -> (Self, UnboundedReceiver<Batch>) {
        let (requests, incoming) = std::sync::mpsc::channel();
        let (news, receiver) = unbounded_channel();
        let worker = Worker {
            probes,
            libraries: HashMap::new(),
            links: HashMap::new(),
        };
        std::thread::spawn(move || worker.serve(&incoming, &news));
        (Self(requests), receiver)
    }

    pub fn scan(&self, pid: u32) {
        let _ = self.0.send(Request::Scan(pid));
    }

    pub fn release(&self, pid: u32) {
        let _ = self.0.send(Request::Release(pid));
    }
}

struct Worker {
    probes: CudaProbes,
    libraries: HashMap<FileId, Vec<(Symbol, u64)>>,
    links: HashMap<u32, HashMap<FileId, Links>>,
}

impl Worker {
    fn serve(mut self, incoming: &Receiver<Request>, news: &UnboundedSender<Batch>) {
        while let Ok(first) = incoming.recv() {
            let mut to_scan = BTreeSet::new();
            for request in std::iter::once(first).chain(incoming.try_iter()) {
                match request {
                    Request::Scan(pid) => drop(to_scan.insert(pid)),
                    Request::Release(pid) => {
                        to_scan.remove(&pid);
                        if let Some(links) = self.links.remove(&pid) {
                            // The kernel takes its time over removing a uprobe.
                            std::thread::spawn(move || drop(links));
                        }
                    }
                }
            }
            for pid in to_scan {
                let mut batch = Batch::default();
                self.scan(pid, &mut batch);
                if batch != Batch::default() {
                    let _ = news.send(batch);
                }
            }
            std::thread::sleep(PAUSE_BETWEEN_SCANS);
        }
    }

    fn scan(&mut self, pid: u32, batch: &mut Batch) {
        let maps = std::fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
        for (range, name) in maps.split(|&byte| byte == b'\n').filter_map(cuda_code) {
            // This link is the kernel's own, to the very file that is mapped. The path in the maps
            // is the job's to choose, and could lead elsewhere by now.
            let mapped = format!("/proc/{pid}/map_files/{range}");
            if let Err(error) = self.attach(pid, &mapped, batch)
                && std::fs::symlink_metadata(&mapped).is_ok()
            {
                batch
                    .warnings
                    .push(format!("cannot probe {name}: {error:#}"));
            }
        }
    }

    fn attach(&mut self, pid: u32, mapped: &str, batch: &mut Batch) -> Result<()> {
        // A handle that names the file without opening it, in case it is a device.
        let handle = File::options()
            .read(true)
            .custom_flags(libc::O_PATH)
            .open(mapped)?;
        let metadata = handle.metadata()?;
        let id = (metadata.dev(), metadata.ino());
        let known = self
            .links
            .get(&pid)
            .is_some_and(|links| links.contains_key(&id));
        if known || !metadata.is_file() {
            return Ok(());
        }
        let links = self.links.entry(pid).or_default().entry(id).or_default();
        let path = format!("/proc/self/fd/{}", handle.as_raw_fd());
        let symbols = match self.libraries.entry(id) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(cuda_symbols::locate(&File::open(&path)?)?),
        };
        *links = self.probes.attach(&path, symbols, pid)?;
        let time = now();
        batch
            .cuda_probes
            .extend(symbols.iter().map(|(symbol, _)| CudaProbe {
                pid,
                time,
                symbol: symbol.id(),
                name: symbol.name(),
            }));
        Ok(())
    }
}

/// The address range and file name in a line of `/proc/PID/maps`, if it may be the driver's code.
/// `libcuda.so.1` is usually a link, so the name is only a hint; the exports decide.
fn cuda_code(line: &[u8]) -> Option<(String, String)> {
    let mut columns = line.split(|&byte| byte == b' ');
    let (range, permissions) = (columns.next()?, columns.next()?);
    if !permissions.contains(&b'x') {
        return None;
    }
    let name = text_of(line.rsplit(|&byte| byte == b'/').next()?);
    let (start, end) = str::from_utf8(range).ok()?.split_once('-')?;
    // `map_files` has no leading zeros.
    let range = [start, end]
        .map(|address| address.trim_start_matches('0'))
        .join("-");
    name.contains("cuda").then_some((range, name))
}
