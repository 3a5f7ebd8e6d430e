//! Finds by how much NVML stamps its samples after the windows that they average.
//!
//! An A100 shows a window 5 to 10 ms after its end, which the fit tolerates. NVML promises no figure.

use super::fit::Stretch;
use super::queue::{Queue, Setting, Work};
use crate::timeline::{MILLISECOND, Nanos, Source, Span};

const SLICE: Nanos = 10 * MILLISECOND;
/// In slices: one window.
const LONGEST: usize = 20;
const FEWEST_WINDOWS: usize = 8;
const ENOUGH_WINDOWS: usize = 20;
const LONGEST_WINDOW: Nanos = 1100 * MILLISECOND;

/// Gives nothing unless a lag explains most of a clear disagreement between the model and NVML.
pub fn of(work: &Work, setting: Setting, stretches: &[Stretch]) -> Option<Nanos> {
    let is_sampled =
        |each: &&Stretch| each.source == Source::Sample && each.span.len() <= LONGEST_WINDOW;
    let windows: Vec<_> = stretches
        .iter()
        .take(ENOUGH_WINDOWS)
        .take_while(is_sampled)
        .collect();
    // The first two are needed for what came before the rest.
    let (start, judged) = (windows.first()?.span.start, windows.get(2..)?);
    let end = judged.get(FEWEST_WINDOWS - 1..)?.last()?.span.end;
    let mut queue = Queue::empty_at(work.signals, start);
    let mut busy_until = vec![0.0];
    for from in (start..end + SLICE).step_by(SLICE as usize) {
        let busy = queue.play(work, Span::new(from, from + SLICE), setting, |_, _| ());
        busy_until.push(busy_until[busy_until.len() - 1] + busy);
    }
    let error = |lag: usize| -> f64 {
        let at = |moment: Nanos| {
            busy_until[(((moment - start + SLICE / 2) / SLICE) as usize).saturating_sub(lag)]
        };
        let each = |window: &&Stretch| {
            let modelled = at(window.span.end) - at(window.span.start);
            window
                .busy
                .map_or(0.0, |reported| (reported - modelled).abs())
        };
        judged.iter().map(each).sum::<f64>() / judged.len() as f64
    };
    let (best, least) = (0..=LONGEST)
        .map(|lag| (lag, error(lag)))
        .min_by(|a, b| a.1.total_cmp(&b.1))?;
    (error(0) > (SLICE as f64).max(2.5 * least)).then_some(best as Nanos * SLICE)
}
