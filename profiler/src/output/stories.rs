//! Groups GPUs that have the same story, and words the lines about the job as a whole.

use super::notes::NOTABLE_SPINNING;
use crate::analysis::Cause;
use crate::analysis::report::{GpuReport, Method, Mode, Node, Report, Straggler, Verdict};
use crate::units::{counted, duration, percent};

/// Of the window.
const ALIKE: f64 = 0.05;

#[derive(Clone, Copy)]
pub enum Tone {
    Good,
    Doubt,
    Bad,
}

pub fn verdict(gpu: &GpuReport, mode: Mode) -> (Tone, &'static str) {
    match gpu.verdict {
        _ if gpu.hang.is_some() => (Tone::Bad, "hung"),
        Verdict::Healthy if gpu.collective_wait_s >= NOTABLE_SPINNING * gpu.window_s => {
            (Tone::Doubt, "only looks busy")
        }
        Verdict::Healthy => (Tone::Good, "healthy"),
        Verdict::Starved(cause @ (Cause::Unknown | Cause::DemandWait)) => {
            (Tone::Doubt, cause.headline())
        }
        Verdict::Starved(cause) if mode == Mode::Procfs || gpu.method == Method::NvmlAlone => {
            (Tone::Bad, cause.family_headline())
        }
        Verdict::Starved(cause) => (Tone::Bad, cause.headline()),
    }
}

pub fn idle_share(gpu: &GpuReport) -> String {
    gpu.idle_s.map_or("an unknown share".to_owned(), |idle| {
        percent(idle, gpu.window_s)
    })
}

/// What is missing, and why.
pub fn nothing_seen(report: &Report) -> (&'static str, &'static str) {
    let capture = &report.capture;
    let why = match capture.mode {
        _ if capture.device == "cpu" => {
            return ("No trainer seen", "no process of the job kept working");
        }
        _ if capture.truncated => "the recording ends before any",
        Mode::Procfs => "NVML shows none by the job",
        Mode::Ebpf if capture.probes.is_empty() => {
            "the job never loaded the CUDA driver (libcuda.so.1). If it trains on the CPU, use `--device cpu`"
        }
        Mode::Ebpf => "the job loaded the CUDA driver but launched no kernel",
    };
    ("No GPU work seen", why)
}

/// Which rank or node holds up the rest.
pub fn job_answer(report: &Report) -> Option<(Tone, String)> {
    let late = report
        .straggler
        .as_ref()
        .map(|late| straggler(late, report));
    let nodes = report.nodes.len();
    let nobody = || {
        (nodes > 1).then(|| {
            (
                Tone::Good,
                format!("None of the {nodes} nodes holds up the others"),
            )
        })
    };
    late.or_else(|| slowest_node(&report.nodes))
        .map(|answer| (Tone::Bad, answer))
        .or_else(nobody)
}

/// The first of each group stands for it. A straggler comes first, and alone.
pub fn groups(report: &Report) -> Vec<Vec<&GpuReport>> {
    let is_late = |gpu: &GpuReport| {
        report
            .straggler
            .as_ref()
            .is_some_and(|late| (&late.host, &late.uuid) == (&gpu.host, &gpu.uuid))
    };
    let mut groups: Vec<Vec<&GpuReport>> = Vec::new();
    for gpu in &report.gpus {
        match groups
            .iter_mut()
            .find(|group| !is_late(gpu) && !is_late(group[0]) && are_alike(group[0], gpu))
        {
            Some(group) => group.push(gpu),
            None => groups.push(vec![gpu]),
        }
    }
    groups.sort_by_key(|group| (!is_late(group[0]), group[0].verdict == Verdict::Healthy));
    groups
}

