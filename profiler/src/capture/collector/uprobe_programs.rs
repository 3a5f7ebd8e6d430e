//! The programs that watch the CUDA driver and `PyTorch`, and the two ways to attach them.

use std::collections::HashMap;
use std::ffi::CString;
use std::num::NonZeroU32;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::programs::UProbe;
use aya::programs::uprobe::{UProbeAttachPoint, UProbeScope};

use super::bulk_uprobe::BulkUprobe;
use super::object::{OBJECT, program};
use crate::capture::cuda_symbols::{Symbol, Symbols};
use crate::capture::link::ONE_BY_ONE_VARIABLE;

const ON_CALL: &str = "cuda_call";
const ON_RETURN: &str = "cuda_return";
const ON_MARK: &str = "mark";
const LONGEST_PAUSE: Duration = Duration::from_millis(1);

/// Dropping it removes the probes.
pub type Handle = Box<dyn Send>;

pub struct Link {
    pub symbols: Symbols,
    _handles: Vec<Handle>,
}

pub struct UprobePrograms {
    /// Owns every other probe too.
    programs: Ebpf,
    bulk: HashMap<&'static str, BulkUprobe>,
    return_probes: bool,
}

impl UprobePrograms {
    pub fn load(mut programs: Ebpf, return_probes: bool) -> Result<Self> {
        let try_bulk = std::env::var_os(ONE_BY_ONE_VARIABLE).is_none();
        let mut bulk = HashMap::new();
        for name in [ON_RETURN, ON_CALL, ON_MARK] {
            let probe: &mut UProbe = program(&mut programs, name)?;
            probe.load()?;
            if try_bulk && let Ok(copy) = BulkUprobe::copy_of(probe, OBJECT, name) {
                bulk.insert(name, copy);
            }
        }
        Ok(Self {
            programs,
            bulk,
            return_probes,
        })
    }

    /// Then attaching is a call of `perf_event_open`, for which some kernels want `CAP_SYS_ADMIN`.
    pub fn attach_one_by_one(&self) -> bool {
        !self.bulk.contains_key(ON_CALL)
    }

    /// Each probe that is attached alone holds a lock that every fork on the node needs, so those are kept few.
    pub fn is_wanted(&self, symbol: Symbol) -> bool {
        (symbol.is_essential() || !self.attach_one_by_one())
            && (self.return_probes || !symbol.is_query())
    }

    /// Frequent calls get links of their own, so that they can be removed alone.
    pub fn attach(&mut self, path: &str, symbols: &[(Symbol, u64)], pid: u32) -> Result<Vec<Link>> {
        let mut links = Vec::new();
        // Returns come first, so that no call is seen without its return.
        let names = self.return_probes.then_some(ON_RETURN).into_iter();
        for name in names.chain([ON_CALL]) {
            let mut wanted = symbols.to_vec();
            wanted.retain(|(symbol, _)| name == ON_CALL || symbol.needs_return());
            let group_of = |(symbol, _): &(Symbol, u64)| {
                (
                    !symbol.is_frequent(),
                    symbol.is_frequent() && !symbol.is_essential(),
                )
            };
            wanted.sort_by_key(group_of);
            let is_bulk = self.bulk.contains_key(name);
            for group in wanted.chunk_by(|a, b| is_bulk && group_of(a) == group_of(b)) {
                let points: Vec<_> = group
                    .iter()
                    .map(|&(symbol, offset)| (offset, symbol.cookie(pid)))
                    .collect();
                links.push(Link {
                    symbols: group.iter().map(|&(symbol, _)| symbol).collect(),
                    _handles: self.attach_points(name, path, &points, pid)?,
                });
            }
        }
        Ok(links)
    }

    /// Each point is a file offset and a [`super::wire::point`].
    pub fn attach_marks(
        &mut self,
        path: &str,
        points: &[(u64, u64)],
        pid: u32,
    ) -> Result<Vec<Handle>> {
        self.attach_points(ON_MARK, path, points, pid)
    }

    fn attach_points(
        &mut self,
        name: &str,
        path: &str,
        points: &[(u64, u64)],
        pid: u32,
    ) -> Result<Vec<Handle>> {
        if let Some(bulk) = self.bulk.get(name).filter(|_| !points.is_empty()) {
            let link = bulk.attach(&CString::new(path)?, points, pid)?;
            return Ok(vec![Box::new(link)]);
        }
        let scope = UProbeScope::OneProcess(NonZeroU32::new(pid).context("no process")?);
        let probe: &mut UProbe = program(&mut self.programs, name)?;
        let attach = |&(offset, cookie): &(u64, u64)| {
            let point = UProbeAttachPoint {
                location: offset.into(),
                cookie: Some(cookie),
            };
            let began = Instant::now();
            let link = probe.attach(point, path, scope)?;
            // Lets the forks that it held up through.
            std::thread::sleep(began.elapsed().min(LONGEST_PAUSE));
            Ok(Box::new(probe.take_link(link)?) as Handle)
        };
        points.iter().map(attach).collect()
    }
}

/// The kernel takes its time over removing a uprobe.
pub fn remove(links: impl Send + 'static) -> JoinHandle<()> {
    std::thread::spawn(move || drop(links))
}
