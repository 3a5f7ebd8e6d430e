//! What else went on while a cause held the GPU up: on the CPUs, in the queues and on the disk.

use super::Cause;
use super::allowance::cpus_of;
use super::blame::Subject;
use super::latency::Distribution;
use super::tally::{Key, Total};
use crate::recording::{Disk, Operation, Party, Target};
use crate::timeline::{Activity, Span, Timeline};

/// Smaller writes from the kernel are mostly the journal, which the job's own syncs fill.
const BULK_WRITE: u32 = 256 << 10;

/// Only what the cause calls for is filled in.
#[derive(Default)]
pub struct Surroundings {
    length: f64,
    /// Nanoseconds of the job's threads, and of the CPUs outside the blamed threads' masks.
    runnable: f64,
    spare_cpu: f64,
    pub handoffs: usize,
    pub disk: DiskUse,
}

#[derive(Default)]
pub struct DiskUse {
    pub latencies: Distribution,
    pub bytes: u64,
    pub neighbours_bytes: u64,
    /// The blamed waits, and how much of them passed with no request in flight.
    pub waited: f64,
    pub waited_on_nothing: f64,
}

impl Surroundings {
    pub fn of(timeline: &Timeline, key: &Key, total: &Total, span: Span) -> Self {
        let mut around = Self {
            length: span.len() as f64,
            ..Self::default()
        };
        match (key.cause, key.subject) {
            (_, Subject::Rival(_)) => around.runnable = runnable(timeline, span),
            (Cause::CpuAffinity, _) => {
                let mask = cpus_of(timeline, total.threads(), total.latest);
                let idle_cpus = timeline.host.idle_cpus(span, |cpu| !mask.contains(&cpu));
                around.spare_cpu = idle_cpus.unwrap_or(0.0) * around.length;
            }
            (Cause::PipelineHandoff, _) => around.handoffs = handoffs(timeline, span),
            (_, Subject::Storage(place)) if !total.blocked.is_empty() => {
                let disk = timeline.catalog.disks.get(&place.disk);
                around.disk = disk
                    .map(|disk| DiskUse::of(timeline, disk, &total.blocked, span))
                    .unwrap_or_default();
            }
            _ => {}
        }
        around
    }

    pub fn merge(&mut self, other: Self) {
        self.length += other.length;
        self.runnable += other.runnable;
        self.spare_cpu += other.spare_cpu;
        self.handoffs += other.handoffs;
        self.disk.latencies.merge(other.disk.latencies);
        self.disk.bytes += other.disk.bytes;
        self.disk.neighbours_bytes += other.disk.neighbours_bytes;
        self.disk.waited += other.disk.waited;
        self.disk.waited_on_nothing += other.disk.waited_on_nothing;
    }

    pub fn runnable_threads(&self) -> f64 {
        self.runnable / self.length.max(1.0)
    }

    pub fn spare_cpus(&self) -> f64 {
        self.spare_cpu / self.length.max(1.0)
    }
}

fn runnable(timeline: &Timeline, span: Span) -> f64 {
    let threads = &timeline.threads;
    let own = threads.ids().filter(|&id| !threads[id].is_guest);
    let segments = own.flat_map(|id| threads[id].segments_in(span));
    let runnable = segments.filter(|segment| !matches!(segment.activity, Activity::Blocked(_)));
    runnable
        .map(|segment| segment.span.clip(span).len() as f64)
        .sum()
}

/// Each tensor's shared memory is fetched over a connection of its own.
fn handoffs(timeline: &Timeline, span: Span) -> usize {
    let threads = &timeline.threads;
    let wakes = threads.ids().flat_map(|id| &threads[id].wakes);
    let connections = wakes.filter(|wake| {
        (wake.operation, wake.target) == (Operation::Connect, Target::LocalSocket)
            && span.contains(wake.time)
    });
    connections.count()
}

pub fn serves(disk: &Disk, device: u32) -> bool {
    device == disk.device || disk.members.contains(&device)
}

impl DiskUse {
    fn of(timeline: &Timeline, disk: &Disk, blocked: &[Span], span: Span) -> Self {
        let mut used = Self::default();
        let (mut busy, mut flushed) = (Vec::new(), 0_u64);
        let requests = timeline.disk_requests.in_flight_during(span);
        for (in_flight, request) in requests.filter(|(_, request)| serves(disk, request.disk)) {
            let bytes = u64::from(request.bytes);
            used.latencies.record(in_flight.len());
            used.bytes += bytes;
            busy.push(in_flight);
            match (request.issuer(), request.operation()) {
                (Party::Outside, _) => used.neighbours_bytes += bytes,
                (Party::Kernel, Operation::Write) if request.bytes >= BULK_WRITE => {
                    flushed += bytes;
                }
                _ => {}
            }
        }
        // Kernel threads issue the job's own requests too, so only a surplus is somebody else's.
        let threads = &timeline.threads;
        let written = threads.ids().fold(0, |sum: u64, id| {
            sum.saturating_add(threads[id].bytes_written_around(timeline.extent))
        });
        used.neighbours_bytes += flushed.saturating_sub(written);

        let busy = Span::union(busy);
        for wait in Span::union(blocked.iter().map(|wait| wait.clip(span))) {
            used.waited += wait.len() as f64;
            used.waited_on_nothing += Span::total(&wait.without(&busy)) as f64;
        }
        used
    }
}
