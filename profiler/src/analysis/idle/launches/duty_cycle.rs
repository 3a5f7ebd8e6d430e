//! Idle time under a duty cycle: by the queue model while the launch probes are on, and by NVML between.

use super::inputs::Inputs;
use super::model::estimate;
use crate::analysis::idle::gaps::{Idle, Method};
use crate::analysis::idle::nvml;
use crate::timeline::{Launch, Nanos, Span, Window};

/// Gives nothing without a launch.
pub fn estimate_between(off_periods: &[Span], inputs: &Inputs) -> Option<Idle> {
    let first = inputs.launches.first()?.time;
    // NVML cannot say how a window's work was divided between an on period and an off period.
    let to_whole_windows = |&off: &Span| {
        let windows = inputs.windows[off.overlapping(inputs.windows, |each| each.span)].iter();
        let off = windows.fold(off, |off, each| {
            Span::new(off.start.min(each.span.start), off.end.max(each.span.end))
        });
        off.clip(Span::new(first + 1, inputs.recorded_until))
    };
    let mut off_periods = Span::union(off_periods.iter().map(to_whole_windows));
    let last = inputs.launches.last()?.time;
    // An off period may be ordered just as the job ends.
    while off_periods
        .pop_if(|off| off.start > last && end_of_work(*off, inputs.windows).is_none())
        .is_some()
    {}
    if off_periods.is_empty() {
        return estimate(inputs);
    }
    let on_periods = Span::new(first, Nanos::MAX).without(&off_periods);
    let mut on_periods = on_periods
        .into_iter()
        .filter_map(|on| estimate_on_period(on, inputs));
    let mut idle = on_periods.next()?;
    for on in on_periods {
        idle.add_off_period(on.window.start, inputs);
        idle.add(on);
    }
    if let Some(end) = off_periods
        .last()
        .and_then(|&off| end_of_work(off, inputs.windows))
    {
        idle.add_off_period(end, inputs);
    }
    Some(idle)
}

fn estimate_on_period(on: Span, inputs: &Inputs) -> Option<Idle> {
    let seen = &inputs.launches[on.overlapping(inputs.launches, |each| Span::at(each.time))];
    let (first, last) = seen.first().zip(seen.last())?;
    // A gap is found by the launch that ends it, so the edges of the on period count as launches.
    let opening = (first.time > on.start).then_some(Launch {
        time: on.start,
        ..*first
    });
    let closing = (on.end < Nanos::MAX).then_some(Launch {
        time: on.end,
        ..*last
    });
    let launches: Vec<_> = opening
        .iter()
        .chain(seen)
        .chain(&closing)
        .copied()
        .collect();
    let waits = on.overlapping(inputs.waits, |each| Span::at(each.entered));
    let mut idle = estimate(&Inputs {
        launches: &launches,
        waits: &inputs.waits[waits],
        orderings: &inputs.orderings[on.overlapping(inputs.orderings, |each| Span::at(each.time))],
        recorded_until: on.end.min(inputs.recorded_until),
        ..*inputs
    })?;
    idle.window = idle.window.clip(on);
    if idle.method == Method::Unmeasured {
        (idle.excluded, idle.gaps) = (vec![idle.window], Vec::new());
    }
    Some(idle)
}

/// The last busy window holds some time from after the work.
fn end_of_work(off: Span, windows: &[Window]) -> Option<Nanos> {
    let mut inside = windows[off.overlapping(windows, |each| each.span)].iter();
    Some(inside.rfind(|each| each.busy > 0.0)?.span.start)
}

impl Idle {
    fn add_off_period(&mut self, until: Nanos, inputs: &Inputs) {
        let span = Span::new(self.window.end, until);
        if !span.is_empty() {
            self.add(Self {
                method: self.method,
                ..nvml::within(span, inputs.windows, inputs.missing)
            });
        }
    }

    fn add(&mut self, later: Self) {
        self.method = self.method.min(later.method);
        self.window.end = later.window.end;
        self.excluded.extend(later.excluded);
        self.gaps.extend(later.gaps);
        self.unprobed.extend(later.unprobed);
        self.foreign_work += later.foreign_work;
        self.without_nvml.extend(later.without_nvml);
    }
}
