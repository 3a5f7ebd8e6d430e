//! Measures how much time each stage needed, whether or not the GPU waited for it.

use std::collections::{BTreeMap, BTreeSet};

use crate::analysis::aggregate::intervals::Intervals;
use crate::analysis::aggregate::loaders::{Loader, running};
use crate::analysis::classify::{Attribution, Cause, Classifier, Subject};
use crate::analysis::critical_path::TrainersWait;
use crate::analysis::frameworks::{self, Task};
use crate::analysis::idle::Gap;
use crate::analysis::topology::{Limits, Role, Topology, cpus_of};
use crate::timeline::{Activity, Nanos, Other, SECOND, Segment, Span, ThreadId, seconds};

/// A loader runs about two batches a worker ahead, so delays even out over a few times that.
const STEPS_PER_WORKER_IN_A_SLICE: usize = 6;
/// One slice stands for up to this many neighbours whose steps took about as long.
const ALIKE_IN_A_LONG_RUN: usize = 8;
const MOST_SLICES: Nanos = 2000;

pub struct Run<'a> {
    pub topology: &'a Topology<'a>,
    pub intervals: &'a Intervals,
    pub window: Span,
    pub steps: &'a [Span],
    /// The thread that launches most.
    pub trainer: ThreadId,
    pub processes: &'a BTreeSet<ThreadId>,
    pub loaders: &'a [Loader],
}

pub type ByCause = BTreeMap<Cause, f64>;

/// One loader thread's work, in seconds. Waits for the job's own threads to leave a CPU are left
/// out, because the model works those out afresh.
#[derive(Clone, Default)]
pub struct Service {
    pub computing: ByCause,
    pub waiting: ByCause,
    pub behind_neighbours: f64,
    /// CPU time of the threads that send its batches, where they share its interpreter lock.
    pub relays: f64,
    /// What an OpenMP pool did for it. A worker has no pool.
    pub pool: f64,
    /// The longest single wait, which no number of workers can share out.
    pub longest: ByCause,
}

/// A few steps. Times are in seconds.
#[derive(Default)]
pub struct Slice {
    pub length: f64,
    /// How many times its length it stands for.
    pub weight: f64,
    pub gpu_busy: f64,
    /// Idle time on the trainer's own path, and idle time spent waiting for a worker.
    pub idle_serial: ByCause,
    pub idle_for_loader: ByCause,
    /// Whether or not the GPU was idle meanwhile.
    pub trainer_waits_for_loader: f64,
    /// Idle time for which the trainer waited for a CPU that a loader had.
    pub trainer_behind_loader: f64,
    pub trainer_runnable: f64,
    pub trainer_spinning: f64,
    /// Loading that the trainer did itself.
    pub inline: Service,
    pub workers: Vec<Service>,
    pub loaders_cpu: f64,
    pub other_cpu: f64,
}

pub struct Load {
    pub slices: Vec<Slice>,
    /// How many are alive at a time.
    pub workers: usize,
    /// The CPUs in the loader's masks and on the node, and how many of them neighbours kept busy.
    pub masked_cpus: f64,
    pub node_cpus: f64,
    pub neighbours_cpus: f64,
    pub quota: Option<f64>,
}

impl Load {
    pub fn has_loader(&self) -> bool {
        self.workers > 0
            || self
                .slices
                .iter()
                .any(|slice| !slice.inline.computing.is_empty() || !slice.inline.waiting.is_empty())
    }
}

