//! The probes on `PyTorch`'s marks in one process. They are off only in a flood.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::time::Duration;

use anyhow::Result;

use super::flood::Flood;
use super::mapped_file::{FileId, MappedFile};
use super::torch_symbols::{self, Points};
use super::trap_cost::TrapCosts;
use super::uprobe_programs::{self, Handle, UprobePrograms};
use crate::capture::mappings::{self, Mapping};
use crate::capture::marks::MarkHits;
use crate::capture::wire::point;
use crate::capture::{Detail, now};
use crate::recording::{Batch, Mark, MarkKind};

/// A process may call the autograd engine from Python and from C++.
const MOST_RETURN_SITES: usize = 4;
const MISSING: &str = "this build of PyTorch does not show its ranges (it is older than 2.1, or linked statically), so steps are found from launches alone, if at all";

pub type TorchLibraries = HashMap<FileId, Points>;

/// Probes that are turned off together.
struct Group {
    /// What an off period of theirs is recorded as.
    off_kind: MarkKind,
    sites: Vec<(MappedFile, Vec<(u64, u64)>)>,
    is_stepped: bool,
    handles: Vec<Handle>,
    flood: Flood,
    /// As last recorded, and when it is to end.
    off: Option<(Mark, u64)>,
}

impl Group {
    fn new(off_kind: MarkKind) -> Self {
        Self {
            off_kind,
            sites: Vec::new(),
            is_stepped: false,
            handles: Vec::new(),
            flood: Flood::default(),
            off: None,
        }
    }

    fn add(
        &mut self,
        file: MappedFile,
        points: Vec<(u64, u64)>,
        programs: &mut UprobePrograms,
        pid: u32,
    ) -> Result<()> {
        if self.off.is_none() {
            self.handles
                .extend(programs.attach_marks(&file.path(), &points, pid)?);
        }
        self.is_stepped |= points.iter().any(|&(offset, _)| file.is_stepped(offset));
        self.sites.push((file, points));
        Ok(())
    }

    fn price(&self, hits: u64, costs: TrapCosts) -> Duration {
        Duration::from_nanos(hits * costs.each(self.is_stepped))
    }

    fn turn_off_for(&mut self, length: Duration, pid: u32) {
        let start = now();
        let record = Mark {
            tid: pid,
            pid,
            start,
            kind: self.off_kind.into(),
            ..Mark::default()
        };
        self.off = Some((record, start + length.as_nanos() as u64));
        uprobe_programs::remove(std::mem::take(&mut self.handles));
    }

    fn record_off_period(&mut self, unfinished: bool, batch: &mut Batch) {
        if let Some((record, _)) = &mut self.off {
            (record.duration_ns, record.unfinished) = (now() - record.start, unfinished);
            batch.marks.push(record.clone());
        }
    }

    fn update_off_period(&mut self, programs: &mut UprobePrograms, batch: &mut Batch) {
        const NOTICE_NS: u64 = 500_000_000;
        let (Some((record, until)), time) = (&self.off, now()) else {
            return;
        };
        if time >= *until {
            for (file, points) in &self.sites {
                let handles = programs.attach_marks(&file.path(), points, record.pid);
                self.handles.extend(handles.into_iter().flatten());
            }
            self.record_off_period(false, batch);
            self.off = None;
        } else if record.duration_ns == 0 || time - record.start - record.duration_ns >= NOTICE_NS {
            self.record_off_period(true, batch);
        }
    }
}

pub struct MarkProbes {
    pid: u32,
    library: Option<FileId>,
    ranges: Group,
    backward: Group,
    return_addresses: Vec<u64>,
    has_begun: bool,
}

impl MarkProbes {
    pub fn new(pid: u32) -> Self {
        Self {
            pid,
            library: None,
            ranges: Group::new(MarkKind::RangesOff),
            backward: Group::new(MarkKind::BackwardOff),
            return_addresses: Vec::new(),
            has_begun: false,
        }
    }

    pub fn scan(
        &mut self,
        mapping: &Mapping,
        programs: &mut UprobePrograms,
        known: &mut TorchLibraries,
        batch: &mut Batch,
    ) -> Result<()> {
        let Some(file) = MappedFile::of(self.pid, mapping)? else {
            return Ok(());
        };
        // After an exec, the same file has its probes still.
        if self.library.replace(file.id) == Some(file.id) {
            return Ok(());
        }
        let points = match known.entry(file.id) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(new) => {
                let points = new.insert(file.read(torch_symbols::locate)?);
                batch
                    .warnings
                    .extend(points.ranges.is_empty().then(|| MISSING.to_owned()));
                points.clone()
            }
        };
        self.backward
            .add(file.try_clone()?, points.backward, programs, self.pid)?;
        self.ranges.add(file, points.ranges, programs, self.pid)
    }

    /// Gives what the hits cost.
    pub fn count(
        &mut self,
        hits: &MarkHits,
        costs: TrapCosts,
        detail: Detail,
        programs: &mut UprobePrograms,
    ) -> Duration {
        for &address in &hits.return_addresses {
            // Without it a pass lasts until the next mark, which is nearly the same.
            let _ = self.probe_return(address, programs);
        }
        // A flood during start-up must not hide the steps.
        if hits.pace.has_begun
            && !std::mem::replace(&mut self.has_begun, true)
            && let Some((_, until)) = &mut self.ranges.off
        {
            *until = 0;
        }
        let mut total = Duration::ZERO;
        for (group, count) in [
            (&mut self.ranges, hits.ranges),
            (&mut self.backward, hits.backward),
        ] {
            let cost = group.price(count, costs);
            total += cost;
            if detail == Detail::Auto
                && group.off.is_none()
                && let Some(length) =
                    group
                        .flood
                        .charge(Duration::from_nanos(now()), cost, hits.pace)
            {
                group.turn_off_for(length, self.pid);
            }
        }
        total
    }

    fn probe_return(&mut self, address: u64, programs: &mut UprobePrograms) -> Result<()> {
        let known = &mut self.return_addresses;
        if known.contains(&address) || known.len() >= MOST_RETURN_SITES {
            return Ok(());
        }
        known.push(address);
        for mapping in mappings::code_of(self.pid) {
            if let Some(offset) = mapping.offset_of(address)
                && mapping.file_name().starts_with("libtorch")
                && let Some(file) = MappedFile::of(self.pid, &mapping)?
            {
                let points = vec![(offset, point::BACKWARD_RETURN.into())];
                self.backward.add(file, points, programs, self.pid)?;
            }
        }
        Ok(())
    }

    /// A forked worker inherits the breakpoints and would pay for each hit. Whenever a probe is
    /// removed, the kernel takes its breakpoint out of every process that nobody watches.
    pub fn clear_children(&self, programs: &mut UprobePrograms) {
        for (file, points) in self
            .ranges
            .sites
            .iter()
            .filter(|_| self.ranges.off.is_none())
        {
            uprobe_programs::remove(
                programs
                    .attach_marks(&file.path(), points, std::process::id())
                    .ok(),
            );
        }
    }

    pub fn is_off(&self) -> bool {
        self.ranges.off.is_some() || self.backward.off.is_some()
    }

    pub fn update_off_periods(&mut self, programs: &mut UprobePrograms, batch: &mut Batch) {
        self.ranges.update_off_period(programs, batch);
        self.backward.update_off_period(programs, batch);
    }

    pub fn release(self, batch: &mut Batch) {
        for mut group in [self.ranges, self.backward] {
            group.record_off_period(false, batch);
            if !group.handles.is_empty() {
                uprobe_programs::remove(group.handles);
            }
        }
    }
}
