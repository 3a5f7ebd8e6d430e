//! Running totals and a short history of each GPU.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::moment::{Moment, Owner};

/// Seconds after its end, so that its last figures are scraped.
const JOB_KEPT: f64 = 60.0;

#[derive(Default)]
pub struct GpuHistory {
    pub total: Moment,
    /// Oldest first.
    pub recent: VecDeque<Moment>,
    /// Each job's total, and the seconds since it was last seen.
    pub jobs: BTreeMap<Owner, (Moment, f64)>,
}

impl GpuHistory {
    /// The latest moments that together last this long, or all that there are.
    pub fn over(&self, period: Duration) -> Moment {
        let mut length = 0.0;
        let is_needed = |moment: &&Moment| {
            length += moment.length;
            length - moment.length < period.as_secs_f64()
        };
        let needed = self.recent.iter().rev().take_while(is_needed).count();
        self.recent.iter().skip(self.recent.len() - needed).fold(
            Moment::default(),
            |mut sum, moment| {
                sum.extend(moment);
                sum
            },
        )
    }
}

pub struct History {
    gpus: Vec<GpuHistory>,
    kept: Duration,
    pub lost_events: u64,
    pub alerts: u64,
}

impl History {
    pub fn keeping(kept: Duration) -> Self {
        Self {
            gpus: Vec::new(),
            kept,
            lost_events: 0,
            alerts: 0,
        }
    }

    pub fn gpus(&self) -> impl Iterator<Item = &GpuHistory> {
        self.gpus.iter()
    }

    pub fn add(&mut self, moment: Moment) {
        let known = self
            .gpus
            .iter()
            .position(|gpu| gpu.total.uuid == moment.uuid);
        let index = known.unwrap_or_else(|| {
            self.gpus.push(GpuHistory::default());
            self.gpus.len() - 1
        });
        let gpu = &mut self.gpus[index];
        gpu.total.extend(&moment);
        gpu.jobs.retain(|_, (_, unseen)| {
            *unseen += moment.length;
            *unseen <= JOB_KEPT
        });
        if let Some(job) = moment.job.clone() {
            let (total, unseen) = gpu.jobs.entry(job).or_default();
            total.extend(&moment);
            *unseen = 0.0;
        }
        gpu.recent.push_back(moment);
        while gpu
            .recent
            .iter()
            .skip(1)
            .map(|moment| moment.length)
            .sum::<f64>()
            > self.kept.as_secs_f64()
        {
            gpu.recent.pop_front();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_finished_job_is_kept_for_a_minute() {
        let mut history = History::keeping(Duration::from_mins(1));
        let kept = [Some(Owner::default()), None, None, None].map(|job| {
            history.add(Moment {
                job,
                length: 25.0,
                ..Moment::default()
            });
            history.gpus[0].jobs.len()
        });
        assert_eq!(kept, [1, 1, 1, 0]);
    }
}
