//! The report on one device, from its account.

use super::account::{Account, Device};
use super::evidence::Describer;
use super::report::{CauseReport, GpuReport, Method, Process, Stall, Throttled, Verdict};
use super::usage::Usage;
use super::{Cause, advice, forecast, money, phases, spread, steps};
use crate::timeline::{Nanos, SECOND, Span, ThreadId, Timeline, seconds};

/// Less than one of NVML's windows is no basis for any verdict.
const SHORTEST_JUDGED_WINDOW: Nanos = SECOND / 5;
/// Forecasts and phases take the window as one stretch, which it is not if more is left out.
const MOST_LEFT_OUT: f64 = 0.02;

impl Account {
    /// `number` stands for the index of a device that is no GPU.
    pub fn report(&self, describer: &Describer, usage: Option<&Usage>, number: u32) -> GpuReport {
        let (timeline, window) = (describer.timeline, self.window);
        let is_measured = self.method != Method::Unmeasured;
        let window_s = seconds(if is_measured {
            self.sums.measured
        } else {
            window.len()
        });
        let causes = describer.causes(&self.tally);
        let idle_s = causes.iter().fold(0.0, |sum, cause| sum + cause.seconds);
        let can_judge = is_measured && window_s >= seconds(SHORTEST_JUDGED_WINDOW);
        let verdict = if can_judge {
            self.verdict(timeline, &causes, window_s)
        } else {
            Verdict::Starved(Cause::Unknown)
        };
        let is_whole = can_judge && window_s >= (1.0 - MOST_LEFT_OUT) * seconds(window.len());
        let mut forecasts = Vec::new();
        if is_whole && verdict != Verdict::Healthy && self.has_chains(timeline) {
            forecasts = self.gains.forecast(&causes, window_s);
        }
        forecasts.extend(forecast::ceiling(window_s, idle_s).filter(|_| can_judge));
        let steps = steps::summarise(&self.steps);
        let usual_step = steps
            .as_ref()
            .map_or(0, |steps| (steps.times.p50_s * SECOND as f64) as Nanos);
        let within_window = |stall: &Stall| Stall {
            start_s: (stall.start_s - seconds(window.start - timeline.extent.start)).max(0.0),
            ..stall.clone()
        };
        let (index, mig_index, uuid, name) = match self.device.clone() {
            Device::Gpu {
                index,
                mig_index,
                uuid,
                name,
            } => (index, mig_index, uuid, name),
            Device::Cpu(_) => (
                number,
                None,
                format!("cpu-{number}"),
                "the trainer's CPU time".to_owned(),
            ),
            Device::Unidentified => (
                number,
                None,
                "unknown".to_owned(),
                "unidentified GPU".to_owned(),
            ),
        };
        GpuReport {
            uuid,
            name,
            index,
            mig_index,
            host: timeline.start.host.clone(),
            processes: self
                .processes
                .iter()
                .map(|&id| process(timeline, id))
                .collect(),
            method: self.method,
            startup_s: seconds(self.startup_span(timeline).len()),
            window_s,
            unprobed_s: seconds(self.sums.unprobed),
            idle_s: is_measured.then_some(idle_s),
            idle_within_bursts_s: self.sums.within_bursts_s,
            collective_wait_s: self.sums.collective_wait_s,
            stolen_s: seconds(self.sums.stolen).min(idle_s),
            lost_work_s: 0.0,
            idle_share_margin: self.idle_share_margin(),
            utilization: money::ladder(
                timeline,
                self.method,
                usage,
                is_measured.then_some(window_s - idle_s),
            ),
            launches: self.sums.launches,
            verdict,
            family: verdict.family(),
            path: causes
                .first()
                .map(|cause| describer.path(&self.tally, cause))
                .unwrap_or_default(),
            advice: advice::advise(&causes, &forecasts, self.gains.workers, &self.limits),
            causes,
            forecasts,
            steps,
            phases: if is_whole {
                phases::find(window, usual_step, &self.ledger)
            } else {
                Vec::new()
            },
            stalls: self.stalls.iter().map(within_window).collect(),
            startup: self.startup.clone(),
            limits: self.limits.clone(),
            throttled_s: Throttled {
                thermal: self.throttling.thermal_s,
                power: self.throttling.power_s,
            },
        }
    }

    fn idle_share_margin(&self) -> f64 {
        let length = self.window.len() / spread::BATCHES as Nanos;
        let share = |batch| {
            let start = self.window.start + batch * length;
            self.ledger.idle_s(Span::new(start, start + length)) / seconds(length.max(1))
        };
        spread::margin(&(0..spread::BATCHES as Nanos).map(share).collect::<Vec<_>>()).unwrap_or(0.0)
    }

    /// Where only families can be told apart, the verdict comes from the largest family.
    fn verdict(&self, timeline: &Timeline, causes: &[CauseReport], window_s: f64) -> Verdict {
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
            Some(largest) if verdict != Verdict::Healthy && !self.has_chains(timeline) => {
                Verdict::Starved(largest.cause)
            }
            _ => verdict,
        }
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
