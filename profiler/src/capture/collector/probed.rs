//! The CUDA probes of one process.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::thread::JoinHandle;
use std::time::{Duration, SystemTime};

use anyhow::Result;

use super::cuda_probes::{self, CudaProbes, Link};
use super::cuda_symbols::{self, Symbol, Symbols};
use super::duty::{Charge, Hits, Look};
use super::trap_cost::{self, TrapCosts};
use crate::capture::{mappings, now};
use crate::recording::{Batch, CudaProbe, Rest};

/// Device and inode.
type FileId = (u64, u64);
pub type Libraries = HashMap<FileId, Vec<(Symbol, u64)>>;

struct Library {
    /// Names the file without opening it, in case it is a device.
    handle: File,
    symbols: Vec<(Symbol, u64)>,
    links: Vec<Link>,
}

impl Library {
    fn path(&self) -> String {
        format!("/proc/self/fd/{}", self.handle.as_raw_fd())
    }

    fn attach_missing(&mut self, probes: &mut CudaProbes, pid: u32) -> Result<()> {
        let mut missing = self.symbols.clone();
        missing.retain(|&(symbol, _)| !self.links.iter().any(|link| link.symbols.has(symbol)));
        self.links
            .extend(probes.attach(&self.path(), &missing, pid)?);
        Ok(())
    }
}

struct Resting {
    /// As last recorded.
    record: Rest,
    /// On the probes' clock, which nobody can set back.
    until: u64,
    removal: JoinHandle<()>,
}

pub struct Probed {
    pid: u32,
    libraries: HashMap<FileId, Library>,
    /// The functions whose probes take two traps.
    stepped: Symbols,
    /// It begins with the first call.
    look: Option<Look>,
    resting: Option<Resting>,
}

fn wall_clock() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

impl Probed {
    pub fn new(pid: u32) -> Self {
        Self {
            pid,
            libraries: HashMap::new(),
            stepped: Symbols::default(),
            look: None,
            resting: None,
        }
    }

    pub fn scan(&mut self, probes: &mut CudaProbes, known: &mut Libraries, batch: &mut Batch) {
        let code = mappings::code_of(self.pid);
        // `libcuda.so.1` is usually a link, so the name is only a hint; the exports decide.
        for mapping in code.iter().filter(|each| each.file_name().contains("cuda")) {
            // This link is the kernel's own, to the very file that is mapped. The path in the maps
            // is the job's to choose, and could lead elsewhere by now.
            let range = &mapping.range;
            let mapped = format!(
                "/proc/{}/map_files/{:x}-{:x}",
                self.pid, range.start, range.end
            );
            if let Err(error) = self.attach(&mapped, probes, known, batch)
                && std::fs::symlink_metadata(&mapped).is_ok()
            {
                batch
                    .warnings
                    .push(format!("cannot probe {}: {error:#}", mapping.file_name()));
            }
        }
    }

    fn attach(
        &mut self,
        mapped: &str,
        probes: &mut CudaProbes,
        known: &mut Libraries,
        batch: &mut Batch,
    ) -> Result<()> {
        let handle = File::options()
            .read(true)
            .custom_flags(libc::O_PATH)
            .open(mapped)?;
        let metadata = handle.metadata()?;
        let id = (metadata.dev(), metadata.ino());
        if self.libraries.contains_key(&id) || !metadata.is_file() {
            return Ok(());
        }
        let library = self.libraries.entry(id).or_insert(Library {
            handle,
            symbols: Vec::new(),
            links: Vec::new(),
        });
        library.symbols = match known.entry(id) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(new) => new
                .insert(cuda_symbols::locate(&File::open(library.path())?)?)
                .clone(),
        };
        library.attach_missing(probes, self.pid)?;
        let file = File::open(library.path())?;
        let stepped = library.symbols.iter().filter(|&&(_, offset)| {
            let mut code = [0; 2];
            file.read_exact_at(&mut code, offset).is_err() || trap_cost::is_stepped(code)
        });
        self.stepped = self
            .stepped
            .or(stepped.map(|&(symbol, _)| symbol).collect());
        let time = now();
        batch
            .cuda_probes
            .extend(library.symbols.iter().map(|(symbol, _)| CudaProbe {
                pid: self.pid,
                time,
                symbol: symbol.id(),
                name: symbol.name(),
            }));
        Ok(())
    }

    pub fn price(&self, hits: Hits, costs: TrapCosts) -> Charge {
        let stepped = hits.symbols.and(self.stepped);
        let each = |stepped: Symbols| {
            if stepped.is_empty() {
                costs.emulated_ns
            } else {
                costs.stepped_ns
            }
        };
        Charge {
            launches: Duration::from_nanos(hits.launches * each(stepped.and(Symbols::launches()))),
            others: Duration::from_nanos(hits.others * each(stepped.without(Symbols::launches()))),
            symbols: hits.symbols,
        }
    }

    pub fn charge(&mut self, charge: Charge) {
        if self.resting.is_some() {
            return;
        }
        let time = wall_clock();
        let look = self.look.get_or_insert_with(|| Look::first(time));
        look.add(charge);
        let Some(pause) = look.judge(time) else {
            return;
        };
        let is_costly = |link: &mut Link| !link.symbols.and(pause.symbols).is_empty();
        let libraries = self.libraries.values_mut();
        let costly = libraries.flat_map(|library| library.links.extract_if(.., is_costly));
        let from = now();
        self.resting = Some(Resting {
            record: Rest {
                pid: self.pid,
                from,
                to: 0,
                of_waits: !pause.symbols.without(Symbols::launches()).is_empty(),
                unfinished: true,
            },
            until: from + pause.until.saturating_sub(time).as_nanos() as u64,
            removal: cuda_probes::remove(costly.collect()),
        });
    }

    pub fn rest_left(&self) -> Option<Duration> {
        Some(Duration::from_nanos(
            self.resting.as_ref()?.until.saturating_sub(now()),
        ))
    }

    /// Ends the rest when it is time, and until then records it at this interval.
    pub fn tend_rest(&mut self, probes: &mut CudaProbes, interval: Duration, batch: &mut Batch) {
        let (Some(resting), time) = (&mut self.resting, now()) else {
            return;
        };
        if time >= resting.until && resting.removal.is_finished() {
            let mut libraries = self.libraries.values_mut();
            if libraries.all(|library| library.attach_missing(probes, self.pid).is_ok()) {
                self.look = Some(Look::from(wall_clock()));
                return self.end_rest(batch);
            }
            resting.until = time + interval.as_nanos() as u64;
        }
        if Duration::from_nanos(time - resting.record.to) >= interval / 2 {
            resting.record.to = time;
            batch.rests.push(resting.record);
        }
    }

    fn end_rest(&mut self, batch: &mut Batch) {
        batch.rests.extend(self.resting.take().map(|resting| Rest {
            to: now(),
            unfinished: false,
            ..resting.record
        }));
    }

    pub fn release(mut self, batch: &mut Batch) {
        self.end_rest(batch);
        let links: Vec<_> = self
            .libraries
            .into_values()
            .flat_map(|library| library.links)
            .collect();
        if !links.is_empty() {
            cuda_probes::remove(links);
        }
    }
}
