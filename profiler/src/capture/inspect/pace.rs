//! How often Python stacks are read: densely at first, because a short run needs the samples, and
//! then within a budget, because a long run gathers enough anyway.

use std::time::Duration;

use crate::capture::Detail;

const SHORTEST_REST: Duration = Duration::from_millis(12);
const LONGEST_REST: Duration = Duration::from_secs(2);
/// Shares of a CPU.
const DENSE: f64 = 0.05;
const LEAST_BUDGET: f64 = 0.006;
const BUDGET_PER_PROCESS: f64 = 0.0012;
/// Seconds of CPU time, which last for some six seconds of dense sampling.
const MOST_SAVED: f64 = 0.25;

#[derive(Default)]
pub struct Pace {
    pub detail: Detail,
    /// Seconds of CPU time beyond the budget.
    overspent: f64,
}

pub struct Round {
    pub work: Duration,
    pub processes: usize,
    /// Nothing is saved up to be spent on this.
    pub is_starting_up: bool,
}

impl Pace {
    pub fn rest_after(&mut self, round: &Round) -> Duration {
        let budget = (round.processes as f64 * BUDGET_PER_PROCESS).clamp(LEAST_BUDGET, DENSE);
        let has_savings = self.overspent < MOST_SAVED && !round.is_starting_up;
        let share = if has_savings || self.detail == Detail::Full {
            DENSE
        } else {
            budget
        };
        let rest = round.work.div_f64(share).clamp(SHORTEST_REST, LONGEST_REST);
        if share > budget || rest == SHORTEST_REST {
            let beyond = round.work.as_secs_f64() - budget * rest.as_secs_f64();
            self.overspent = (self.overspent + beyond).max(0.0);
        }
        rest
    }

    /// For a new job.
    pub fn start_over(&mut self) {
        self.overspent = 0.0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sampling_is_dense_at_first_and_then_keeps_to_its_budget() {
        let round = Round {
            work: Duration::from_millis(2),
            processes: 5,
            is_starting_up: false,
        };
        for (detail, settled) in [(Detail::Auto, LEAST_BUDGET), (Detail::Full, DENSE)] {
            let mut pace = Pace {
                detail,
                overspent: 0.0,
            };
            let shares: Vec<_> = (0..500)
                .map(|_| round.work.div_duration_f64(pace.rest_after(&round)))
                .collect();
            assert!((shares[100] - DENSE).abs() < 1e-6);
            assert!((shares[499] - settled).abs() < 1e-6);
        }
    }
}
