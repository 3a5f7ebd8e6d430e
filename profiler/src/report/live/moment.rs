//! What `watch` keeps of the findings, in a form that adds up over time.

use std::collections::BTreeMap;

use crate::analysis::aggregate::add_up;
use crate::analysis::classify::Cause;
use crate::analysis::findings::{Process, Verdict};
use crate::analysis::steps::Part;

/// One GPU during one stretch of time. Times are seconds.
#[derive(Clone, Default)]
pub struct Moment {
    pub uuid: String,
    pub name: String,
    /// `0`, or `0.1` for a MIG instance.
    pub number: String,
    pub length: f64,
    /// How much of it a job that is being followed was measured for.
    pub measured: f64,
    pub unallocated: f64,
    pub thermal: f64,
    pub power: f64,
    pub idle: BTreeMap<Cause, f64>,
    /// The summary of each cause's largest evidence.
    pub evidence: BTreeMap<Cause, String>,
    pub knows_only_families: bool,
    pub processes: Vec<Process>,
    pub job: Option<Owner>,
    /// The steps that ended in it, and how long they took together.
    pub steps: usize,
    pub step_time: f64,
    /// The time in each part of a step.
    pub parts: BTreeMap<Part, f64>,
}

/// The Slurm job or the pod that had a GPU. What does not apply is empty.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Owner {
    pub slurm_job: String,
    pub pod: String,
    pub pod_uid: String,
    pub uid: u32,
    pub user: String,
}

impl Owner {
    pub fn labels(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let all = [
            ("slurm_job", &self.slurm_job),
            ("pod", &self.pod),
            ("pod_uid", &self.pod_uid),
            ("user", &self.user),
        ];
        all.into_iter()
            .filter(|(_, value)| !value.is_empty())
            .map(|(name, value)| (name, value.as_str()))
    }
}

impl Moment {
    /// Absent unless a job was measured.
    pub fn idle_share(&self) -> Option<f64> {
        (self.measured > 0.0).then(|| {
            (self.idle.values().fold(0.0, |sum, idle| sum + idle) / self.measured).min(1.0)
        })
    }

    pub fn verdict(&self) -> Option<Verdict> {
        let causes = Vec::from_iter(self.idle.clone());
        (self.measured > 0.0).then(|| Verdict::of(&causes, self.measured, self.knows_only_families))
    }

    /// The verdict, or why there is none.
    pub fn state(&self) -> &'static str {
        match self.verdict() {
            Some(verdict) => verdict.name(),
            None if self.unallocated * 2.0 > self.length => "unallocated",
            None => "not measured",
        }
    }

    /// However little it was.
    pub fn largest_cause(&self) -> Option<Cause> {
        let causes = self.idle.iter();
        causes
            .max_by(|a, b| a.1.total_cmp(b.1))
            .map(|(&cause, _)| cause)
    }

    /// Idle or unallocated.
    pub fn wasted_share(&self) -> f64 {
        ((self.idle.values().sum::<f64>() + self.unallocated) / self.length.max(f64::EPSILON))
            .min(1.0)
    }

    /// Times add up, and descriptions are the later one's.
    pub(super) fn extend(&mut self, later: &Self) {
        let mut sum = later.clone();
        sum.length += self.length;
        sum.measured += self.measured;
        sum.unallocated += self.unallocated;
        sum.thermal += self.thermal;
        sum.power += self.power;
        sum.steps += self.steps;
        sum.step_time += self.step_time;
        add_up(&mut sum.parts, self.parts.clone());
        add_up(&mut sum.idle, self.idle.clone());
        for (cause, summary) in std::mem::take(&mut self.evidence) {
            sum.evidence.entry(cause).or_insert(summary);
        }
        *self = sum;
    }
}
