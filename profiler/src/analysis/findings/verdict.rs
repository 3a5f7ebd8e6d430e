//! The one-word answer.

use serde::{Deserialize, Serialize};

use crate::analysis::classify::Cause;

/// The pass mark of the `MLPerf` Storage benchmark.
const HEALTHY_IDLE_SHARE: f64 = 0.10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    #[default]
    Healthy,
    #[serde(untagged)]
    Starved(Cause),
}

impl Verdict {
    /// From each cause's idle seconds. Where only families are sure, it comes from the largest family.
    pub fn of(causes: &[(Cause, f64)], window_s: f64, by_family: bool) -> Self {
        let sum = |is_wanted: &dyn Fn(Cause) -> bool| -> f64 {
            causes
                .iter()
                .filter(|each| is_wanted(each.0))
                .map(|each| each.1)
                .sum()
        };
        let weight = |&(cause, seconds): &(Cause, f64)| {
            (
                sum(&|other| by_family && other.family() == cause.family()),
                seconds,
            )
        };
        let largest = causes.iter().max_by(|a, b| {
            let (a, b) = (weight(a), weight(b));
            a.0.total_cmp(&b.0).then(a.1.total_cmp(&b.1))
        });
        match largest {
            Some(&(cause, _)) if !Self::is_healthy(sum(&|_| true), window_s) => {
                Self::Starved(cause)
            }
            _ => Self::Healthy,
        }
    }

    pub fn is_healthy(lost_s: f64, window_s: f64) -> bool {
        lost_s < HEALTHY_IDLE_SHARE * window_s
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Healthy => "healthy",
            Self::Starved(cause) => cause.name(),
        }
    }

    pub fn family(self) -> &'static str {
        self.name().split('.').next().unwrap_or_default()
    }
}
