//! The world around a planted job. Every part of it is real but the GPU.

use std::any::Any;
use std::time::Duration;

use crate::cgroup::Cgroup;
use crate::disk::LoopDisk;
use crate::neighbours::Neighbours;
use crate::servers::{SlowHttp, mount_slow_fuse};
use crate::{Outcome, Rig};

#[derive(Clone, Copy, Debug)]
pub enum Setting {
    Plain,
    /// A loop device on `data`.
    Disk,
    /// The same, limited to this many megabytes a second.
    ThrottledDisk(u64),
    /// The same, seen through an overlay.
    ThrottledOverlay(u64),
    /// With this many writers from outside the job.
    BusyDisk(usize),
    /// With this many milliseconds for each look-up or request.
    Fuse(u64),
    Http(u64),
    /// This many for each CPU.
    CpuHogs(usize),
    CpuQuota(f64),
    HotGpu,
    OtherGpuStarved,
}

impl Setting {
    /// Profiles `workloads/train.py` with these flags.
    pub fn train(self, flags: &str) -> Outcome {
        self.train_under(&[], flags)
    }

    /// The same, with flags for whyidle.
    pub fn train_under(self, own_flags: &'static [&'static str], flags: &str) -> Outcome {
        self.train_in(&self.rig().with_flags(own_flags), flags)
    }

    pub fn rig(self) -> Rig {
        Rig::with_driver(match self {
            Self::HotGpu => "hot",
            Self::OtherGpuStarved => "gpus=2",
            _ => "",
        })
    }

    pub fn train_in(self, rig: &Rig, flags: &str) -> Outcome {
        let (more_flags, _parts) = self.build(rig);
        let outcome = rig.train(&format!("{flags} {more_flags}"));
        rig.assert_fits_schema();
        outcome
    }

    /// Gives the flags that put a job into it, and what must last as long as the job.
    pub fn build(self, rig: &Rig) -> (String, Box<dyn Any>) {
        let join = |cgroup: &Cgroup| format!("--cgroup {}", cgroup.path.display());
        let plain = |parts| (String::new(), parts);
        match self {
            Self::Plain | Self::HotGpu => plain(Box::new(()) as Box<dyn Any>),
            Self::Disk => plain(Box::new(LoopDisk::new(rig))),
            Self::ThrottledDisk(megabytes) | Self::ThrottledOverlay(megabytes) => {
                let mut disk = LoopDisk::new(rig);
                let limit = Cgroup::limiting_reads(&disk.device(), megabytes << 20);
                let mut flags = join(&limit);
                if matches!(self, Self::ThrottledOverlay(_)) {
                    disk.add_overlay(rig);
                    flags += " --data merged";
                }
                (flags, Box::new((limit, disk)))
            }
            Self::BusyDisk(writers) => {
                let disk = LoopDisk::new(rig);
                plain(Box::new((Neighbours::disk_hogs(rig, writers), disk)))
            }
            Self::Fuse(delay) => plain(Box::new(mount_slow_fuse(
                &rig.path("data"),
                Duration::from_millis(delay),
            ))),
            Self::Http(delay) => {
                let server = SlowHttp::new(Duration::from_millis(delay));
                (
                    format!("--url http://{}/", server.address),
                    Box::new(server),
                )
            }
            Self::CpuHogs(per_cpu) => plain(Box::new(Neighbours::cpu_hogs(rig, per_cpu))),
            Self::CpuQuota(cpus) => {
                let limit = Cgroup::limiting_cpu(cpus);
                (join(&limit), Box::new(limit))
            }
            Self::OtherGpuStarved => plain(Box::new(Neighbours::starved_job_on_gpu_1(rig))),
        }
    }
}
