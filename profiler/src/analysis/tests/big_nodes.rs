//! A node with 192 CPUs in two NUMA nodes, of which a job has a part.

use std::ops::Range;

use super::script::{START, Script, TRAINER, WORKER, ms};
use super::{FEEDER, report_on};
use crate::analysis::classify::Cause;
use crate::analysis::findings::Verdict;
use crate::recording::{Affinity, CpuIdleness, Limits, Party, Target};

const NODE: Range<u32> = 0..192;

/// The worker waits for a CPU, with this mask and cpuset, while the CPUs outside its mask idle for this percentage.
fn verdict(mask: Range<u32>, cpuset: Range<u32>, idle_percent: u64) -> Verdict {
    let mut script = Script::default();
    for _ in 0..30 {
        script.preempt(WORKER, ms(80), Party::Outside, (Party::Outside, 99));
        script.run(WORKER, ms(10));
        script.wait_for(FEEDER, WORKER, Target::Futex, None);
        script.wait_for(TRAINER, FEEDER, Target::Pipe, None);
        script.step(ms(20), true);
    }
    let mut records = script.finish();
    let (time, cpus) = (START, mask.clone().collect());
    records.affinities.push(Affinity {
        tid: WORKER,
        time,
        cpus,
    });
    records.limits.push(Limits {
        pid: WORKER,
        time,
        cpuset: cpuset.collect(),
        ..Limits::default()
    });
    records.cpu_idleness.extend((0..6).map(|second| {
        CpuIdleness {
            time: ms(1000 * second),
            cpus: NODE.collect(),
            idle_ms: NODE
                .map(|cpu| u64::from(!mask.contains(&cpu)) * idle_percent * 10 * second)
                .collect(),
            ..CpuIdleness::default()
        }
    }));
    report_on(records).gpus[0].verdict
}

#[test]
fn only_free_cpus_that_the_job_may_use_blame_its_mask() {
    for (situation, mask, cpuset, idle_percent, cause) in [
        (
            "Slurm's cpuset on an empty node",
            0..24,
            0..24,
            100,
            Cause::CpuContention,
        ),
        (
            "Kubernetes' static CPUs",
            96..112,
            96..112,
            60,
            Cause::CpuContention,
        ),
        (
            "one CPU of an idle allocation",
            0..1,
            0..24,
            100,
            Cause::CpuAffinity,
        ),
        (
            "each rank bound to its part of a busy node",
            0..24,
            NODE,
            5,
            Cause::CpuContention,
        ),
        (
            "one socket of an idle node",
            0..96,
            NODE,
            90,
            Cause::CpuAffinity,
        ),
        (
            "Kubernetes' shared pool",
            NODE,
            NODE,
            0,
            Cause::CpuContention,
        ),
    ] {
        assert_eq!(
            verdict(mask, cpuset, idle_percent),
            Verdict::Starved(cause),
            "{situation}"
        );
    }
}
