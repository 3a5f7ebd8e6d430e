//! Finds a job's steps in the pattern of its launches.

use std::collections::{BTreeMap, HashMap};

use super::attribution::Attribution;
use super::latency::Distribution;
use super::report::Steps;
use super::spread;
use crate::timeline::{Launch, MICROSECOND, MILLISECOND, Nanos, Span, seconds};

const FEWEST_STEPS: usize = 5;
const MOST_WARM_UP_STEPS: usize = 20;
/// With fewer kinds of kernel, their order says little and the pauses say more.
const VARIED_KERNELS: usize = 8;
const SHORTEST_PAUSE: Nanos = 300 * MICROSECOND;
const SHORTEST_LONE_LAUNCH_STEP: Nanos = 5 * MILLISECOND;

/// Each step, from one launch to the same launch of the next. Empty if no pattern repeats.
pub fn find(launches: &[Launch]) -> Vec<Span> {
    let mut by_function: BTreeMap<u64, Vec<usize>> = BTreeMap::new();
    for (index, launch) in launches.iter().enumerate() {
        by_function.entry(launch.function).or_default().push(index);
    }
    let marks = if by_function.len() >= VARIED_KERNELS {
        by_kernel(by_function.into_values(), launches.len())
    } else {
        by_pauses(launches)
    };
    let marks = marks.unwrap_or_default();
    let step = |pair: &[usize]| Span::new(launches[pair[0]].time, launches[pair[1]].time);
    marks
        .windows(2)
        .map(step)
        .filter(|step| !step.is_empty())
        .collect()
}

/// The number of launches between marks, if nearly all launches lie between marks about that far
/// apart. A kernel of each layer fails this, because the backward pass comes between its runs.
fn stride(marks: &[usize], launches: usize) -> Option<usize> {
    let mut strides: Vec<_> = marks.windows(2).map(|pair| pair[1] - pair[0]).collect();
    strides.sort_unstable();
    let usual = *strides
        .get(strides.len() / 2)
        .filter(|_| strides.len() >= FEWEST_STEPS)?;
    let alike = strides
        .iter()
        .filter(|&&each| each.abs_diff(usual) * 10 <= usual);
    ((alike.sum::<usize>() + usual) * 4 >= launches * 3).then_some(usual)
}

/// More kinds of kernel run once a step than at any other steady interval.
fn by_kernel(occurrences: impl Iterator<Item = Vec<usize>>, launches: usize) -> Option<Vec<usize>> {
    let mut by_count: HashMap<usize, Vec<Vec<usize>>> = HashMap::new();
    for marks in occurrences.filter(|marks| stride(marks, launches).is_some()) {
        by_count.entry(marks.len()).or_default().push(marks);
    }
    let (_, commonest) = by_count
        .into_iter()
        .max_by_key(|(count, kernels)| (kernels.len(), *count))?;
    commonest.into_iter().min()
}

/// The shortest pause that comes after a steady number of launches ends a step.
fn by_pauses(launches: &[Launch]) -> Option<Vec<usize>> {
    let duration = launches.last()?.time - launches.first()?.time;
    let pauses = std::iter::successors(Some(SHORTEST_PAUSE), |pause| Some(pause * 2));
    pauses
        .take_while(|&pause| pause < duration)
        .find_map(|pause| {
            let follows_pause = |&index: &usize| {
                index == 0 || launches[index].time - launches[index - 1].time >= pause
            };
            let marks: Vec<_> = (0..launches.len()).filter(follows_pause).collect();
            // A full queue paces single launches too.
            let is_slow =
                |pair: &&[Launch]| pair[1].time - pair[0].time >= SHORTEST_LONE_LAUNCH_STEP;
            let is_step = stride(&marks, launches.len())? > 1
                || launches.windows(2).filter(is_slow).count() * 4 >= launches.len() * 3;
            is_step.then_some(marks)
        })
}

pub fn summarise(steps: &[Span], attribution: &Attribution) -> Option<Steps> {
    let mut times = Distribution::default();
    let mut idle_by_length = Vec::new();
    for &step in steps {
        times.record(step.len());
        idle_by_length.push((
            step.len(),
            attribution.seconds_by_cause(step).values().sum::<f64>(),
        ));
    }
    idle_by_length.sort_by_key(|&(length, _)| -length);
    let idle = |steps: &[(Nanos, f64)]| steps.iter().map(|&(_, idle)| idle).sum::<f64>();
    let settled = &steps[(steps.len() / 10).min(MOST_WARM_UP_STEPS)..];
    let settled: Vec<_> = settled.iter().map(|step| seconds(step.len())).collect();
    Some(Steps {
        settled_mean_s: spread::mean(&settled),
        settled_margin_s: spread::margin(&settled),
        times: times.summary()?,
        mean_s: seconds(Span::total(steps)) / steps.len() as f64,
        idle_share_of_slowest_tenth: idle(&idle_by_length[..steps.len().div_ceil(10)])
            / idle(&idle_by_length).max(f64::EPSILON),
    })
}
