//! The two programs that watch the CUDA driver, and the two ways to attach them.

use std::ffi::CString;
use std::num::NonZeroU32;
use std::thread::JoinHandle;

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::programs::UProbe;
use aya::programs::uprobe::{UProbeAttachPoint, UProbeScope};

use super::bulk_uprobe::BulkUprobe;
use super::cuda_symbols::{Symbol, Symbols};
use super::probes::{OBJECT, program};

const ON_CALL: &str = "cuda_call";
const ON_RETURN: &str = "cuda_return";
/// Makes a newer kernel take the path of an older one, for tests and for ruling it out as a fault.
pub const ONE_BY_ONE_VARIABLE: &str = "WHYIDLE_SINGLE_UPROBES";

/// Dropping it removes the probes.
pub struct Link {
    pub symbols: Symbols,
    _handle: Box<dyn Send>,
}

pub struct CudaProbes {
    /// Owns every other probe too.
    programs: Ebpf,
    /// Returns come first, so that no call is seen without its return.
    in_use: Vec<(&'static str, Option<BulkUprobe>)>,
}

impl CudaProbes {
    pub fn load(mut programs: Ebpf, return_probes: bool) -> Result<Self> {
        let try_bulk = std::env::var_os(ONE_BY_ONE_VARIABLE).is_none();
        let mut in_use = Vec::new();
        for name in return_probes
            .then_some(ON_RETURN)
            .into_iter()
            .chain([ON_CALL])
        {
            let probe: &mut UProbe = program(&mut programs, name)?;
            probe.load()?;
            let bulk = try_bulk.then(|| BulkUprobe::copy_of(probe, OBJECT, name));
            in_use.push((name, bulk.and_then(Result::ok)));
        }
        Ok(Self { programs, in_use })
    }

    /// Launches get links of their own, so that they can be removed alone.
    pub fn attach(&mut self, path: &str, symbols: &[(Symbol, u64)], pid: u32) -> Result<Vec<Link>> {
        let scope = UProbeScope::OneProcess(NonZeroU32::new(pid).context("no process")?);
        let mut links = Vec::new();
        for (name, bulk) in &self.in_use {
            let wanted = symbols
                .iter()
                .filter(|(symbol, _)| *name == ON_CALL || symbol.may_wait());
            if let Some(bulk) = bulk {
                let groups: (Vec<_>, Vec<_>) =
                    wanted.partition(|(symbol, _)| symbol.only_submits());
                for group in [groups.0, groups.1]
                    .iter()
                    .filter(|group| !group.is_empty())
                {
                    let points: Vec<_> = group
                        .iter()
                        .map(|&&(symbol, offset)| (offset, symbol.cookie()))
                        .collect();
                    links.push(Link {
                        symbols: group.iter().map(|&&(symbol, _)| symbol).collect(),
                        _handle: Box::new(bulk.attach(&CString::new(path)?, &points, pid)?),
                    });
                }
                continue;
            }
            let probe: &mut UProbe = program(&mut self.programs, name)?;
            for &(symbol, offset) in wanted {
                let point = UProbeAttachPoint {
                    location: offset.into(),
                    cookie: Some(symbol.cookie()),
                };
                let link = probe.attach(point, path, scope)?;
                links.push(Link {
                    symbols: symbol.into(),
                    _handle: Box::new(probe.take_link(link)?),
                });
            }
        }
        Ok(links)
    }
}

/// The kernel takes its time over removing a uprobe.
pub fn remove(links: Vec<Link>) -> JoinHandle<()> {
    std::thread::spawn(move || drop(links))
}
