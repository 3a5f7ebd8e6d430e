//! Measures what this process costs, with any probes and maps that it holds.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::path::Path;

use super::selection::{numbered_entries, status_of};
use super::{now, own_cpu_ns};
use crate::recording::{Batch, Cost};

const INTERVAL_NS: u64 = 2_000_000_000;

pub struct Meter {
    /// The kernel times probes for as long as this is open.
    _statistics: Option<OwnedFd>,
    /// A descriptor of each.
    programs: Vec<u32>,
    map_bytes: u64,
    /// With totals in place of differences.
    last: Cost,
}

impl Meter {
    /// It counts from now on.
    pub fn of_recorder() -> Self {
        Self {
            _statistics: None,
            programs: Vec::new(),
            map_bytes: 0,
            last: Cost {
                cpu_ns: own_cpu_ns(),
                ..Cost::default()
            },
        }
    }

    /// Call it once the probes are loaded.
    pub fn of_collector() -> Self {
        let distinct = |key| -> Vec<u32> {
            let descriptors = numbered_entries(Path::new("/proc/self/fdinfo"));
            let by_id: BTreeMap<_, _> = descriptors
                .filter(|&descriptor| fact(descriptor, "memlock").is_some())
                .filter_map(|descriptor| Some((fact(descriptor, key)?, descriptor)))
                .collect();
            by_id.into_values().collect()
        };
        Self {
            _statistics: aya::sys::enable_stats(aya::sys::Stats::RunTime).ok(),
            programs: distinct("prog_id"),
            map_bytes: sum(&distinct("map_id"), "memlock"),
            last: Cost {
                is_collectors: true,
                cpu_ns: own_cpu_ns(),
                ..Cost::default()
            },
        }
    }

    pub fn read(&mut self, is_last: bool, batch: &mut Batch) {
        if !is_last && now() - self.last.time < INTERVAL_NS {
            return;
        }
        let own_kilobytes = status_of(std::process::id(), "RssAnon")
            .and_then(|text| text.strip_suffix(" kB")?.parse::<u64>().ok());
        let totals = Cost {
            time: now(),
            cpu_ns: own_cpu_ns(),
            probes_ns: sum(&self.programs, "run_time_ns"),
            memory_bytes: own_kilobytes.unwrap_or(0) * 1024 + self.map_bytes,
            ..self.last
        };
        batch.costs.push(Cost {
            cpu_ns: totals.cpu_ns.saturating_sub(self.last.cpu_ns),
            probes_ns: totals.probes_ns.saturating_sub(self.last.probes_ns),
            ..totals
        });
        self.last = totals;
    }
}

fn fact(descriptor: u32, key: &str) -> Option<u64> {
    let facts = std::fs::read_to_string(format!("/proc/self/fdinfo/{descriptor}")).ok()?;
    facts.lines().find_map(|line| {
        line.strip_prefix(key)?
            .strip_prefix(':')?
            .trim()
            .parse()
            .ok()
    })
}

fn sum(descriptors: &[u32], key: &str) -> u64 {
    descriptors
        .iter()
        .filter_map(|&descriptor| fact(descriptor, key))
        .sum()
}
