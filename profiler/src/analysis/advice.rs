//! Says what to change for each cause that has a forecast, in terms of that cause's own evidence.

use super::Cause;
use super::evidence::short_location;
use super::report::{
    Advice, Allowance, CauseReport, DiskCondition, Evidence, Facts, Fix, Forecast,
};
use crate::units::counted;

/// A smaller gain from more workers is within the forecast's own error.
const REAL_GAIN: f64 = 1.1;
const NO_GAIN: f64 = 1.03;

pub fn advise(
    causes: &[CauseReport],
    forecasts: &[Forecast],
    workers: usize,
    allowance: &Allowance,
) -> Vec<Advice> {
    let advise = |forecast: &Forecast| {
        let cause = causes.iter().find(|each| match forecast.fix {
            Fix::Remove(cause) => each.cause == cause,
            Fix::Workers(_) => each.cause.yields_to_workers(),
            Fix::Ceiling => false,
        })?;
        let evidence = cause.evidence.first()?;
        let text = match forecast.fix {
            Fix::Workers(count) if forecast.speedup >= REAL_GAIN => {
                more_workers(workers, count, cause.cause)
            }
            Fix::Workers(_) => format!("More workers won't help: {}", why_not(evidence, allowance)),
            _ if forecast.speedup < NO_GAIN => format!(
                "Removing {} alone won't help: something else sets the pace",
                cause.cause.name()
            ),
            _ => remedy(cause.cause, evidence)?,
        };
        Some(Advice {
            text,
            fix: forecast.fix,
            speedup: forecast.speedup,
            cause: cause.cause,
            evidence: evidence.summary.clone(),
        })
    };
    let mut advice: Vec<_> = forecasts.iter().filter_map(advise).collect();
    advice.sort_by(|a, b| b.speedup.total_cmp(&a.speedup));
    advice
}

fn more_workers(now: usize, then: usize, cause: Cause) -> String {
    let proviso = match cause {
        Cause::StorageDisk => ", if the disk keeps up",
        Cause::StorageNetwork | Cause::StorageFuse | Cause::StorageObject => {
            ", if the server keeps up"
        }
        Cause::PipelineWait => ", if the wait is not for something that they share",
        _ => "",
    };
    format!("Raise the loader's num_workers from {now} to {then}{proviso}")
}

fn why_not(evidence: &Evidence, allowance: &Allowance) -> String {
    match &evidence.facts {
        Facts::Storage {
            disk: Some(disk), ..
        } => format!("{} gives no more", disk.name),
        Facts::Code { .. } => format!(
            "the job may use only {}",
            counted(allowance.usable_cpus, "CPU")
        ),
        _ => "the time goes to single slow batches, or the trainer is nearly as slow".to_owned(),
    }
}

fn remedy(cause: Cause, evidence: &Evidence) -> Option<String> {
    let function = evidence
        .functions
        .first()
        .map(|top| short_location(&top.function, &top.file, top.line));
    let code = function.as_deref().unwrap_or("that thread");
    Some(match (cause, &evidence.facts) {
        (Cause::TrainerWait, Facts::Storage { operation, .. }) => {
            format!("Drop the {operation} in {code}, do it every N steps, or move it to a background thread")
        }
        (_, Facts::Storage { .. }) => storage_remedy(cause, &evidence.facts)?,
        (Cause::StorageObject, Facts::Peer { address }) => format!("Keep a local copy of the data from {address}, or fetch several objects at once"),
        (Cause::PipelinePreprocess, _) => format!("Do the work of {code} ahead of time, or on the GPU"),
        (Cause::PipelineHandoff, _) => "Return fewer, larger tensors for each batch: stack them in collate_fn".to_owned(),
        (Cause::PipelineRestart, _) => "Set persistent_workers=True on the DataLoader".to_owned(),
        (Cause::PipelineWait, _) => format!("Remove the wait in {code}; if it is rare, raise prefetch_factor or set in_order=False"),
        (Cause::CpuContention, Facts::Rival { own: true, runnable_threads, usable_cpus, .. }) => format!(
            "Give the job about {} in place of {usable_cpus}; with what it has, OMP_NUM_THREADS=1 or a lower num_workers only shortens the queue",
            counted(runnable_threads.max(usable_cpus + 1.0).round(), "CPU"),
        ),
        (Cause::CpuContention, Facts::Rival { name, .. }) => {
            let name = if name.is_empty() { "other work" } else { name };
            format!("Move {name} off the job's CPUs (taskset, cpuset.cpus, or Slurm's --exclusive)")
        }
        (_, Facts::Affinity { cpu_mask, .. }) => format!("Widen the CPU mask beyond {cpu_mask}: --cpus-per-task, --cpu-bind=none, KMP_AFFINITY=disabled, or os.sched_setaffinity in worker_init_fn"),
        (_, Facts::Quota { cgroup, .. }) => format!(
            "Raise the CPU limit of {}: cpu.max, cpu.cfs_quota_us, docker --cpus or resources.limits.cpu",
            cgroup.as_deref().unwrap_or("the job's cgroup")
        ),
        (Cause::CpuMemory, _) => "Raise the memory limit (memory.max, --mem), or lower num_workers and prefetch_factor".to_owned(),
        (Cause::TrainerCompute, _) => format!("Move {code} into the loader or onto the GPU, or run it less often"),
        (Cause::TrainerLaunch, _) => "Launch fewer, larger kernels: a larger batch_size, or torch.compile(mode=\"reduce-overhead\")".to_owned(),
        (Cause::TrainerTransfer, _) => "Set pin_memory=True, and copy with non_blocking=True on a stream of its own".to_owned(),
        (Cause::TrainerGil, _) => format!("Move {code} into a process of its own"),
        (Cause::TrainerGc, _) => "Call gc.freeze() after start-up, or raise gc.set_threshold".to_owned(),
        (Cause::TrainerCheckpoint, _) => "Save in the background (torch.distributed.checkpoint.async_save), or less often".to_owned(),
        (Cause::TrainerWait, _) => format!("Remove the wait in {code}, or move it to a background thread"),
        _ => return None,
    })
}

fn storage_remedy(cause: Cause, facts: &Facts) -> Option<String> {
    let Facts::Storage {
        mount,
        operation,
        disk,
        ..
    } = facts
    else {
        return None;
    };
    let mount = mount.as_deref().unwrap_or("that mount");
    let condition = disk.as_ref().map(|disk| (disk.condition, disk));
    Some(match (cause, condition) {
        (_, Some((DiskCondition::Throttled, disk))) => format!(
            "Lift the limit {} on {} in cgroup {} (io.max, or blkio.throttle.*)",
            disk.limit.as_deref()?,
            disk.name,
            disk.limit_cgroup.as_deref()?
        ),
        (_, Some((DiskCondition::Neighbour, disk))) => format!(
            "Move the data, or the other process's I/O, off {}",
            disk.name
        ),
        _ if *operation == "open/stat" => format!(
            "Pack the small files on {mount} into large shards, or copy them to a local disk"
        ),
        (Cause::StorageCache, _) => format!(
            "Map the files on {mount} (mmap) instead of reading them whole, or read only what is used"
        ),
        (Cause::StorageDisk, _) => format!(
            "Move the data on {mount} to a faster disk, or give the page cache room to hold it"
        ),
        _ => format!("Copy the data on {mount} to a local disk before training"),
    })
}
