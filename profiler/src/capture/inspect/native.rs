//! Gives CPU samples their native library and symbol, while the process is still there to ask.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::time::Duration;

use blazesym::symbolize::source::{Process, Source};
use blazesym::symbolize::{Input, Symbolizer};
use procfs::process::{MMapPath, MemoryMaps};

use super::Inspector;
use super::family::Family;
use crate::recording::{Batch, CpuSample, NativeSymbol};

const MOST_REMEMBERED_ADDRESSES: usize = 200_000;
const LONGEST_NAME: usize = 200;

#[derive(Default)]
pub struct Symbols {
    /// Reading a framework's symbol tables is costly, and start-up needs none of them.
    gpu_in_use: bool,
    symbolizer: Symbolizer,
    by_address: HashMap<(u32, u64), u32>,
    by_name: HashMap<(String, String), u32>,
}

impl Inspector for Symbols {
    fn learn(&mut self, news: &mut Batch, _: &Family, found: &mut Batch) {
        self.gpu_in_use |= !news.cuda_calls.is_empty();
        if self.by_address.len() >= MOST_REMEMBERED_ADDRESSES {
            self.by_address.clear();
        }
        let mut unseen: BTreeMap<u32, Vec<u64>> = BTreeMap::new();
        for sample in news.cpu_samples.iter().filter(|_| self.gpu_in_use) {
            if !self.by_address.contains_key(&(sample.pid, sample.address)) {
                unseen.entry(sample.pid).or_default().push(sample.address);
            }
        }
        for (pid, addresses) in unseen {
            self.resolve(pid, &addresses, found);
        }
        found
            .cpu_samples
            .extend(news.cpu_samples.iter().map(|sample| {
                CpuSample {
                    symbol: self
                        .by_address
                        .get(&(sample.pid, sample.address))
                        .copied()
                        .unwrap_or(0),
                    address: 0,
                    ..*sample
                }
            }));
    }

    fn look(&mut self, family: &Family, _: &mut Batch) -> Duration {
        self.by_address
            .retain(|(pid, _), _| family.processes.contains_key(pid));
        Duration::from_secs(5)
    }
}

impl Symbols {
    fn resolve(&mut self, pid: u32, addresses: &[u64], found: &mut Batch) {
        let source = Source::Process(Process {
            debug_syms: false,
            perf_map: false,
            // Those links are for root alone.
            map_files: false,
            ..Process::new(pid.into())
        });
        let Ok(symbols) = self
            .symbolizer
            .symbolize(&source, Input::AbsAddr(addresses))
        else {
            return;
        };
        let mut maps = None;
        for (&address, symbol) in addresses.iter().zip(symbols) {
            let symbol = symbol.into_sym();
            let module = symbol.as_ref().and_then(|symbol| symbol.module.as_deref());
            let library = module.map(PathBuf::from).or_else(|| {
                let read = || procfs::process::Process::new(pid as i32).ok()?.maps().ok();
                library_at(maps.get_or_insert_with(read).as_ref()?, address)
            });
            let Some(library) = library.as_deref().and_then(|path| path.file_name()) else {
                continue;
            };
            let name = symbol.map_or(String::new(), |symbol| {
                symbol.name.chars().take(LONGEST_NAME).collect()
            });
            let next_id = self.by_name.len() as u32 + 1;
            let entry = self
                .by_name
                .entry((library.to_string_lossy().into_owned(), name));
            let id = *entry.or_insert_with_key(|(library, name)| {
                found.native_symbols.push(NativeSymbol {
                    id: next_id,
                    library: library.clone(),
                    name: name.clone(),
                });
                next_id
            });
            self.by_address.insert((pid, address), id);
        }
    }
}

/// A stripped library is still worth naming.
fn library_at(maps: &MemoryMaps, address: u64) -> Option<PathBuf> {
    let map = maps
        .iter()
        .find(|map| (map.address.0..map.address.1).contains(&address))?;
    match &map.pathname {
        MMapPath::Path(path) => Some(path.clone()),
        _ => None,
    }
}
