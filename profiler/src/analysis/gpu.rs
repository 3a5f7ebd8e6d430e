//! The account of one GPU.

use std::collections::BTreeSet;

use super::attribution::Attribution;
use super::evidence::Describer;
use super::idle::Gap;
use super::measure::Measured;
use super::placement::Placement;
use super::report::{
    Allowance, CauseReport, Forecast, GpuReport, Method, Process, Throttled, Verdict,
};
use super::roles::Roles;
use super::{Cause, advice, allowance, forecast, money, phases, spread, stalls, steps};
use crate::timeline::{Gpu, Nanos, SECOND, Span, ThreadId, Timeline, seconds};

/// Less than one of NVML's windows is no basis for any verdict.
const SHORTEST_JUDGED_WINDOW: Nanos = SECOND / 5;
pub const THERMAL_REASONS: u64 = 0x20 | 0x40;
pub const POWER_REASONS: u64 = 0x4 | 0x80;

pub struct Account<'a> {
    pub timeline: &'a Timeline<'a>,
    pub roles: &'a Roles,
    pub placement: &'a Placement<'a>,
    pub measured: Measured,
}

impl Account<'_> {
    /// `number` stands for the index of a device that is no GPU.
    pub fn report(&self, number: u32) -> GpuReport {
        let Measured {
            idle, attribution, ..
        } = &self.measured;
        let (gpu, window) = (self.placement.gpu, idle.window);
        let is_measured = idle.method != Method::Unmeasured;
        let excluded = if is_measured {
            Span::total(&idle.excluded)
        } else {
            0
        };
        let window_s = seconds(window.len() - excluded);
        let describer = self.describer(window);
        let causes = describer.causes(&attribution.tally);
        let idle_s = causes.iter().fold(0.0, |sum, cause| sum + cause.seconds);
        let can_judge = is_measured && window_s >= seconds(SHORTEST_JUDGED_WINDOW);
        let verdict = if can_judge {
            self.verdict(&causes, window_s)
        } else {
            Verdict::Starved(Cause::Unknown)
        };

        let workers = self
            .roles
            .workers(self.timeline, &self.placement.processes, window);
        let limits = self.limits(&workers);
        // Forecasts and phases take the window as one stretch, which it is not if parts are left out.
        let is_whole = can_judge && idle.excluded.is_empty();
        let can_forecast = is_whole && verdict != Verdict::Healthy && self.has_chains();
        let (mut forecasts, worker_count) = if can_forecast {
            self.forecasts(&causes, &workers)
        } else {
            (Vec::new(), 0)
        };
        forecasts.extend(forecast::ceiling(window_s, idle_s).filter(|_| can_judge));
        let steps = steps::summarise(&self.measured.steps, attribution);
        let usual_step = steps
            .as_ref()
            .map_or(0, |steps| (steps.times.p50_s * SECOND as f64) as Nanos);
        let in_bursts = idle
            .gaps
            .iter()
            .filter(|gap| gap.within_burst && is_measured);
        let stall =
            |(span, blamed): &(Span, _)| stalls::describe(&describer, &workers, *span, blamed);
        let (uuid, name) = match gpu {
            Some(gpu) => (gpu.uuid.clone(), gpu.name.clone()),
            None if self.timeline.start.on_cpu => {
                (format!("cpu-{number}"), "the trainer's CPU time".to_owned())
            }
            None => ("unknown".to_owned(), "unidentified GPU".to_owned()),
        };
        GpuReport {
            uuid,
            name,
            index: gpu.map_or(number, |gpu| gpu.index),
            mig_index: gpu.and_then(|gpu| gpu.mig_index),
            host: self.timeline.start.host.clone(),
            processes: self
                .placement
                .processes
                .iter()
                .map(|&id| process(self.timeline, id))
                .collect(),
            method: idle.method,
            startup_s: seconds(self.startup_span().len()),
            window_s,
            idle_s: is_measured.then_some(idle_s),
            idle_within_bursts_s: seconds(in_bursts.map(|gap| gap.span.len()).sum()),
            collective_wait_s: 0.0,
            lost_work_s: 0.0,
            idle_share_margin: self.idle_share_margin(),
            utilization: money::ladder(self, is_measured.then_some(window_s - idle_s)),
            launches: self.measured.launches.len(),
            verdict,
            family: verdict.family(),
            path: causes
                .first()
                .map(|cause| describer.path(&attribution.tally, cause))
                .unwrap_or_default(),
            advice: advice::advise(&causes, &forecasts, worker_count, &limits),
            causes,
            forecasts,
            steps,
            phases: if is_whole {
                phases::find(window, usual_step, attribution)
            } else {
                Vec::new()
            },
            stalls: attribution.stalls.iter().filter_map(stall).collect(),
            startup: self.startup(),
            limits,
            throttled_s: gpu.map(|gpu| throttled(gpu, window)).unwrap_or_default(),
        }
    }

    fn idle_share_margin(&self) -> f64 {
        let window = self.measured.idle.window;
        let length = window.len() / spread::BATCHES as Nanos;
        let share = |batch| {
            let span = Span::new(
                window.start + batch * length,
                window.start + (batch + 1) * length,
            );
            self.measured
                .attribution
                .seconds_by_cause(span)
                .values()
                .sum::<f64>()
                / seconds(length.max(1))
        };
        spread::margin(&(0..spread::BATCHES as Nanos).map(share).collect::<Vec<_>>()).unwrap_or(0.0)
    }

    pub fn describer(&self, window: Span) -> Describer<'_> {
        Describer {
            timeline: self.timeline,
            roles: self.roles,
            window,
            launches: self.measured.launches.len(),
            steps: self.measured.steps.len(),
        }
    }

    /// Whether each gap was followed along wake-ups, rather than inferred.
    fn has_chains(&self) -> bool {
        !self.timeline.start.sampled && self.measured.idle.method != Method::NvmlAlone
    }

    /// Where only families can be told apart, the verdict comes from the largest family.
    fn verdict(&self, causes: &[CauseReport], window_s: f64) -> Verdict {
        let verdict = Verdict::of(
            causes.iter().map(|each| (each.cause, each.seconds)),
            window_s,
        );
        let of_family = |cause: &CauseReport| -> f64 {
            causes
                .iter()
                .filter(|each| each.cause.family() == cause.cause.family())
                .map(|each| each.seconds)
                .sum()
        };
        match causes
            .iter()
            .rev()
            .max_by(|a, b| of_family(a).total_cmp(&of_family(b)))
        {
            Some(largest) if verdict != Verdict::Healthy && !self.has_chains() => {
                Verdict::Starved(largest.cause)
            }
            _ => verdict,
        }
    }

    fn limits(&self, workers: &[ThreadId]) -> Allowance {
        let own = workers
            .iter()
            .filter(|&&id| !self.timeline.threads[id].is_guest);
        let threads: BTreeSet<_> = own.chain(&self.placement.processes).copied().collect();
        let Span { start, end } = self.measured.idle.window;
        allowance::allowance(self.timeline, &threads, start.midpoint(end))
    }

    fn forecasts(&self, causes: &[CauseReport], workers: &[ThreadId]) -> (Vec<Forecast>, usize) {
        let run = forecast::Run {
            timeline: self.timeline,
            roles: self.roles,
            attribution: &self.measured.attribution,
            window: self.measured.idle.window,
            steps: &self.measured.steps,
            trainer: self.measured.trainer,
            processes: &self.placement.processes,
            workers,
        };
        forecast::forecast(&run, causes)
    }

    fn startup_span(&self) -> Span {
        let began = self.measured.idle.window.start;
        let start = if self.timeline.start.attached {
            began
        } else {
            self.timeline.extent.start
        };
        Span::new(start, began)
    }

    /// Start-up is one long gap before the first launch.
    fn startup(&self) -> Vec<CauseReport> {
        let span = self.startup_span();
        let thread = self
            .measured
            .launches
            .first()
            .map_or(self.measured.trainer, |first| first.thread);
        let gap = Gap {
            span,
            thread,
            within_burst: false,
        };
        let describer = Describer {
            launches: 0,
            steps: 0,
            ..self.describer(span)
        };
        describer.causes(&Attribution::new(self.timeline, self.roles, &[gap]).tally)
    }
}

pub fn process(timeline: &Timeline, id: ThreadId) -> Process {
    let thread = &timeline.threads[id];
    Process {
        pid: thread.tid,
        name: thread.name.clone(),
        rank: timeline
            .host
            .identity(id)
            .and_then(|identity| identity.rank),
    }
}

fn throttled(gpu: &Gpu, window: Span) -> Throttled {
    let time_under = |reasons| seconds(gpu.time_under(reasons, window));
    Throttled {
        thermal: time_under(THERMAL_REASONS),
        power: time_under(POWER_REASONS),
    }
}
