//! Decides when a process's CUDA probes are off, so that they keep within a budget.
//!
//! A breakpoint costs the same whatever its program does, so the only saving is to remove it.

use std::time::Duration;

use crate::capture::cuda_symbols::{Symbol, Symbols};
use crate::capture::marks::Pace;

/// Of one CPU, for each process's traps. A job can lose two or three times what they take.
const BUDGET: f64 = 0.002;
/// Five of NVML's windows.
const ON_PERIOD: Duration = Duration::from_secs(1);
/// An on period lasts a whole step, up to this.
const LONGEST_ON_PERIOD: Duration = Duration::from_secs(8);
/// Twice this after a long on period.
const LONGEST_CYCLE_S: u64 = 32;

/// A process may use this much beyond the budget before its first off period, so that a short run is seen whole.
const GRACE: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Default)]
pub struct Hits {
    /// With the other frequent calls. Returns count too.
    pub launches: u64,
    pub others: u64,
    pub symbols: Symbols,
}

impl Hits {
    pub fn add(&mut self, symbol: Symbol, traps: u64) {
        if symbol.is_frequent() {
            self.launches += traps;
        } else {
            self.others += traps;
        }
        self.symbols.insert(symbol);
    }
}

/// What some hits cost.
#[derive(Clone, Copy, Default)]
pub struct Charge {
    pub launches: Duration,
    pub others: Duration,
    pub symbols: Symbols,
}

impl Charge {
    pub fn total(self) -> Duration {
        self.launches + self.others
    }
}

/// Times are since 1970.
pub struct OnPeriod {
    since: Duration,
    grace: Duration,
    charge: Charge,
}

pub struct Break {
    pub symbols: Symbols,
    pub until: Duration,
    /// The length of the on period before it.
    pub on: Duration,
}

impl OnPeriod {
    pub fn first(since: Duration) -> Self {
        Self {
            grace: GRACE,
            ..Self::from(since)
        }
    }

    pub fn from(since: Duration) -> Self {
        Self {
            since,
            grace: Duration::ZERO,
            charge: Charge::default(),
        }
    }

    pub fn start_over(&mut self, since: Duration) {
        (self.since, self.charge) = (since, Charge::default());
    }

    pub fn add(&mut self, more: Charge) {
        self.charge.launches += more.launches;
        self.charge.others += more.others;
        self.charge.symbols = self.charge.symbols.or(more.symbols);
    }

    /// Once it has lasted long enough: gives the break that has to follow, or starts over.
    pub fn judge(&mut self, time: Duration, pace: Pace) -> Option<Break> {
        let length = time.abs_diff(self.since);
        // Wherever in a step it begins, an on period of this length sees every part of one.
        let whole_step = match pace.step {
            Some(step) => step + ON_PERIOD / 2,
            None if pace.has_begun && !self.grace.is_zero() => LONGEST_ON_PERIOD,
            None => ON_PERIOD,
        };
        if length < whole_step.clamp(ON_PERIOD, LONGEST_ON_PERIOD) {
            return None;
        }
        let charge = std::mem::take(&mut self.charge);
        let excess = charge.total().saturating_sub(length.mul_f64(BUDGET));
        (self.since, self.grace) = (time, self.grace.saturating_sub(excess));
        let in_budgets = |cost: Duration| cost.div_duration_f64(length) / BUDGET;
        let (launches, others) = (in_budgets(charge.launches), in_budgets(charge.others));
        if launches + others <= 1.0 || !self.grace.is_zero() {
            return None;
        }
        // Waits tell spinning from computing, so they stay for as long as they are cheap.
        let (symbols, on_periods) = if others <= 0.5 {
            (
                charge.symbols.and(Symbols::frequent()),
                launches / (1.0 - others),
            )
        } else {
            (charge.symbols, launches + others)
        };
        // Ranks wait for each other, so probing one slows all. On periods that start at multiples of a
        // power of two, on the wall clock, fall together on every node.
        let longest = LONGEST_CYCLE_S * if length > 2 * ON_PERIOD { 2 } else { 1 };
        let cycle = ((on_periods * length.as_secs_f64().round()).ceil() as u64)
            .next_power_of_two()
            .min(longest);
        let earliest = time + Duration::from_secs(cycle) / 4;
        let until = Duration::from_secs((earliest.as_secs() + 1).next_multiple_of(cycle));
        Some(Break {
            symbols,
            until,
            on: length,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn break_after(start_ms: u64, launches: u64, others: u64) -> Option<(u64, bool)> {
        let since = Duration::from_millis(start_ms);
        let mut on = OnPeriod::from(since);
        on.add(Charge {
            launches: Duration::from_micros(launches),
            others: Duration::from_micros(others),
            symbols: Symbols::ALL,
        });
        assert!(on.judge(since + ON_PERIOD / 2, Pace::default()).is_none());
        let pause = on.judge(since + ON_PERIOD, Pace::default())?;
        Some((pause.until.as_secs(), pause.symbols == Symbols::frequent()))
    }

    #[test]
    fn off_periods_grow_with_the_cost_and_spare_cheap_waits() {
        assert_eq!(break_after(0, 1500, 100), None);
        assert_eq!(break_after(0, 3000, 100), Some((2, true)));
        assert_eq!(break_after(0, 10_000, 100), Some((8, true)));
        assert_eq!(break_after(0, 100, 10_000), Some((8, false)));
        assert_eq!(break_after(0, 5_000_000, 0), Some((LONGEST_CYCLE_S, true)));
    }

    #[test]
    fn a_process_a_little_over_the_budget_is_seen_whole_at_first() {
        let mut on = OnPeriod::first(Duration::ZERO);
        let first_break = (1..100).find(|&second| {
            on.charge.launches = Duration::from_millis(8);
            on.judge(ON_PERIOD * second, Pace::default()).is_some()
        });
        assert_eq!(first_break, Some(9));
    }

    #[test]
    fn an_on_period_lasts_a_whole_step_and_the_off_period_grows_with_it() {
        let pace = Pace {
            has_begun: true,
            steps: 9,
            step: Some(3 * ON_PERIOD),
        };
        let mut on = OnPeriod::from(Duration::ZERO);
        on.charge.launches = Duration::from_millis(30);
        assert!(on.judge(3 * ON_PERIOD, pace).is_none());
        assert_eq!(on.judge(4 * ON_PERIOD, pace).unwrap().until, 16 * ON_PERIOD);
    }

    #[test]
    fn ranks_that_began_apart_come_to_be_on_together() {
        assert_eq!(break_after(8300, 10_000, 0), break_after(11_900, 12_000, 0));
    }
}
