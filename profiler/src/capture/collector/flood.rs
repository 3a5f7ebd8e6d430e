//! Decides when a process makes so many marks that their probes have to be turned off.

use std::time::Duration;

use crate::capture::marks::Pace;

/// Of one CPU. Ordinary training stays far below it.
const FLOOD: f64 = 0.005;
/// What may be spent beyond that rate before it counts as a flood.
const BURST: Duration = Duration::from_millis(30);
/// A flood is borne until it has shown a whole step, or has cost this much.
const MOST_COST: Duration = Duration::from_millis(250);
/// Of one CPU, over a flood and the off period after it.
const BUDGET: f64 = 0.001;

#[derive(Default)]
pub struct Flood {
    excess: Duration,
    last_charged: Duration,
    /// The process's count of steps when the excess began.
    steps_before: u64,
}

impl Flood {
    /// Gives the length of the off period that has to follow, if any.
    pub fn charge(&mut self, time: Duration, cost: Duration, pace: Pace) -> Option<Duration> {
        let passed = time.saturating_sub(std::mem::replace(&mut self.last_charged, time));
        self.excess = self.excess.saturating_sub(passed.mul_f64(FLOOD)) + cost;
        let has_shown_a_step = pace.steps >= self.steps_before + 2;
        if self.excess >= MOST_COST || self.excess >= BURST && (has_shown_a_step || !pace.has_begun)
        {
            self.steps_before = pace.steps;
            return Some(std::mem::take(&mut self.excess).div_f64(BUDGET));
        }
        if self.excess == cost && cost < BURST / 10 {
            self.steps_before = pace.steps;
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Charges `cost_ms` every 100 ms. Gives after how many charges the off period came, and its length.
    fn first_off_period(cost_ms: f64, charges_to_a_step: u64) -> Option<(u64, u64)> {
        let mut flood = Flood::default();
        (1..1000).find_map(|count| {
            let pace = Pace {
                has_begun: true,
                steps: count / charges_to_a_step,
                step: None,
            };
            let cost = Duration::from_secs_f64(cost_ms / 1000.0);
            let off = flood.charge(Duration::from_millis(100 * count), cost, pace)?;
            Some((count, off.as_secs()))
        })
    }

    #[test]
    fn a_flood_is_borne_for_one_whole_step_and_no_longer_than_its_limit() {
        assert_eq!(first_off_period(0.4, 1), None);
        assert_eq!(first_off_period(40.0, 2), Some((4, 158)));
        assert_eq!(first_off_period(40.0, 100), Some((7, 277)));
    }
}
