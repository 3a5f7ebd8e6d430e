//! Stage 7, from [`Measured`] devices to [`Totals`]. Totals add up from excerpt to excerpt, and hold
//! nothing for each event.

mod causes;
mod checkpoints;
mod counts;
mod device;
mod disks;
mod distribution;
mod idle_time;
mod intervals;
mod keep;
mod loader_totals;
mod loaders;
mod ranks;
mod savings;
mod stalls;
mod step_spans;
mod steps;
mod sums;
mod surroundings;
mod usage;

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

pub use causes::{CauseTotals, Item, Key, Ranked};
pub use device::{Device, DeviceTotals};
pub use disks::{DiskCondition, DiskFacts};
pub use distribution::{Distribution, Latencies};
pub use intervals::Intervals;
pub use keep::Keep;
pub use loader_totals::LoaderTotals;
pub use ranks::{Pace, team};
pub use savings::{Fix, MOST_WORKERS, SIZEABLE};
pub use steps::{StepTotals, Timed};
pub use sums::add_up;
pub use usage::{Throttling, Usage};

use crate::analysis::frameworks;
use crate::analysis::idle::{self, Measured};
use crate::analysis::topology::Topology;
use crate::recording::{Call, MarkKind};
use crate::timeline::{Nanos, Timeline, time};

const MOST_RANGE_NAMES: usize = 10;

#[derive(Default)]
pub struct Totals {
    pub devices: BTreeMap<Device, DeviceTotals>,
    /// Since each device's last work.
    pub pauses: BTreeMap<Device, DeviceTotals>,
    /// By UUID.
    pub usages: BTreeMap<String, Usage>,
    pub checkpoints: Vec<Nanos>,
    /// By symbol.
    pub probe_hits: BTreeMap<u32, u64>,
    pub shed: Nanos,
    /// Some names of the user's own ranges.
    pub ranges: BTreeSet<String>,
    pub were_ranges_off: bool,
    pub warnings: Vec<String>,
}

impl Totals {
    pub fn of<'a>(
        topology: &Topology,
        measured: impl Iterator<Item = Measured<'a>>,
        keep: Keep,
    ) -> Self {
        let mut totals = Self {
            warnings: topology.warnings.clone(),
            ..Self::default()
        };
        let (mut devices, mut steps) = (Vec::new(), Vec::new());
        let totals_of = |measured: &Measured| DeviceTotals::of(measured, keep);
        for work in measured {
            let pause = idle::measure_pause(&work).filter(|_| keep >= Keep::Report);
            let pause = pause.as_ref().and_then(totals_of);
            totals
                .pauses
                .extend(pause.map(|pause| (pause.device.clone(), pause)));
            if let Some(device) = totals_of(&work) {
                devices.push(device);
                steps.push(work.schedule.spans());
            }
        }
        ranks::find_spinning(topology.timeline, &mut devices, &steps);
        for mut device in devices {
            for interval in device
                .intervals
                .0
                .iter_mut()
                .filter(|_| keep < Keep::Pieces)
            {
                interval.largest = None;
            }
            append(&mut totals.devices, device);
        }
        let all = totals.devices.values().chain(totals.pauses.values());
        totals.checkpoints = checkpoints::moments(topology, all);
        totals.count_records(topology.timeline);
        totals
    }

    fn count_records(&mut self, timeline: &Timeline) {
        let gpus = timeline.gpus.iter();
        self.usages = gpus
            .map(|gpu| (gpu.uuid.clone(), Usage::of(gpu, timeline)))
            .collect();
        let calls = timeline.records.cuda_calls.iter();
        let calls = calls
            .filter(|call| call.call() != Call::Return && timeline.focus.contains(time(call.time)));
        add_up(&mut self.probe_hits, calls.map(|call| (call.symbol, 1)));
        let shed = timeline
            .threads
            .ids()
            .flat_map(|id| &timeline.threads[id].shed);
        self.shed = shed.fold(0, |sum, span| {
            sum.saturating_add(span.clip(timeline.focus).len())
        });
        for mark in &timeline.records.marks {
            self.were_ranges_off |= mark.kind() == MarkKind::RangesOff;
            let is_users = mark.kind() == MarkKind::Range && frameworks::range(mark).is_none();
            if is_users && self.ranges.len() < MOST_RANGE_NAMES {
                self.ranges.insert(mark.name.clone());
            }
        }
    }

    pub fn merge(&mut self, later: Self) {
        for (device, totals) in later.devices {
            for next in self.pauses.remove(&device).into_iter().chain([totals]) {
                append(&mut self.devices, next);
            }
        }
        for pause in later.pauses.into_values() {
            append(&mut self.pauses, pause);
        }
        for (uuid, usage) in later.usages {
            self.usages.entry(uuid).or_default().merge(usage);
        }
        self.checkpoints.extend(later.checkpoints);
        add_up(&mut self.probe_hits, later.probe_hits);
        self.shed = self.shed.saturating_add(later.shed);
        self.were_ranges_off |= later.were_ranges_off;
        let room = MOST_RANGE_NAMES.saturating_sub(self.ranges.len());
        self.ranges.extend(later.ranges.into_iter().take(room));
        for warning in later.warnings {
            if !self.warnings.contains(&warning) {
                self.warnings.push(warning);
            }
        }
    }
}

fn append(devices: &mut BTreeMap<Device, DeviceTotals>, later: DeviceTotals) {
    match devices.entry(later.device.clone()) {
        Entry::Vacant(new) => drop(new.insert(later)),
        Entry::Occupied(known) => {
            let device = known.into_mut();
            device.merge(later);
            device.intervals.coarsen(device.window);
        }
    }
}
