//! Gives CPU samples their native library, while the process is still there to ask.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::{File, Metadata};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::family::Family;
use super::ids::Ids;
use super::inspector::{Inspector, News};
use super::namer::{Namer, Request};
use crate::capture::mappings::{self, Mapping};
use crate::capture::rights::as_owner_of;
use crate::recording::{Batch, Change, CpuSample, NativeSymbol};

const MOST_FRESH_ADDRESSES: usize = 25_000;
/// Compilers start functions on such a boundary, so addresses between two share a symbol.
const ALIGNMENT: u64 = 16;

/// Device, inode and time of change: a file may be overwritten, or its inode used again.
type FileId = (String, u64, Option<SystemTime>);

pub struct Symbols {
    /// Reading a framework's symbol tables is costly, and start-up needs none of them.
    is_needed: bool,
    namer: Namer,
    files: HashMap<FileId, Option<Arc<File>>>,
    code: HashMap<u32, Vec<Mapping>>,
    /// By process and inode.
    changed: HashMap<(u32, u64), Option<SystemTime>>,
    by_address: Ids<(u32, u64)>,
    by_offset: Ids<(FileId, u64)>,
    last_id: u32,
}

fn place_of(sample: &CpuSample) -> (u32, u64) {
    (sample.pid, sample.address / ALIGNMENT * ALIGNMENT)
}

impl Inspector for Symbols {
    fn learn(&mut self, news: &News, _: &Family, found: &mut Batch) {
        self.is_needed |= news.has_used_cuda;
        for task in news
            .tasks
            .iter()
            .filter(|task| task.tid == task.pid && task.change() != Change::Rename)
        {
            if self.code.remove(&task.pid).is_some() {
                self.by_address.retain(|&(pid, _)| pid != task.pid);
                self.changed.retain(|&(pid, _), _| pid != task.pid);
            }
        }
        let mut unseen: BTreeMap<u32, Vec<u64>> = BTreeMap::new();
        for (pid, address) in news
            .cpu_samples
            .iter()
            .filter(|_| self.is_needed)
            .map(place_of)
        {
            if self.by_address.get(&(pid, address)).is_none() {
                unseen.entry(pid).or_default().push(address);
            }
        }
        for (pid, addresses) in unseen {
            self.resolve(pid, &addresses, found);
        }
        found
            .cpu_samples
            .extend(news.cpu_samples.iter().map(|sample| CpuSample {
                symbol: self.by_address.get(&place_of(sample)).unwrap_or(0),
                address: 0,
                ..*sample
            }));
    }

    fn sample(&mut self, family: &Family, _: &mut Batch) -> Duration {
        self.by_address
            .retain(|(pid, _)| family.processes.contains_key(pid));
        self.code
            .retain(|pid, _| family.processes.contains_key(pid));
        let mapped: HashSet<_> = self
            .code
            .values()
            .flatten()
            .map(|mapping| mapping.inode)
            .collect();
        self.changed
            .retain(|(pid, _), _| self.code.contains_key(pid));
        self.files.retain(|(_, inode, _), _| mapped.contains(inode));
        Duration::from_secs(5)
    }

    fn age(&mut self) {
        self.by_address.age();
        self.by_offset.age();
    }
}

impl Symbols {
    pub fn new(namer: Namer, is_needed: bool) -> Self {
        Self {
            is_needed,
            namer,
            files: HashMap::new(),
            code: HashMap::new(),
            changed: HashMap::new(),
            by_address: Ids::ageing_at(MOST_FRESH_ADDRESSES),
            by_offset: Ids::ageing_at(MOST_FRESH_ADDRESSES),
            last_id: 0,
        }
    }

    fn resolve(&mut self, pid: u32, addresses: &[u64], found: &mut Batch) {
        let mut code = self.code.remove(&pid).unwrap_or_default();
        let is_known = |address| code.iter().any(|mapping| mapping.range.contains(address));
        if !addresses.iter().all(is_known) {
            code = mappings::code_of(pid);
        }
        for &address in addresses {
            let mut files = code.iter().filter(|mapping| mapping.path.starts_with('/'));
            if let Some((mapping, offset)) =
                files.find_map(|mapping| Some((mapping, mapping.offset_of(address)?)))
            {
                let id = self.id_of(pid, mapping, offset, found);
                self.by_address.insert((pid, address), id);
            }
        }
        self.code.insert(pid, code);
    }

    fn id_of(&mut self, pid: u32, mapping: &Mapping, offset: u64, found: &mut Batch) -> u32 {
        let open = || as_owner_of(pid, || open(mapping, pid))?.map(Arc::new);
        let changed = self.changed.entry((pid, mapping.inode));
        let changed = *changed.or_insert_with(|| open()?.metadata().ok()?.modified().ok());
        let file_id = (mapping.device.clone(), mapping.inode, changed);
        self.by_offset
            .get_or_define((file_id.clone(), offset), |_| {
                self.last_id += 1;

                let symbol = NativeSymbol {
                    id: self.last_id,
                    library: mapping.file_name().to_owned(),
                    name: String::new(),
                };
                found.native_symbols.push(symbol.clone());
                if let Some(file) = self.files.entry(file_id).or_insert_with(open).clone() {
                    self.namer.ask(Request {
                        symbol,
                        file,
                        offset,
                    });
                }
                self.last_id
            })
    }
}

/// In a container the same path may lead to another file here.
fn open(mapping: &Mapping, pid: u32) -> Option<File> {
    let is_mapped = |found: Metadata| found.is_file() && found.ino() == mapping.inode;
    let paths = [
        format!("/proc/{pid}/root{}", mapping.path),
        mapping.path.clone(),
    ];
    let path = paths
        .iter()
        .find(|path| std::fs::metadata(path).is_ok_and(is_mapped))?;
    File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(path)
        .ok()
}
