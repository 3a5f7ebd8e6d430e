//! Idle time where the launch probes took rests: by the queue model in each look, and by NVML between.

use super::{Idle, Observed, estimate};
use crate::analysis::report::Method;
use crate::timeline::{Launch, Nanos, Span, Window};

/// Gives nothing without a launch.
pub fn estimate_between(rests: &[Span], observed: &Observed) -> Option<Idle> {
    let first = observed.launches.first()?.time;
    // NVML cannot say how a window's work was divided between a look and a rest.
    let to_whole_windows = |&rest: &Span| {
        let windows = observed.windows[rest.overlapping(observed.windows, |each| each.span)].iter();
        let rest = windows.fold(rest, |rest, each| {
            Span::new(rest.start.min(each.span.start), rest.end.max(each.span.end))
        });
        rest.clip(Span::new(first + 1, observed.recorded_until))
    };
    let mut rests = Span::union(rests.iter().map(to_whole_windows));
    let last = observed.launches.last()?.time;
    // A rest may be ordered just as the job ends.
    while rests
        .pop_if(|rest| rest.start > last && end_of_work(*rest, observed.windows).is_none())
        .is_some()
    {}
    if rests.is_empty() {
        return estimate(observed);
    }
    let looks = Span::new(first, Nanos::MAX).without(&rests);
    let mut looks = looks
        .into_iter()
        .filter_map(|look| estimate_look(look, observed));
    let mut idle = looks.next()?;
    for look in looks {
        idle.add_rest(look.window.start, observed);
        idle.add(look);
    }
    if let Some(end) = rests
        .last()
        .and_then(|&rest| end_of_work(rest, observed.windows))
    {
        idle.add_rest(end, observed);
    }
    Some(idle)
}

fn estimate_look(look: Span, observed: &Observed) -> Option<Idle> {
    let seen = &observed.launches[look.overlapping(observed.launches, |each| Span::at(each.time))];
    let (first, last) = seen.first().zip(seen.last())?;
    // A gap is found by the launch that ends it, so the edges of the look count as launches.
    let opening = (first.time > look.start).then_some(Launch {
        time: look.start,
        ..*first
    });
    let closing = (look.end < Nanos::MAX).then_some(Launch {
        time: look.end,
        ..*last
    });
    let launches: Vec<_> = opening
        .iter()
        .chain(seen)
        .chain(&closing)
        .copied()
        .collect();
    let waits = look.overlapping(observed.waits, |each| Span::at(each.entered));
    let mut idle = estimate(&Observed {
        launches: &launches,
        waits: &observed.waits[waits],
        recorded_until: look.end.min(observed.recorded_until),
        ..*observed
    })?;
    idle.window = idle.window.clip(look);
    if idle.method == Method::Unmeasured {
        (idle.excluded, idle.gaps) = (vec![idle.window], Vec::new());
    }
    Some(idle)
}

/// The last busy window holds some time from after the work.
fn end_of_work(rest: Span, windows: &[Window]) -> Option<Nanos> {
    let mut inside = windows[rest.overlapping(windows, |each| each.span)].iter();
    Some(inside.rfind(|each| each.busy > 0.0)?.span.start)
}

impl Idle {
    fn add_rest(&mut self, until: Nanos, observed: &Observed) {
        let span = Span::new(self.window.end, until);
        if !span.is_empty() {
            self.add(Self {
                method: self.method,
                ..Self::of_windows(span, observed.windows, observed.missing)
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
