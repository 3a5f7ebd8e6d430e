//! Stage 8, from [`Totals`] to [`Findings`]: evidence, verdicts, forecasts, advice, stragglers, lost
//! time and warnings.

mod advice;
mod device;
mod evidence;
mod forecast;
mod gpu_report;
mod hang;
mod loaders;
mod lost_time;
mod phases;
pub mod ranks;
mod restarts;
mod source;
mod spread;
mod stalls;
mod steps;
mod utilization;
mod verdict;
mod warnings;

pub use crate::analysis::steps::Stage;
pub use advice::LEAST_GAIN;
pub use evidence::{CauseReport, Describer, Facts, Function, Process, location};
pub use gpu_report::{GpuReport, number};
pub use hang::{Hang, time_to_exit_s};
pub use lost_time::{Leak, LeakKind, LostTime};
pub use phases::Phase;
pub use stalls::Stall;
pub use steps::{PartReport, StageReport, Steps};
pub use utilization::{Level, Utilization};
pub use verdict::Verdict;

use crate::analysis::aggregate::Totals;
use crate::analysis::topology::Topology;

#[derive(Default)]
pub struct Findings {
    pub gpus: Vec<GpuReport>,
    pub lost_time: LostTime,
    pub warnings: Vec<String>,
}

impl Findings {
    /// `topology` is that of the last excerpt, which names every thread, file and function of those
    /// before it. The time for which a job hung is added to its totals.
    pub fn of(topology: &Topology, totals: &mut Totals) -> Self {
        let timeline = topology.timeline;
        let mut hangs = Vec::new();
        for (id, device) in &mut totals.devices {
            let pause = totals.pauses.remove(id);
            hangs.push(
                (!timeline.is_truncated())
                    .then(|| hang::find(topology, device, pause))
                    .flatten(),
            );
        }
        let mut found = Self {
            warnings: warnings::about_recording(timeline, totals.shed),
            ..Self::default()
        };
        found.warnings.extend_from_slice(&totals.warnings);
        for ((device, hang), number) in totals.devices.values().zip(hangs).zip(0..) {
            let usage = device
                .device
                .uuid()
                .and_then(|uuid| totals.usages.get(uuid));
            let restarts = restarts::of(timeline, device, &totals.checkpoints);
            let gpu = GpuReport {
                lost_work_s: restarts.lost_work_s,
                ..device::report(topology, device, hang, usage, number)
            };
            found
                .warnings
                .extend(warnings::about_device(timeline, totals, device, &gpu));
            found.lost_time.add_device(device, &gpu, restarts);
            found.gpus.push(gpu);
        }
        found.lost_time.add_unused(&totals.usages, &found.gpus);
        found
    }
}
