//! The lines about the job as a whole.

use super::groups::ALIKE;
use super::shapes::Tone;
use crate::analysis::findings::Verdict;
use crate::analysis::findings::ranks::{Node, Straggler};
use crate::report::capture::Mode;
use crate::report::result::Report;
use crate::units::{counted, duration, percent};

/// What is missing, and why.
pub fn nothing_seen(report: &Report) -> (&'static str, &'static str) {
    let capture = &report.capture;
    let why = match capture.mode {
        _ if capture.device == "cpu" => {
            return ("No trainer seen", "no process of the job kept working");
        }
        _ if capture.truncated => "the recording ends before any",
        Mode::Trace => "the trace has none in that time",
        Mode::Procfs => "NVML shows none by the job",
        Mode::Ebpf if capture.probes.is_empty() => {
            "the job never loaded the CUDA driver (libcuda.so.1). If it trains on the CPU, use `--device cpu`"
        }
        Mode::Ebpf => "the job loaded the CUDA driver but launched no kernel",
    };
    ("No GPU work seen", why)
}

/// Which rank or node holds up the rest.
pub fn answer(report: &Report) -> Option<(Tone, String)> {
    let late = report
        .straggler
        .as_ref()
        .map(|late| straggler(late, report));
    let (nodes, jobs) = (report.nodes.len(), report.jobs());
    if jobs > 1 && late.is_none() {
        let apart =
            format!("These are {jobs} separate jobs or runs, so they are not compared as ranks");
        return Some((Tone::Unsure, apart));
    }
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
        .map_or("its kernels take longer", |cause| cause.declared().headline);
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
            cause.declared().headline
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
