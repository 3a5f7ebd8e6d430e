//! Which processes of the job ran on which GPU.

use std::collections::BTreeSet;

use crate::timeline::{Gpu, SECOND, Span, ThreadId, Timeline};

pub struct Placement<'a> {
    /// Absent for processes that could not be tied to one.
    pub gpu: Option<&'a Gpu>,
    pub processes: BTreeSet<ThreadId>,
}

pub fn place<'a>(timeline: &'a Timeline, warnings: &mut Vec<String>) -> Vec<Placement<'a>> {
    let threads = &timeline.threads;
    let launches = &timeline.submissions.launches;
    let launchers: BTreeSet<_> = launches
        .iter()
        .map(|launch| threads[launch.thread].process)
        .collect();
    // Drivers differ in which namespace's ids they report.
    let is_listed = |gpu: &Gpu, process: ThreadId| {
        gpu.pids.contains(&threads[process].tid) || gpu.pids.contains(&threads[process].host_pid)
    };
    let mut placements: Vec<_> = timeline
        .gpus
        .iter()
        .map(Some)
        .chain([None])
        .map(|gpu| Placement {
            gpu,
            processes: BTreeSet::new(),
        })
        .collect();
    for process in threads.ids().filter(|&id| threads[id].process == id) {
        let mut listed: Vec<_> = (0..timeline.gpus.len())
            .filter(|&index| is_listed(&timeline.gpus[index], process))
            .collect();
        if listed.len() > 1 {
            // A process often holds an unused context on a second GPU.
            let working: Vec<_> = listed
                .iter()
                .copied()
                .filter(|&index| has_worked(&timeline.gpus[index]))
                .collect();
            listed = if working.is_empty() { listed } else { working };
        }
        if listed.is_empty() && launchers.contains(&process) {
            listed.push(only_candidate(timeline).unwrap_or(timeline.gpus.len()));
        }
        if listed.len() > 1 {
            warnings.push(format!(
                "process {} uses {} GPUs and its launches cannot be told apart, so each GPU's idle total is right but its causes are those of the whole process",
                threads[process].tid,
                listed.len()
            ));
        }
        for index in listed {
            placements[index].processes.insert(process);
        }
    }
    // With silent probes and no process list, a job that loaded the driver is still worth a report.
    let nobody_placed = placements
        .iter()
        .all(|placement| placement.processes.is_empty());
    if let Some(index) = only_candidate(timeline)
        .filter(|&index| nobody_placed && timeline.gpus[index].pids.is_empty())
    {
        let probed = timeline.records.cuda_probes.iter();
        let probed = probed.filter_map(|probe| threads.find(probe.pid, probe.time as i64));
        placements[index].processes.extend(probed);
    }
    placements.retain(|placement| !placement.processes.is_empty());
    placements
}

fn has_worked(gpu: &Gpu) -> bool {
    gpu.windows.iter().any(|window| window.busy > 0.0)
}

/// Without a process list: the only GPU, or the only one that went from idle to busy with the job.
fn only_candidate(timeline: &Timeline) -> Option<usize> {
    let first_launch = timeline
        .submissions
        .launches
        .first()
        .map(|launch| launch.time);
    let before = Span::new(
        0,
        first_launch.unwrap_or(timeline.extent.start) - SECOND / 2,
    );
    let was_quiet = |gpu: &Gpu| {
        gpu.windows
            .iter()
            .all(|window| window.span.end > before.end || window.busy == 0.0)
    };
    let filters: [&dyn Fn(&Gpu) -> bool; 3] = [&|_| true, &has_worked, &|gpu| {
        has_worked(gpu) && was_quiet(gpu)
    }];
    filters.into_iter().find_map(|fits| {
        let mut fitting = (0..timeline.gpus.len()).filter(|&index| fits(&timeline.gpus[index]));
        fitting.next().filter(|_| fitting.next().is_none())
    })
}
