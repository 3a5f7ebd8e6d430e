//! Prometheus's text format. Labels are a GPU's own, fixed words, or those of a recent job, so series are bounded.

use std::sync::atomic::AtomicU64;

use prometheus_client::encoding::prometheus_text::encode;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::escape::plain;
use crate::analysis::classify::Cause;
use crate::analysis::steps::Part;
use crate::report::live::History;

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

type Labels = Vec<(&'static str, String)>;

pub fn render(history: &History) -> String {
    let mut registry = Registry::with_prefix("whyidle");
    let mut counter = |name: &str, help: &str| {
        let family = Family::<Labels, Counter<f64, AtomicU64>>::default();
        registry.register(format!("gpu_{name}"), help, family.clone());
        family
    };
    let idle = counter(
        "idle_seconds",
        "Time for which a job left the GPU idle, by cause",
    );
    let measured = counter(
        "measured_seconds",
        "Time for which a job on the GPU was measured, busy or idle",
    );
    let unallocated = counter(
        "unallocated_seconds",
        "Time for which no process held the GPU",
    );
    let throttled = counter(
        "throttled_seconds",
        "Time for which the GPU's clocks were lowered",
    );
    let steps = counter("steps", "Steps that a job on the GPU has finished");
    let step_time = counter(
        "step_seconds",
        "Time that those steps took, without evaluation",
    );
    let parts = counter("step_part_seconds", "Time in each part of a marked step");
    let [info, processes] = [
        ("gpu_info", "Which GPU has this number"),
        (
            "gpu_processes",
            "Processes that are being followed on the GPU",
        ),
    ]
    .map(|(name, help)| {
        let family = Family::<Labels, Gauge>::default();
        registry.register(name, help, family.clone());
        family
    });
    for total in history.gpus().map(|gpu| &gpu.total) {
        let labels = |more: &[(&'static str, &str)]| -> Labels {
            let all = [("gpu", &*total.number)]
                .into_iter()
                .chain(more.iter().copied());
            all.map(|(name, value)| (name, plain(value))).collect()
        };
        let of_cause =
            |cause: &Cause| (&idle, Some(("cause", cause.name())), total.idle.get(cause));
        let of_part = |part: Part| (&parts, Some(("part", part.name())), total.parts.get(&part));
        let count = total.steps as f64;
        let others = [
            (&measured, None, Some(&total.measured)),
            (&unallocated, None, Some(&total.unallocated)),
            (
                &throttled,
                Some(("reason", "thermal")),
                Some(&total.thermal),
            ),
            (&throttled, Some(("reason", "power")), Some(&total.power)),
            (&steps, None, Some(&count)),
            (&step_time, None, Some(&total.step_time)),
        ];
        for (family, label, value) in Cause::ALL
            .iter()
            .map(of_cause)
            .chain(Part::ALL.map(of_part))
            .chain(others)
        {
            family
                .get_or_create(&labels(label.as_slice()))
                .inc_by(*value.unwrap_or(&0.0));
        }
        info.get_or_create(&labels(&[("uuid", &total.uuid), ("name", &total.name)]))
            .set(1);
        processes
            .get_or_create(&labels(&[]))
            .set(total.processes.len() as i64);
    }
    register_jobs(&mut registry, history);
    registry.register(
        "lost_events",
        "Events that the probes had to drop",
        ConstCounter::new(history.lost_events),
    );
    registry.register(
        "alerts",
        "Threshold alerts that were raised",
        ConstCounter::new(history.alerts),
    );
    let mut text = String::new();
    // Writing to a string cannot fail.
    let _ = encode(&mut text, &registry);
    text
}

fn register_jobs(registry: &mut Registry, history: &History) {
    let [idle, measured, steps] = [
        (
            "job_idle_seconds",
            "Time for which a Slurm job or a pod left a GPU idle, by cause",
        ),
        (
            "job_measured_seconds",
            "Time for which it was measured on that GPU",
        ),
        ("job_steps", "Steps that it has finished on that GPU"),
    ]
    .map(|(name, help)| {
        let family = Family::<Labels, Counter<f64, AtomicU64>>::default();
        registry.register(name, help, family.clone());
        family
    });
    for (job, (total, _)) in history.gpus().flat_map(|gpu| &gpu.jobs) {
        let labels = |cause: Option<&Cause>| -> Labels {
            let all = [("gpu", &*total.number)].into_iter().chain(job.labels());
            let all = all.chain(cause.map(|cause| ("cause", cause.name())));
            all.map(|(name, value)| (name, plain(value))).collect()
        };
        for cause in Cause::ALL {
            idle.get_or_create(&labels(Some(cause)))
                .inc_by(*total.idle.get(cause).unwrap_or(&0.0));
        }
        measured.get_or_create(&labels(None)).inc_by(total.measured);
        steps
            .get_or_create(&labels(None))
            .inc_by(total.steps as f64);
    }
}
