//! Gaps from launches that were all seen. NVML says how much was idle, and the launches say when.

use super::fit::{self, Stretch};
use super::inputs::Inputs;
use super::lag;
use super::queue::SILENCE;
use super::signals::Signals;
use crate::analysis::idle::gaps::{Gap, Idle, Method};
use crate::timeline::{Nanos, SECOND, Span, Window};

/// Gives nothing without a launch.
pub fn estimate(inputs: &Inputs) -> Option<Idle> {
    let (first, last) = (inputs.launches.first()?, inputs.launches.last()?);
    let signals = Signals::new(inputs);
    let tile = |inputs: &Inputs| {
        let horizon = horizon(inputs, last.time.max(signals.held_until()));
        let span = Span::new(first.time.max(inputs.known_from), horizon);
        (horizon, stretches(inputs, span))
    };
    let (mut horizon, mut stretches) = tile(inputs);
    let (mut work, mut overall) = fit::overall(&signals, &stretches);
    if let Some(lag) = lag::of(&work, overall, &stretches) {
        let earlier = |window: &Window| Window {
            span: Span::new(window.span.start - lag, window.span.end - lag),
            ..*window
        };
        let windows: &Vec<_> = &inputs.windows.iter().map(earlier).collect();
        (horizon, stretches) = tile(&Inputs { windows, ..*inputs });
        (work, overall) = fit::overall(&signals, &stretches);
    }
    let fitted = fit::by_window(&work, overall, &stretches, inputs.launches.len());

    let after_last_launch = fitted.idle_before[inputs.launches.len()] as Nanos;
    let window = Span::new(first.time, (horizon - after_last_launch).max(last.time));
    let unread = stretches.iter().filter(|stretch| stretch.busy.is_none());
    let unread = Span::union(unread.map(|stretch| stretch.span.clip(window)));

    let has_nvml = stretches.iter().any(|stretch| stretch.busy.is_some());
    let probes_suffice = signals.cost_by_waits().is_some();
    let unknowable = unread
        .iter()
        .copied()
        .filter(|span| !probes_suffice && span.len() > SECOND);
    let missing = inputs.missing.iter().map(|span| span.clip(window));
    let excluded = Span::union(unknowable.chain(missing));

    let mut gaps: Vec<Gap> = Vec::new();
    for (pair, &idle) in inputs.launches.windows(2).zip(&fitted.idle_before[1..]) {
        let (before, launch) = (pair[0], pair[1]);
        let idle = Span::new((launch.time - idle as Nanos).max(before.time), launch.time);
        let gap = |span| Gap {
            within_burst: launch.time - before.time < SILENCE,
            ..Gap::new(span, launch.thread)
        };
        if idle.meets(&excluded) {
            gaps.extend(idle.without(&excluded).into_iter().map(gap));
        } else {
            gap(idle).append_to(&mut gaps);
        }
    }
    let method = match (has_nvml, probes_suffice) {
        (true, _) => Method::QueueFittedToNvml,
        (false, true) => Method::ProbesAlone,
        (false, false) => Method::Unmeasured,
    };
    Some(Idle {
        method,
        window,
        excluded,
        gaps,
        foreign_work: fitted.foreign_work as Nanos,
        without_nvml: unread,
        unprobed: Vec::new(),
    })
}

/// A time by which the job's last kernel had ended: the end of the busy period that it is part of.
fn horizon(inputs: &Inputs, last_seen_busy: Nanos) -> Nanos {
    let mut horizon = last_seen_busy;
    let later = inputs
        .windows
        .iter()
        .filter(|window| window.span.end > last_seen_busy);
    for window in later.take_while(|window| window.span.start < inputs.recorded_until) {
        if window.span.start > horizon {
            break;
        }
        // A job that goes on launches more after the probes have stopped.
        horizon = window.span.end.min(inputs.recorded_until).max(horizon);
        if window.busy == 0.0 {
            break;
        }
    }
    horizon
}

/// Tiles `span` with NVML's windows and the holes between them.
fn stretches(inputs: &Inputs, span: Span) -> Vec<Stretch> {
    let windows = inputs.windows;
    let mut stretches = Vec::new();
    let mut read = Vec::new();
    for index in span.overlapping(windows, |window| window.span) {
        let window = windows[index];
        if window.span.meets(inputs.missing) {
            continue;
        }
        let inside = window.span.clip(span);
        // The first window starts before the first launch. On a GPU that was quiet until then, all
        // of its work came after.
        let was_quiet = index
            .checked_sub(1)
            .is_none_or(|before| windows[before].busy == 0.0);
        let carries = if was_quiet { window.span } else { inside };
        stretches.push(Stretch {
            span: inside,
            busy: Some((window.busy * carries.len() as f64).min(inside.len() as f64)),
            source: window.source,
        });
        read.push(inside);
    }
    stretches.extend(span.without(&read).into_iter().map(Stretch::unread));
    stretches.sort_by_key(|stretch| stretch.span);
    stretches
}
