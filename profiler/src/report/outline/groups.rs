//! Groups the GPUs whose findings are alike.

use crate::analysis::findings::{GpuReport, Verdict};
use crate::report::result::Report;

/// Of the window.
pub const ALIKE: f64 = 0.05;

/// The first of each group stands for it. A straggler comes first, and alone.
pub fn of(report: &Report) -> Vec<Vec<&GpuReport>> {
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
        seconds.map(|seconds| gpu.share(seconds))
    };
    let are_close = shares(a)
        .iter()
        .zip(shares(b))
        .all(|(a, b)| (a - b).abs() <= ALIKE);
    (a.job, a.verdict, a.method, &a.name, a.hang.is_some())
        == (b.job, b.verdict, b.method, &b.name, b.hang.is_some())
        && are_close
}

/// With the job's name, if there are several.
pub fn title(group: &[&GpuReport], report: &Report) -> String {
    let (gpus, slurm_job) = (gpus(group, report), group[0].slurm_job.as_ref());
    let names = slurm_job
        .map(|id| format!("Slurm job {id}"))
        .into_iter()
        .chain(group[0].recording.clone());
    match names
        .filter(|_| report.jobs() > 1)
        .collect::<Vec<_>>()
        .join(", ")
    {
        none if none.is_empty() => gpus,
        names => format!("{names}: {gpus}"),
    }
}

/// `GPU 3`, `GPUs 0-2,5`, `node1 GPUs 0-7` or `24 GPUs on 3 nodes`.
fn gpus(group: &[&GpuReport], report: &Report) -> String {
    let first = group[0];
    let mut hosts: Vec<_> = group.iter().map(|gpu| &gpu.host).collect();
    hosts.dedup();
    if hosts.len() > 1 {
        return format!("{} {}s on {} nodes", group.len(), first.kind(), hosts.len());
    }
    // Ranks that share a GPU may each have a recording.
    let mut group = group.to_vec();
    group.dedup_by_key(|gpu| gpu.number());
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

/// The files that the group comes from, unless its title has them.
pub fn recordings(group: &[&GpuReport], report: &Report) -> Vec<String> {
    const MOST_SHOWN: usize = 4;
    let named = group.iter().filter(|_| report.jobs() == 1);
    let mut files: Vec<_> = named
        .filter_map(|gpu| Some(format!("{} on {}", gpu.recording.as_ref()?, gpu.host)))
        .collect();
    files.dedup();
    if files.len() > MOST_SHOWN {
        let more = files.drain(MOST_SHOWN..).count();
        files.push(format!("{more} more"));
    }
    files
}