pub fn measure(run: &Run, loader: &Loader) -> Load {
    let threads = &run.topology.timeline.threads;
    let (workers, alive) = (&loader.workers, loader.count);
    let own_threads = own_threads(run);
    let within_stage = |slice: Span| {
        let near = &loader.spans[slice.overlapping(&loader.spans, |&span| span)];
        near.iter()
            .map(move |span| span.clip(slice))
            .filter(|span| !span.is_empty())
    };
    let spans: Vec<_> = cut(run, alive).into_iter().flat_map(within_stage).collect();

    let mut classifiers: BTreeMap<ThreadId, Classifier> = BTreeMap::new();
    let mut explain = |thread, span| {
        let classifier = classifiers
            .entry(thread)
            .or_insert_with(|| Classifier::new(run.topology));
        classifier.explain(&Gap::new(span, thread))
    };
    let mut slices = Vec::new();
    for (span, weight) in thin_out(run, &spans) {
        let mut slice = Slice {
            weight,
            ..Slice::of_trainer(run, span, &explain(run.trainer, span))
        };
        slice.add_cpu_times(run, loader, &own_threads, span);
        for &worker in workers
            .iter()
            .filter(|&&id| !span.clip(threads[id].life()).is_empty())
        {
            let mut pieces = explain(worker, span.clip(threads[worker].life()));
            pieces.retain(|Attribution { piece, .. }| {
                !piece
                    .chain
                    .threads()
                    .any(|id| run.topology.roles.is_with_trainer(threads, id, worker))
            });
            slice.workers.push(Service {
                relays: relays_time(run, worker, span),
                ..Service::of(&pieces)
            });
        }
        slices.push(slice);
    }

    let moment = run.window.start.midpoint(run.window.end);
    let loaders: BTreeSet<_> = if workers.is_empty() {
        [run.trainer].into()
    } else {
        workers.iter().copied().collect()
    };
    let node_cpus = run.topology.timeline.host.online_cpus().len() as f64;
    let mask = cpus_of(run.topology.timeline, loaders.iter().copied(), moment);
    let idle_cpus = run
        .topology
        .timeline
        .host
        .idle_cpus(run.window, |cpu| mask.contains(&cpu));
    let each_thread = own_threads
        .iter()
        .map(|&(id, _)| running(run.topology.timeline, id, &[run.window]));
    let own_cpu = seconds(each_thread.sum());
    let busy_cpus = idle_cpus.map_or(0.0, |idle| mask.len() as f64 - idle);
    // A recording without these facts gets forecasts that no CPU limits.
    let or_plenty = |cpus: f64| {
        if cpus > 0.0 {
            cpus
        } else {
            f64::from(u16::MAX)
        }
    };
    Load {
        workers: alive,
        masked_cpus: or_plenty(mask.len() as f64),
        node_cpus: or_plenty(node_cpus),
        neighbours_cpus: (busy_cpus - own_cpu / seconds(run.window.len().max(1))).max(0.0),
        quota: Limits::of(run.topology.timeline, &loaders, moment).cpu_quota,
        slices,
    }
}

/// With the share of each one's CPU time that is not OpenMP's spinning.
fn own_threads(run: &Run) -> Vec<(ThreadId, f64)> {
    let Topology {
        timeline, roles, ..
    } = run.topology;
    let is_worker = |id| {
        run.loaders
            .iter()
            .any(|loader| loader.workers.contains(&id))
    };
    let own = timeline.threads.ids().filter(|&id| {
        roles.serves(&timeline.threads, id, run.processes)
            && (!timeline.threads[id].is_outsider || is_worker(id))
    });
    let working = |id| {
        let samples = timeline.samples.cpu(id);
        let symbols = samples
            .iter()
            .filter_map(|(_, sample)| timeline.catalog.symbols.get(&sample.symbol));
        1.0 - symbols
            .filter(|symbol| frameworks::is_openmp(symbol))
            .count() as f64
            / samples.len().max(1) as f64
    };
    own.map(|id| (id, working(id))).collect()
}

fn relays_time(run: &Run, worker: ThreadId, span: Span) -> f64 {
    let threads = &run.topology.timeline.threads;
    if run.topology.timeline.samples.python(worker).is_empty() {
        return 0.0;
    }
    let is_its =
        |&id: &ThreadId| threads[id].process == worker && run.topology.roles.of(id) == Role::Relay;
    let relays = threads.ids().filter(is_its);
    seconds(
        relays
            .map(|id| running(run.topology.timeline, id, &[span]))
            .sum(),
    )
}

/// Gives each slice that is kept, with its weight.
fn thin_out(run: &Run, spans: &[Span]) -> Vec<(Span, f64)> {
    let is_long_run = !run.topology.timeline.is_last || run.topology.timeline.focus.start > 0;
    let most_alike = if is_long_run { ALIKE_IN_A_LONG_RUN } else { 1 };
    let pace =
        |span: &Span| span.len() / span.overlapping(run.steps, |&step| step).len().max(1) as Nanos;
    let is_alike = |a: &Span, b: &Span| (pace(a) - pace(b)).abs() <= pace(a) / 5;
    let groups = spans
        .chunk_by(is_alike)
        .flat_map(|alike| alike.chunks(most_alike));
    let stand_in = |group: &[Span]| {
        let middle = group[(group.len() - 1) / 2];
        (
            middle,
            Span::total(group) as f64 / middle.len().max(1) as f64,
        )
    };
    groups.map(stand_in).collect()
}

