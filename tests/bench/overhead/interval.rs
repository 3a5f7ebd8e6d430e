//! The mean slowdown of some pairs of runs, and how sure it is.

use std::fmt;

/// Student's t for 95%, from one degree of freedom on.
const STUDENT: [f64; 15] = [
    12.71, 4.3, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26, 2.23, 2.2, 2.18, 2.16, 2.14, 2.13,
];

/// In percent.
#[derive(Clone, Copy)]
pub struct Interval {
    pub mean: f64,
    pub margin: f64,
}

impl Interval {
    /// Of at least two pairs, each given as its time with the profiler over its time without.
    pub fn of(ratios: &[f64]) -> Self {
        let count = ratios.len() as f64;
        let mean = ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / count;
        let variance = ratios
            .iter()
            .map(|ratio| (ratio.ln() - mean).powi(2))
            .sum::<f64>()
            / (count - 1.0);
        let student = STUDENT
            .get(ratios.len() - 2)
            .copied()
            .unwrap_or(1.96 + 2.6 / (count - 1.0));
        Self {
            mean: 100.0 * mean.exp_m1(),
            margin: 100.0 * mean.exp() * student * (variance / count).sqrt(),
        }
    }
}

impl fmt::Display for Interval {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:.2}% ± {:.2}", self.mean, self.margin)
    }
}
