//! The CUDA probes of one process.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::thread::JoinHandle;
use std::time::{Duration, SystemTime};

use anyhow::Result;

use super::cuda_offsets;
use super::duty_cycle::{Charge, Hits, OnPeriod};
use super::mapped_file::{FileId, MappedFile};
use super::trap_cost::TrapCosts;
use super::uprobe_programs::{self, Link, UprobePrograms};
use crate::capture::cuda_symbols::{Symbol, Symbols};
use crate::capture::mappings::Mapping;
use crate::capture::marks::Pace;
use crate::capture::now;
use crate::recording::{Batch, OffPeriod};

const SILENCE: Duration = Duration::from_secs(2);
const BETWEEN_WAKINGS_NS: u64 = 30_000_000_000;

pub type Libraries = HashMap<FileId, cuda_offsets::Located>;

struct Library {
    file: MappedFile,
    symbols: Vec<(Symbol, u64)>,
    links: Vec<Link>,
}

impl Library {
    fn attach_missing(&mut self, probes: &mut UprobePrograms, pid: u32) -> Result<()> {
        let mut missing = self.symbols.clone();
        missing.retain(|&(symbol, _)| !self.links.iter().any(|link| link.symbols.has(symbol)));
        self.links
            .extend(probes.attach(&self.file.path(), &missing, pid)?);
        Ok(())
    }
}

struct Off {
    /// As last recorded.
    record: OffPeriod,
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
    on: Option<OnPeriod>,
    off: Option<Off>,
    pace: Pace,
    /// When it last made a mark, and when a silence last ended an off period.
    last_marked: u64,
    last_woken: u64,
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
            on: None,
            off: None,
            pace: Pace::default(),
            last_marked: 0,
            last_woken: 0,
        }
    }

    pub fn scan(
        &mut self,
        mapping: &Mapping,
        probes: &mut UprobePrograms,
        known: &mut Libraries,
        batch: &mut Batch,
    ) -> Result<()> {
        let file = MappedFile::of(self.pid, mapping)?;
        let Some(file) = file.filter(|file| !self.libraries.contains_key(&file.id)) else {
            return Ok(());
        };
        let library = self.libraries.entry(file.id).or_insert(Library {
            file,
            symbols: Vec::new(),
            links: Vec::new(),
        });
        let located = match known.entry(library.file.id) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(library.file.read(cuda_offsets::locate)?),
        };
        self.stepped = self.stepped.or(located.stepped);
        library.symbols.clone_from(&located.points);
        library
            .symbols
            .retain(|&(symbol, _)| probes.is_wanted(symbol));
        library.attach_missing(probes, self.pid)?;
        // There are hundreds, so the rest are named when they are first hit.
        let symbols = library.symbols.iter().map(|&(symbol, _)| symbol);
        let (essential, time) = (symbols.filter(|symbol| symbol.is_essential()), now());
        batch
            .cuda_probes
            .extend(essential.map(|symbol| symbol.probe(self.pid, time)));
        Ok(())
    }

    pub fn price(&self, hits: Hits, costs: TrapCosts) -> Charge {
        let stepped = hits.symbols.and(self.stepped);
        let each = |stepped: Symbols| costs.each(!stepped.is_empty());
        Charge {
            launches: Duration::from_nanos(hits.launches * each(stepped.and(Symbols::frequent()))),
            others: Duration::from_nanos(hits.others * each(stepped.without(Symbols::frequent()))),
            symbols: hits.symbols,
        }
    }

    /// What was launched during start-up says nothing of the steps, so the first step starts a new on period.
    pub fn keep_pace(&mut self, pace: Pace) {
        if pace.has_begun && !self.pace.has_begun {
            match (&mut self.off, &mut self.on) {
                (Some(off), _) => off.until = 0,
                (None, Some(on)) => on.start_over(wall_clock()),
                (None, None) => {}
            }
        }
        (self.pace, self.last_marked) = (pace, now());
    }

    pub fn charge(&mut self, charge: Charge) {
        if self.off.is_some() {
            return;
        }
        let time = wall_clock();
        let on = self.on.get_or_insert_with(|| OnPeriod::first(time));
        on.add(charge);
        let Some(pause) = on.judge(time, self.pace) else {
            return;
        };
        let is_costly = |link: &mut Link| !link.symbols.and(pause.symbols).is_empty();
        let libraries = self.libraries.values_mut();
        let costly = libraries.flat_map(|library| library.links.extract_if(.., is_costly));
        let from = now();
        self.off = Some(Off {
            record: OffPeriod {
                pid: self.pid,
                from,
                to: 0,
                of_waits: !pause.symbols.without(Symbols::frequent()).is_empty(),
                unfinished: true,
                on_ns: pause.on.as_nanos() as u64,
            },
            until: from + pause.until.saturating_sub(time).as_nanos() as u64,
            removal: uprobe_programs::remove(costly.collect::<Vec<_>>()),
        });
    }

    pub fn off_time_left(&self) -> Option<Duration> {
        Some(Duration::from_nanos(
            self.off.as_ref()?.until.saturating_sub(now()),
        ))
    }

    /// Ends the off period when it is time, and until then records it at this interval.
    pub fn update_off_period(
        &mut self,
        probes: &mut UprobePrograms,
        interval: Duration,
        batch: &mut Batch,
    ) {
        let (Some(off), time) = (&mut self.off, now()) else {
            return;
        };
        // When steps stop, only the launches tell work that has no marks from a collective that hangs.
        let is_silent = self.pace.step.is_some_and(|step| {
            Duration::from_nanos(time - self.last_marked) >= SILENCE.max(step * 3)
        });
        if is_silent
            && self.last_woken < self.last_marked
            && time - self.last_woken >= BETWEEN_WAKINGS_NS
        {
            (off.until, self.last_woken) = (0, time);
        }
        if time >= off.until && off.removal.is_finished() {
            let mut libraries = self.libraries.values_mut();
            if libraries.all(|library| library.attach_missing(probes, self.pid).is_ok()) {
                self.on = Some(OnPeriod::from(wall_clock()));
                return self.end_off_period(batch);
            }
            off.until = time + interval.as_nanos() as u64;
        }
        if Duration::from_nanos(time - off.record.to) >= interval / 2 {
            off.record.to = time;
            batch.off_periods.push(off.record);
        }
    }

    fn end_off_period(&mut self, batch: &mut Batch) {
        batch
            .off_periods
            .extend(self.off.take().map(|off| OffPeriod {
                to: now(),
                unfinished: false,
                ..off.record
            }));
    }

    pub fn release(mut self, batch: &mut Batch) {
        self.end_off_period(batch);
        let links: Vec<_> = self
            .libraries
            .into_values()
            .flat_map(|library| library.links)
            .collect();
        if !links.is_empty() {
            uprobe_programs::remove(links);
        }
    }
}
