//! Explains the latest moments of a recording that is still being made.

mod history;
mod moment;

use std::collections::BTreeSet;

pub use history::{GpuHistory, History};
pub use moment::{Moment, Owner};

use crate::analysis::aggregate::{DeviceTotals, Keep, Throttling};
use crate::analysis::findings::{Describer, Process, number};
use crate::analysis::topology::Topology;
use crate::analysis::totals;
use crate::recording::{Excerpt, Identity};
use crate::timeline::{Gpu, Span, Timeline, seconds};

/// Of the excerpt's focus, through the same stages as a report.
pub fn moments(excerpt: &Excerpt) -> Vec<Moment> {
    let timeline = &Timeline::new(excerpt);
    let topology = &Topology::of(timeline, false);
    let devices = totals(topology, Keep::Causes).devices;
    let moment_of = |gpu: &Gpu| {
        let mut moment = unexplained(gpu, timeline.focus);
        if let Some(device) = devices
            .values()
            .find(|each| each.device.uuid() == Some(&gpu.uuid))
        {
            explain(&mut moment, topology, device);
        }
        moment
    };
    timeline.gpus.iter().map(moment_of).collect()
}

fn unexplained(gpu: &Gpu, span: Span) -> Moment {
    let throttling = Throttling::of(gpu, span);
    Moment {
        uuid: gpu.uuid.clone(),
        name: gpu.name.clone(),
        number: number(gpu.index, gpu.mig_index),
        length: seconds(span.len()),
        unallocated: gpu
            .held
            .as_ref()
            .map_or(0.0, |held| seconds(Span::total(&span.without(held)))),
        thermal: throttling.thermal_s,
        power: throttling.power_s,
        ..Moment::default()
    }
}

fn explain(moment: &mut Moment, topology: &Topology, device: &DeviceTotals) {
    let timeline = topology.timeline;
    moment.measured = seconds(device.sums.measured);
    moment.knows_only_families = !device.has_gaps(timeline);
    (moment.steps, moment.step_time) = (device.steps.count(), device.steps.training_s());
    moment.parts.clone_from(&device.steps.part_s);
    for each in Describer::new(topology, device).causes(&device.causes) {
        moment.idle.insert(each.cause, each.seconds);
        moment.evidence.extend(
            each.evidence
                .into_iter()
                .next()
                .map(|first| (each.cause, first.summary)),
        );
    }
    let living = device
        .processes
        .iter()
        .filter(|&&id| !timeline.threads[id].life().clip(timeline.focus).is_empty());
    // A GPU that two jobs share is neither's.
    let owners: BTreeSet<_> = living
        .clone()
        .map(|&id| owner(timeline.host.identity(id)?))
        .collect();
    moment.job = owners
        .first()
        .filter(|_| owners.len() == 1)
        .cloned()
        .flatten();
    moment.processes = living.map(|&id| Process::of(timeline, id)).collect();
}

fn owner(identity: &Identity) -> Option<Owner> {
    (identity.slurm_job.is_some() || identity.pod_uid.is_some()).then(|| Owner {
        slurm_job: identity.slurm_job().to_owned(),
        pod: identity.pod().to_owned(),
        pod_uid: identity.pod_uid().to_owned(),
        uid: identity.uid,
        user: String::new(),
    })
}
