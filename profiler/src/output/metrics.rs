//! Prometheus's text format. The only labels are a GPU's own and fixed words, so series are bounded.

use std::fmt::Write;

use super::plain;
use crate::analysis::Cause;
use crate::analysis::live::{GpuLedger, Ledger};
use crate::analysis::report::Part;

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

fn quoted(text: &str) -> String {
    format!(
        "\"{}\"",
        plain(text).replace('\\', "\\\\").replace('"', "\\\"")
    )
}

pub fn render(ledger: &Ledger) -> String {
    let mut text = String::new();
    let mut for_each_gpu =
        |name: &str, kind: &str, help: &str, series: &dyn Fn(&GpuLedger) -> Vec<(String, f64)>| {
            let _ = writeln!(
                text,
                "# HELP whyidle_gpu_{name} {help}\n# TYPE whyidle_gpu_{name} {kind}"
            );
            for gpu in ledger.gpus() {
                for (labels, value) in series(gpu) {
                    let _ = writeln!(
                        text,
                        "whyidle_gpu_{name}{{gpu={}{labels}}} {value}",
                        quoted(&gpu.total.number)
                    );
                }
            }
        };
    let one = |value| vec![(String::new(), value)];
    let label = |name: &str, value: &str| format!(",{name}={}", quoted(value));
    for_each_gpu("info", "gauge", "Which GPU has this number.", &|gpu| {
        vec![(
            label("uuid", &gpu.total.uuid) + &label("name", &gpu.total.name),
            1.0,
        )]
    });
    for_each_gpu(
        "idle_seconds_total",
        "counter",
        "Time for which a job left the GPU idle, by cause.",
        &|gpu| {
            let series = |cause: &Cause| {
                (
                    label("cause", cause.name()),
                    gpu.total.idle.get(cause).copied().unwrap_or(0.0),
                )
            };
            Cause::ALL.iter().map(series).collect()
        },
    );
    for_each_gpu(
        "measured_seconds_total",
        "counter",
        "Time for which a job on the GPU was measured, busy or idle.",
        &|gpu| one(gpu.total.measured),
    );
    for_each_gpu(
        "unallocated_seconds_total",
        "counter",
        "Time for which no process held the GPU.",
        &|gpu| one(gpu.total.unallocated),
    );
    for_each_gpu(
        "throttled_seconds_total",
        "counter",
        "Time for which the GPU's clocks were lowered.",
        &|gpu| {
            vec![
                (label("reason", "thermal"), gpu.total.thermal),
                (label("reason", "power"), gpu.total.power),
            ]
        },
    );
    for_each_gpu(
        "steps_total",
        "counter",
        "Steps that a job on the GPU has finished.",
        &|gpu| one(gpu.total.steps as f64),
    );
    for_each_gpu(
        "step_seconds_total",
        "counter",
        "Time that those steps took, without evaluation.",
        &|gpu| one(gpu.total.step_time),
    );
    for_each_gpu(
        "step_part_seconds_total",
        "counter",
        "Time in each part of a marked step.",
        &|gpu| {
            let seconds = |part| gpu.total.parts.get(&part).copied().unwrap_or(0.0);
            Part::ALL
                .map(|part| (label("part", part.name()), seconds(part)))
                .into()
        },
    );
    for_each_gpu(
        "processes",
        "gauge",
        "Processes that are being followed on the GPU.",
        &|gpu| one(gpu.total.processes.len() as f64),
    );
    text + &totals(ledger)
}

fn totals(ledger: &Ledger) -> String {
    let mut text = String::new();
    let counters = [
        (
            "lost_events_total",
            "Events that the probes had to drop.",
            ledger.lost_events,
        ),
        (
            "alerts_total",
            "Threshold alerts that were raised.",
            ledger.alerts,
        ),
    ];
    for (name, help, value) in counters {
        let _ = writeln!(
            text,
            "# HELP whyidle_{name} {help}\n# TYPE whyidle_{name} counter\nwhyidle_{name} {value}"
        );
    }
    text
}
