//! What every inspector is told, and what it does.

use std::time::Duration;

use super::family::Family;
use crate::capture::Detail;
use crate::recording::{Batch, CpuSample, TaskChange};

#[derive(Clone, Default)]
pub struct News {
    pub tasks: Vec<TaskChange>,
    pub cpu_samples: Vec<CpuSample>,
    pub has_used_cuda: bool,
    /// Sample now.
    pub is_urgent: bool,
    pub detail: Detail,
    pub is_endless: bool,
}

pub trait Inspector {
    /// Takes note of the collector's news, once `family` has.
    fn learn(&mut self, _news: &News, _family: &Family, _found: &mut Batch) {}

    /// Gives the time until it wants to sample again.
    fn sample(&mut self, family: &Family, found: &mut Batch) -> Duration;

    /// The recording is about to end.
    fn finish(&mut self, _family: &Family, _found: &mut Batch) {}

    /// Forgets the ids that it has not used since the last call.
    fn age(&mut self) {}
}
