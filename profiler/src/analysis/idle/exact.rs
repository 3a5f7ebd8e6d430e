//! The gaps between the true kernel times of a profiler's trace.

use super::gaps::{Gap, Idle, Method, Queued};
use super::launches::SILENCE;
use crate::analysis::steps::Stepped;
use crate::analysis::topology::Placed;
use crate::recording::DeviceWork;
use crate::timeline::{MICROSECOND, Nanos, Span, ThreadId, time};

/// A kernel starts within this of its launch, or of the kernel before it.
const LAUNCH_LATENCY: Nanos = 100 * MICROSECOND;

/// Gives nothing if no trace covers the device.
pub fn estimate(stepped: &Stepped) -> Option<Idle> {
    let Placed {
        topology,
        placement,
    } = stepped.placed;
    let (timeline, threads) = (topology.timeline, &topology.timeline.threads);
    let ordinals = &timeline.submissions.ordinals;
    let devices: Vec<_> = placement
        .lanes
        .iter()
        .filter_map(|lane| ordinals.get(lane))
        .collect();
    let is_own = |pid, device: u32| {
        placement.processes.iter().any(|&id| threads[id].tid == pid)
            && (devices.is_empty() || devices.contains(&&device.into()))
    };
    let traced = timeline
        .records
        .traced
        .iter()
        .find(|each| is_own(each.pid, each.device))?;
    let window = Span::new(time(traced.from).max(timeline.known.start), time(traced.to));
    let work = timeline.records.device_work.iter();
    let (copies, mut kernels): (Vec<&DeviceWork>, Vec<&DeviceWork>) = work
        .filter(|each| (each.pid, each.device) == (traced.pid, traced.device))
        .partition(|each| each.is_copy);
    kernels.sort_by_key(|kernel| kernel.start);
    let thread_of = |kernel: &DeviceWork| {
        let found = threads.find(kernel.tid, time(kernel.launched));
        let own = found.filter(|&id| placement.processes.contains(&threads[id].process));
        (time(kernel.launched), own.unwrap_or(stepped.trainer))
    };
    let mut launches: Vec<_> = kernels.iter().map(|kernel| thread_of(kernel)).collect();
    launches.sort_unstable();
    let mut gaps = Gaps {
        copies: Span::union(copies.into_iter().map(span_of)),
        launches,
        window,
        found: Vec::new(),
    };
    let mut busy_until = window.start;
    for kernel in kernels {
        gaps.add(
            Span::new(busy_until, time(kernel.start)),
            kernel,
            thread_of(kernel).1,
        );
        busy_until = busy_until.max(span_of(kernel).end);
    }
    let rest = Span::new(busy_until, window.end.min(timeline.extent.end));
    Gap::new(rest, stepped.trainer).append_to(&mut gaps.found);
    Some(Idle {
        gaps: gaps.found,
        ..Idle::of(Method::Trace, window)
    })
}

fn span_of(work: &DeviceWork) -> Span {
    Span::new(time(work.start), time(work.start) + time(work.duration_ns))
}

struct Gaps {
    copies: Vec<Span>,
    launches: Vec<(Nanos, ThreadId)>,
    window: Span,
    found: Vec<Gap>,
}

impl Gaps {
    /// `idle` is the host's until the launch of the kernel that ends it has returned.
    fn add(&mut self, idle: Span, kernel: &DeviceWork, thread: ThreadId) {
        if idle.is_empty() {
            return;
        }
        let launched = time(kernel.launched);
        let submitted = (launched + time(kernel.call_ns)).clamp(idle.start, idle.end);
        let is_prompt = idle.end - submitted <= LAUNCH_LATENCY;
        let hosts = Span::new(idle.start, if is_prompt { idle.end } else { submitted });
        // Launches whose kernels wait in other streams divide it as they would an estimate.
        let (mut start, first) = (
            hosts.start,
            self.launches.partition_point(|each| each.0 <= hosts.start),
        );
        for index in first..self.launches.partition_point(|each| each.0 <= launched) {
            let (moment, thread) = self.launches[index];
            let within_burst = index > 0 && moment - self.launches[index - 1].0 < SILENCE;
            let end = if moment == launched {
                hosts.end
            } else {
                moment.min(hosts.end)
            };
            self.push(Gap {
                within_burst,
                ..Gap::new(Span::new(start, end), thread)
            });
            start = end;
        }
        let latency = Span::new(start, hosts.end);
        self.push(Gap {
            within_burst: latency.len() < SILENCE,
            ..Gap::new(latency, thread)
        });
        let devices = Span::new(hosts.end, idle.end);
        let mut start = devices.start;
        let queued = |span, why| Gap {
            queued: Some(why),
            ..Gap::new(span, thread)
        };
        for index in devices.overlapping(&self.copies, |&copy| copy) {
            let copy = self.copies[index].clip(devices);
            self.push(queued(Span::new(start, copy.start), Queued::Unexplained));
            self.push(queued(copy, Queued::BehindCopy));
            start = copy.end;
        }
        self.push(queued(Span::new(start, devices.end), Queued::Unexplained));
    }

    fn push(&mut self, gap: Gap) {
        let span = gap.span.clip(self.window);
        Gap { span, ..gap }.append_to(&mut self.found);
    }
}
