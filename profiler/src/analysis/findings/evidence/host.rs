//! Evidence about the host's CPUs and memory.

use super::facts::Facts;
use crate::analysis::aggregate::Item;
use crate::analysis::topology::Limits;
use crate::timeline::{Other, Timeline};
use crate::units::{bytes, counted};

fn limits_of(timeline: &Timeline, item: &Item) -> Limits {
    Limits::of(timeline, &item.threads(), item.latest)
}

pub fn contender(timeline: &Timeline, contender: Other, item: &Item) -> (String, Facts) {
    let threads = &timeline.threads;
    let runnable_threads = item.surroundings.runnable_threads();
    let usable_cpus = limits_of(timeline, item).usable_cpus;

    let name = timeline.name_of(contender);
    let own = match contender {
        Other::Thread(id) => !threads[id].is_outsider,
        Other::Unknown => runnable_threads > usable_cpus,
        _ => false,
    };
    let summary = match contender {
        Other::Unknown => format!(
            "behind threads that were not seen; the job had {runnable_threads:.1} runnable on {}",
            counted(usable_cpus, "CPU")
        ),
        Other::Thread(_) if own => format!(
            "behind the job's own {name}: {runnable_threads:.1} runnable threads on {}",
            counted(usable_cpus, "CPU")
        ),
        _ if timeline.is_whyidle(contender) => "behind whyidle itself".to_owned(),
        Other::Outsider(_) | Other::Thread(_) => {
            format!("behind {name}, which is not part of the job")
        }
        Other::Kernel(_) => format!("behind the kernel's {name}"),
        _ => "until another CPU fell idle".to_owned(),
    };
    (
        summary,
        Facts::Contender {
            name,
            own,
            runnable_threads,
            usable_cpus,
        },
    )
}

pub fn affinity(timeline: &Timeline, item: &Item) -> (String, Facts) {
    let idle_cpus = item.surroundings.spare_cpus();
    let cpu_mask = limits_of(timeline, item).cpu_mask;
    let summary = format!("confined to CPU {cpu_mask}, while {idle_cpus:.1} others sat idle");
    (
        summary,
        Facts::Affinity {
            cpu_mask,
            idle_cpus,
        },
    )
}

pub fn quota(timeline: &Timeline, item: &Item) -> (String, Facts) {
    let Limits {
        cpu_quota,
        cpu_cgroup,
        ..
    } = limits_of(timeline, item);
    let summary = match cpu_quota.zip(cpu_cgroup.as_ref()) {
        Some((cpus, cgroup)) => format!("cgroup {cgroup} allows {}", counted(cpus, "CPU")),
        None => "throttled by a cgroup that is not visible from here".to_owned(),
    };
    (
        summary,
        Facts::Quota {
            cpus: cpu_quota,
            cgroup: cpu_cgroup,
        },
    )
}

pub fn memory(timeline: &Timeline, item: &Item) -> (String, Facts) {
    let Limits {
        memory_limit_bytes,
        memory_cgroup,
        ..
    } = limits_of(timeline, item);
    let under = memory_limit_bytes.zip(memory_cgroup.as_ref());
    let under = under.map_or(String::new(), |(limit, cgroup)| {
        format!("; cgroup {cgroup} allows {}", bytes(limit))
    });
    let facts = Facts::Memory {
        limit_bytes: memory_limit_bytes,
        cgroup: memory_cgroup,
    };
    (format!("reclaim, compaction or swap{under}"), facts)
}