fn cut(run: &Run, workers: usize) -> Vec<Span> {
    let window = run.window;
    let mut edges: Vec<_> = run
        .steps
        .iter()
        .step_by(STEPS_PER_WORKER_IN_A_SLICE * workers.max(1))
        .map(|step| step.start)
        .collect();
    if edges.is_empty() {
        edges = (window.start..window.end)
            .step_by(SECOND.max(window.len() / MOST_SLICES) as usize)
            .collect();
    }
    // A stub at the end would have too few batches in it to compare the stages.
    if edges.len() > 2 {
        edges.pop();
    }
    edges.retain(|&edge| edge > window.start);
    let edges: Vec<_> = [window.start]
        .into_iter()
        .chain(edges)
        .chain([window.end])
        .collect();
    edges
        .windows(2)
        .map(|pair| Span::new(pair[0], pair[1]))
        .collect()
}

impl Slice {
    fn of_trainer(run: &Run, span: Span, pieces: &[Attribution]) -> Self {
        let mut slice = Self {
            length: seconds(span.len()),
            gpu_busy: seconds(span.len()),
            ..Self::default()
        };
        for interval in run.intervals.within(span) {
            let sums = if interval.is_loaders {
                &mut slice.idle_for_loader
            } else {
                &mut slice.idle_serial
            };
            *sums.entry(interval.cause).or_default() += interval.seconds_within(span);
            slice.gpu_busy -= interval.seconds_within(span);
        }
        let mut inline = Vec::new();
        for each @ Attribution { piece, .. } in pieces {
            if each.is_loaders(&run.topology.roles) {
                slice.trainer_waits_for_loader += piece.idle_nanos() / SECOND as f64;
            } else if piece.code.task == Some(Task::Loading)
                || piece.chain.wait.is_some_and(TrainersWait::is_own_fetch)
            {
                inline.push(each.clone());
            } else if let Subject::Contender(Other::Thread(other)) = each.subject
                && run.topology.roles.of(other) == Role::Loader
            {
                slice.trainer_behind_loader += piece.idle_nanos() / SECOND as f64;
            }
        }
        let idle = slice.idle_serial.get(&Cause::CpuContention).unwrap_or(&0.0);
        slice.trainer_behind_loader = slice.trainer_behind_loader.min(*idle);
        slice.inline = Service::of(&inline);
        slice
    }

    fn add_cpu_times(&mut self, run: &Run, loader: &Loader, own: &[(ThreadId, f64)], span: Span) {
        let timeline = run.topology.timeline;
        let fetches = loader.fetches[span.overlapping(&loader.fetches, |tile| tile.0)].iter();
        let fetches: Vec<_> = fetches.map(|tile| tile.0.clip(span)).collect();
        for &(id, working) in own {
            let role = match run.topology.roles.of(id) {
                Role::Loader if loader.workers.is_empty() => Role::Unknown,
                role => role,
            };
            for segment in timeline.threads[id].segments_in(span) {
                self.add_cpu_time(
                    role,
                    segment,
                    working * seconds(segment.span.clip(span).len()),
                );
            }
            if working < 1.0 && loader.workers.is_empty() && id != run.trainer {
                self.inline.pool += working * seconds(running(timeline, id, &fetches));
            }
        }
    }

    fn add_cpu_time(&mut self, role: Role, segment: &Segment, time: f64) {
        let is_running = matches!(segment.activity, Activity::Running { .. });
        if is_running {
            *if role == Role::Loader {
                &mut self.loaders_cpu
            } else {
                &mut self.other_cpu
            } += time;
        }
        if role == Role::Trainer {
            // A wait for the GPU lasts as long on a CPU as off it; other work only needs its share.
            let spins =
                segment.in_driver.is_some() && !matches!(segment.activity, Activity::Blocked(_));
            self.trainer_runnable += if spins || is_running { time } else { 0.0 };
            self.trainer_spinning += if spins && is_running { time } else { 0.0 };
        }
    }
}

impl Service {
    fn of(pieces: &[Attribution]) -> Self {
        let mut service = Self::default();
        for &Attribution {
            cause,
            subject,
            ref piece,
        } in pieces
        {
            let time = piece.idle_nanos() / SECOND as f64;
            match (
                cause,
                subject,
                piece.segment.map(|segment| segment.activity),
            ) {
                (
                    Cause::CpuContention,
                    Subject::Contender(Other::Outsider(_) | Other::Kernel(_)),
                    _,
                ) => service.behind_neighbours += time,
                (
                    Cause::CpuContention
                    | Cause::CpuAffinity
                    | Cause::CpuQuota
                    | Cause::PipelineRestart
                    | Cause::Unknown,
                    ..,
                ) => {}
                (_, _, Some(Activity::Blocked(_))) => {
                    *service.waiting.entry(cause).or_default() += time;
                    let longest = service.longest.entry(cause).or_default();
                    *longest = longest.max(time);
                }
                _ => *service.computing.entry(cause).or_default() += time,
            }
        }
        service
    }
}