fn are_alike(a: &GpuReport, b: &GpuReport) -> bool {
    let shares = |gpu: &GpuReport| {
        let seconds = [
            gpu.idle_s.unwrap_or(0.0),
            gpu.collective_wait_s,
            gpu.throttled_s.thermal,
            gpu.throttled_s.power,
        ];
        seconds.map(|seconds| seconds / gpu.window_s.max(f64::EPSILON))
    };
    let are_close = shares(a)
        .iter()
        .zip(shares(b))
        .all(|(a, b)| (a - b).abs() <= ALIKE);
    (a.verdict, a.method, &a.name, a.hang.is_some())
        == (b.verdict, b.method, &b.name, b.hang.is_some())
        && are_close
}

/// `GPU 3`, `GPUs 0-2,5`, `node1 GPUs 0-7` or `24 GPUs on 3 nodes`.
pub fn title(group: &[&GpuReport], report: &Report) -> String {
    let first = group[0];
    let mut hosts: Vec<_> = group.iter().map(|gpu| &gpu.host).collect();
    hosts.dedup();
    if hosts.len() > 1 {
        return format!("{} {}s on {} nodes", group.len(), first.kind(), hosts.len());
    }
    let runs = group.chunk_by(|a, b| {
        a.mig_index.or(b.mig_index).is_none() && a.index.checked_add(1) == Some(b.index)
    });
    let runs = runs.map(|run| match run {
        [first, .., last] => format!("{}-{}", first.index, last.index),
        _ => run[0].number(),
    });
    let host = if report.nodes.len() > 1 {
        format!("{} ", first.host)
    } else {
        String::new()
    };
    let plural = if group.len() > 1 { "s" } else { "" };
    format!(
        "{host}{}{plural} {}",
        first.kind(),
        runs.collect::<Vec<_>>().join(",")
    )
}

/// Who used the group's GPUs.
pub fn users(group: &[&GpuReport]) -> String {
    const MOST_SHOWN: usize = 8;
    let processes = group.iter().flat_map(|gpu| &gpu.processes);
    let mut users: Vec<_> = processes
        .map(|process| match process.rank {
            Some(rank) => format!("rank {rank} ({})", process.pid),
            None => format!("{} ({})", process.name, process.pid),
        })
        .collect();
    users.dedup();
    if users.len() > MOST_SHOWN {
        let more = users.drain(MOST_SHOWN..).count();
        users.push(format!("{more} more"));
    }
    users.join(", ")
}

fn straggler(late: &Straggler, report: &Report) -> String {
    let who = late
        .rank
        .map_or(format!("GPU {}", late.index), |rank| format!("Rank {rank}"));
    let place = if report.nodes.len() > 1 {
        format!(" on {}", late.host)
    } else {
        String::new()
    };
    let why = late
        .cause
        .map_or("its kernels take longer", |cause| cause.headline());
    let unseen = if late.lost_while_busy_s * 2.0 > late.lost_s {
        ", looking busy in a collective"
    } else {
        ""
    };
    format!(
        "{who}{place} is the straggler: {why}. {} lost {} waiting for it{unseen}",
        counted(late.waiting_gpus as f64, "other"),
        duration(late.lost_s)
    )
}

/// Gives nothing where the nodes are alike.
fn slowest_node(nodes: &[Node]) -> Option<String> {
    let share = |node: &Node| node.idle_s / node.window_s.max(f64::EPSILON);
    let (slowest, others) = nodes.split_first()?;
    let stands_out = others
        .iter()
        .any(|other| share(slowest) - share(other) > ALIKE);
    let Verdict::Starved(cause) = slowest.verdict else {
        return None;
    };
    stands_out.then(|| {
        format!(
            "{} is the slowest of {} nodes: {}",
            slowest.host,
            nodes.len(),
            cause.headline()
        )
    })
}

pub fn node(node: &Node) -> String {
    let [idle, lost] =
        [node.idle_s, node.lost_to_peers_s].map(|seconds| percent(seconds, node.window_s));
    format!(
        "{}, idle {idle}, waiting for others {lost}, {}",
        counted(node.gpus as f64, "GPU"),
        node.verdict.name()
    )
}
