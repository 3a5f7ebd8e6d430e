//! How far a mean might be from that of a rerun, judging by the spread within the run.

/// Neighbouring values move together, so it is the means of this many batches that are compared.
pub const BATCHES: usize = 10;
/// Student's t for 95%, with nine degrees of freedom.
const STUDENT: f64 = 2.262;

pub fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len().max(1) as f64
}

/// Half the width of the mean's 95% interval.
pub fn margin(values: &[f64]) -> Option<f64> {
    let edge = |batch: usize| values.len() * batch / BATCHES;
    let means: Vec<_> = (0..BATCHES)
        .map(|batch| mean(&values[edge(batch)..edge(batch + 1)]))
        .collect();
    let centre = mean(&means);
    let variance = means
        .iter()
        .map(|each| (each - centre).powi(2))
        .sum::<f64>()
        / (BATCHES - 1) as f64;
    (values.len() >= BATCHES).then(|| STUDENT * (variance / BATCHES as f64).sqrt())
}
