//! Loads the probes. The kernel holds them by descriptor, so none outlives this process.

use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result, anyhow};
use aya::maps::{Array, HashMap, MapData, PerCpuArray, RingBuf, StackTraceMap};
use aya::programs::perf_event::{PerfEventConfig, PerfEventScope, SamplePolicy, SoftwareEvent};
use aya::programs::{BtfTracePoint, PerfEvent};
use aya::{Btf, Ebpf, EbpfLoader};
use bytemuck::Zeroable;

use super::census::Census;
use super::object::{OBJECT, program, take_map};
use super::rate_limit::RateLimit;
use super::uprobe_programs::UprobePrograms;
use super::{layout, return_hazard};
use crate::capture::syscalls::Syscalls;
use crate::capture::wire::Config;

/// A prime number of microseconds, so that it keeps step with no round-numbered loop.
const TICK_NS: u64 = 10_103_000;

const ESSENTIAL_TRACEPOINTS: [&str; 5] = [
    "sched_switch",
    "sched_waking",
    "sched_process_exec",
    "task_rename",
    "sched_process_fork",
];
/// With what each is for.
const OPTIONAL_TRACEPOINTS: [(&str, &str); 4] = [
    ("mm_filemap_add_to_page_cache", "storage"),
    ("block_rq_complete", "storage"),
    ("block_rq_issue", "storage"),
    ("netif_rx", "traffic within the node"),
];

pub struct Probes {
    pub uprobes: UprobePrograms,
    pub census: Census,
    pub rate_limit: RateLimit,
    pub files_named: Array<MapData, u32>,
    pub events: RingBuf<MapData>,
    pub stacks: StackTraceMap<MapData>,
    pub disks: HashMap<MapData, u32, u8>,
    pub counters: PerCpuArray<MapData, u64>,
}

impl Probes {
    /// From here on, whatever the thread `launcher` starts is followed, unless it is 0. Only the
    /// processes that are plainly `user`'s are looked into.
    pub fn load(launcher: u32, user: u32, warnings: &mut Vec<String>) -> Result<Self> {
        Self::try_load(launcher, user, warnings).map_err(explain)
    }

    fn try_load(launcher: u32, user: u32, warnings: &mut Vec<String>) -> Result<Self> {
        let return_probes = return_hazard::return_probes_are_safe();
        if !return_probes {
            warnings.push(
                "return probes are off, because on this kernel they crash jobs that run under \
                 seccomp (CVE-2025-21834). Idle time is placed less exactly; upgrade the kernel"
                    .to_owned(),
            );
        }
        // The loader parses the kernel's types too, and keeps the result to itself.
        let btf = std::thread::spawn(Btf::from_sys_fs);
        let config = configure(launcher, user, warnings)?;
        let mut programs = EbpfLoader::new()
            .override_global("CONFIG", bytemuck::bytes_of(&config), true)
            .load(OBJECT)?;
        start_timer(&mut programs)?;
        let btf = btf.join().ok().context("cannot parse the kernel's BTF")??;
        for name in ESSENTIAL_TRACEPOINTS {
            attach_tracepoint(&mut programs, &btf, name).with_context(|| name)?;
        }
        for (name, subject) in OPTIONAL_TRACEPOINTS {
            if let Err(error) = attach_tracepoint(&mut programs, &btf, name) {
                let error = first_line(&error);
                warnings.push(format!(
                    "{subject} is seen in less detail, without {name}: {error}"
                ));
            }
        }

        Ok(Self {
            census: Census::load(&mut programs, &btf)?,
            rate_limit: RateLimit::new(take_map(&mut programs, "RATE_LIMIT")?)?,
            files_named: take_map(&mut programs, "FILES_NAMED")?,
            events: take_map(&mut programs, "EVENTS")?,
            stacks: take_map(&mut programs, "STACKS")?,
            disks: take_map(&mut programs, "DISKS")?,
            counters: take_map(&mut programs, "COUNTERS")?,
            uprobes: UprobePrograms::load(programs, return_probes)?,
        })
    }
}

fn configure(launcher: u32, user: u32, warnings: &mut Vec<String>) -> Result<Config> {
    let namespace = std::fs::metadata("/proc/self/ns/pid").context("cannot read /proc")?;
    let mut config = Config {
        pid_namespace_device: namespace.dev(),
        pid_namespace_inode: namespace.ino(),
        launcher,
        user,
        syscall_arguments: Syscalls::default().arguments,
        ..Config::zeroed()
    };
    layout::fill(&mut config, warnings)?;
    Ok(config)
}

fn start_timer(programs: &mut Ebpf) -> Result<()> {
    let timer: &mut PerfEvent = program(programs, "tick")?;
    timer.load()?;
    for cpu in aya::util::online_cpus().map_err(|(_, error)| error)? {
        timer.attach(
            PerfEventConfig::Software(SoftwareEvent::CpuClock),
            PerfEventScope::AllProcessesOneCpu { cpu },
            SamplePolicy::Period(TICK_NS),
            false,
        )?;
    }
    Ok(())
}

fn attach_tracepoint(programs: &mut Ebpf, btf: &Btf, name: &str) -> Result<()> {
    let tracepoint: &mut BtfTracePoint = program(programs, name)?;
    tracepoint.load(name, btf)?;
    tracepoint.attach()?;
    Ok(())
}

fn explain(error: anyhow::Error) -> anyhow::Error {
    let mut causes = error
        .chain()
        .filter_map(|cause| cause.downcast_ref::<std::io::Error>());
    if causes.any(|cause| cause.raw_os_error() == Some(libc::EPERM)) {
        return anyhow!(
            "no permission to load the eBPF probes, even as root. In a container, start it with \
             `--privileged`; on a host, check that kernel lockdown is not in confidentiality mode"
        );
    }
    error.context("cannot load the eBPF probes")
}

/// The verifier's log runs to thousands of lines.
fn first_line(error: &anyhow::Error) -> String {
    let text = error.to_string();
    text.lines().next().unwrap_or_default().to_owned()
}
