//! What a report tells people: which findings, in which order and in which words. A format only lays
//! it out.

mod costs;
mod groups;
mod job;
mod notes;
mod shapes;

pub use shapes::*;

use super::result::Report;
use crate::analysis::classify::Cause;
use crate::analysis::findings::{CauseReport, GpuReport, Verdict};
use crate::units::{duration, percent};

const MOST_NODES: usize = 8;
/// Of the idle time. Smaller causes are summed.
const SMALLEST_CAUSE: f64 = 0.01;
/// Of the idle time, for any evidence but a cause's largest.
const SMALLEST_EVIDENCE: f64 = 0.10;

pub struct Outline {
    /// What is missing, and why.
    pub nothing_seen: Option<(&'static str, &'static str)>,
    /// Which rank or node holds up the rest.
    pub answer: Option<(Tone, String)>,
    /// Slowest first, each with its host. Empty for a lone node.
    pub nodes: Vec<(String, String)>,
    pub faster_nodes: usize,
    pub sections: Vec<Section>,
    pub lost_time_heading: String,
    /// A name, a time and a cost.
    pub lost_time: Vec<[String; 3]>,
    pub own_cost: Option<String>,
    pub warnings: Vec<String>,
}

impl Outline {
    pub fn of(report: &Report) -> Self {
        let nodes = report
            .nodes
            .iter()
            .filter(|_| report.nodes.len() > 1 && report.jobs() == 1);
        let groups = groups::of(report).into_iter();
        Self {
            nothing_seen: report.gpus.is_empty().then(|| job::nothing_seen(report)),
            answer: job::answer(report),
            nodes: nodes
                .take(MOST_NODES)
                .map(|node| (node.host.clone(), job::node(node)))
                .collect(),
            faster_nodes: report.nodes.len().saturating_sub(MOST_NODES),
            sections: groups.map(|group| section(&group, report)).collect(),
            lost_time_heading: costs::heading(report),
            lost_time: costs::rows(report),
            own_cost: costs::own_cost(report),
            warnings: report.capture.warnings.clone(),
        }
    }
}

fn section(group: &[&GpuReport], report: &Report) -> Section {
    let gpu = group[0];
    let (idle_s, (tone, verdict)) = (gpu.idle_s.unwrap_or(0.0), verdict(gpu, report));
    // A healthy job's few idle moments are nobody's fault.
    let causes = gpu
        .causes
        .iter()
        .filter(|_| gpu.verdict != Verdict::Healthy && !gpu.is_mostly_spinning());
    let (shown, small): (Vec<_>, Vec<_>) =
        causes.partition(|each| each.seconds >= SMALLEST_CAUSE * idle_s);
    let row = |name, seconds, evidence| CauseRow {
        name,
        time: duration(seconds),
        share: seconds / idle_s,
        evidence,
    };
    let of_cause = |cause: &CauseReport| {
        let ranked = cause.evidence.iter().enumerate();
        let notable =
            ranked.filter(|&(rank, each)| rank == 0 || each.seconds >= SMALLEST_EVIDENCE * idle_s);
        let summaries = notable.map(|(_, each)| each.summary.clone());
        row(
            cause.cause.name().to_owned(),
            cause.seconds,
            summaries.collect(),
        )
    };
    let rest: f64 = small.iter().map(|each| each.seconds).sum();
    let names: Vec<_> = small.iter().map(|each| each.cause.name()).collect();
    Section {
        title: groups::title(group, report),
        uuid: gpu.uuid.clone(),
        recording: gpu.recording.clone(),
        device: gpu.name.clone(),
        idle_time: duration(idle_s),
        idle: gpu.idle_s.map_or("an unknown share".to_owned(), |idle| {
            percent(idle, gpu.window_s)
        }),
        window: duration(gpu.window_s),
        tone,
        verdict,
        causes: shown.into_iter().map(of_cause).collect(),
        smaller: (rest > SMALLEST_CAUSE / 2.0 * idle_s).then(|| {
            row(
                format!("{} smaller", small.len()),
                rest,
                vec![names.join(", ")],
            )
        }),
        notes: notes::about(group, report),
    }
}

fn verdict(gpu: &GpuReport, report: &Report) -> (Tone, &'static str) {
    match gpu.verdict {
        _ if gpu.hang.is_some() => (Tone::Bad, "hung"),
        Verdict::Healthy if gpu.collective_wait_s >= notes::NOTABLE_SPINNING * gpu.window_s => {
            (Tone::Unsure, "only looks busy")
        }
        Verdict::Starved(Cause::PeerWait) if gpu.is_mostly_spinning() => {
            (Tone::Bad, "only looks busy: held up by another rank")
        }
        Verdict::Healthy => (Tone::Good, "healthy"),
        Verdict::Starved(cause @ (Cause::Unknown | Cause::DemandWait)) => {
            (Tone::Unsure, cause.declared().headline)
        }
        Verdict::Starved(cause) if report.knows_only_families(gpu) => {
            (Tone::Bad, cause.family_headline())
        }
        Verdict::Starved(cause) => (Tone::Bad, cause.declared().headline),
    }
}
