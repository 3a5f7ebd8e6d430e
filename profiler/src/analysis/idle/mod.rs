//! When was the GPU idle? NVML says how much, the launches say when. See `docs/method.md`.

mod fit;
mod queue;
mod signals;

use super::report::Method;
use crate::timeline::{
    DriverWait, Launch, MILLISECOND, Nanos, SECOND, Span, ThreadId, Threads, Window,
};
use fit::Stretch;
use signals::Signals;

/// Launches closer together than this are one burst.
const SILENCE: Nanos = MILLISECOND;
/// Long enough for NVML's windows to say what happened in it.
const SHORTEST_EDGE: Nanos = SECOND / 2;

/// The GPU was idle, and then `thread` launched a kernel.
#[derive(Clone, Copy, Debug)]
pub struct Gap {
    pub span: Span,
    pub thread: ThreadId,
    /// The launch came hard on the heels of the one before.
    pub within_burst: bool,
}

pub struct Idle {
    pub method: Method,
    /// From the first launch to the end of the last kernel.
    pub window: Span,
    /// The parts of the window about which nothing is known.
    pub excluded: Vec<Span>,
    pub gaps: Vec<Gap>,
    /// Busy time that NVML reported and no launch accounts for.
    pub foreign_work: Nanos,
    pub without_nvml: Nanos,
}

impl Idle {
    pub fn of(method: Method, window: Span) -> Self {
        Self {
            method,
            window,
            excluded: Vec::new(),
            gaps: Vec::new(),
            foreign_work: 0,
            without_nvml: 0,
        }
    }

    /// Takes in the time before the first launch and after the last kernel, where that is long. A job
    /// that was attached to was at work before and after, so a stall at either end counts.
    pub fn widen(&mut self, watched: Span, observed: &Observed) {
        let Some((first, last)) = observed.launches.first().zip(observed.launches.last()) else {
            return;
        };
        let edges = [
            (Span::new(watched.start, self.window.start), first.thread),
            (Span::new(self.window.end, watched.end), last.thread),
        ];
        for (edge, thread) in edges
            .into_iter()
            .filter(|(edge, _)| edge.len() >= SHORTEST_EDGE)
        {
            let windows =
                observed.windows[edge.overlapping(observed.windows, |window| window.span)].iter();
            let (read, idle) = windows.fold((0, 0.0), |(read, idle), window| {
                let inside = window.span.clip(edge).len();
                (read + inside, idle + (1.0 - window.busy) * inside as f64)
            });
            if read * 2 < edge.len() || !edge.overlapping(observed.missing, |&hole| hole).is_empty()
            {
                continue;
            }
            let idle = (idle / read as f64 * edge.len() as f64) as Nanos;
            let span = Span::new(edge.end - idle, edge.end).clip(edge);
            self.gaps.extend((idle > 0).then_some(Gap {
                span,
                thread,
                within_burst: false,
            }));
            self.window = Span::new(
                self.window.start.min(edge.start),
                self.window.end.max(edge.end),
            );
        }
        self.gaps.sort_by_key(|gap| gap.span);
    }
}

/// What one GPU was given, and what NVML made of it.
pub struct Observed<'a> {
    pub threads: &'a Threads,
    pub launches: &'a [Launch],
    pub waits: &'a [DriverWait],
    pub windows: &'a [Window],
    pub missing: &'a [Span],
    pub recorded_until: Nanos,
}

/// Gives nothing without a launch.
pub fn estimate(observed: &Observed) -> Option<Idle> {
    let (first, last) = (observed.launches.first()?, observed.launches.last()?);
    let signals = Signals::new(observed);
    let horizon = horizon(observed, last.time.max(signals.held_until()));
    let stretches = stretches(observed, Span::new(first.time, horizon));
    let fitted = fit::fit(&signals, &stretches, observed.launches.len());

    let after_last_launch = fitted.idle_before[observed.launches.len()] as Nanos;
    let window = Span::new(first.time, (horizon - after_last_launch).max(last.time));
    let unread = stretches.iter().filter(|stretch| stretch.busy.is_none());
    let unread = Span::union(unread.map(|stretch| stretch.span.clip(window)));
    let without_nvml = Span::total(&unread);
    let has_nvml = stretches.iter().any(|stretch| stretch.busy.is_some());
    let probes_suffice = signals.cost_by_waits().is_some();
    let unknowable = unread
        .into_iter()
        .filter(|span| !probes_suffice && span.len() > SECOND);
    let missing = observed.missing.iter().map(|span| span.clip(window));
    let excluded = Span::union(unknowable.chain(missing));

    let mut gaps = Vec::new();
    for (pair, &idle) in observed.launches.windows(2).zip(&fitted.idle_before[1..]) {
        let (before, launch) = (pair[0], pair[1]);
        let idle = Span::new((launch.time - idle as Nanos).max(before.time), launch.time);
        gaps.extend(idle.without(&excluded).into_iter().map(|span| Gap {
            span,
            thread: launch.thread,
            within_burst: launch.time - before.time < SILENCE,
        }));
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
        without_nvml,
    })
}

/// A time by which the job's last kernel had ended: the end of the busy spell that it is part of.
fn horizon(observed: &Observed, last_seen_busy: Nanos) -> Nanos {
    let mut horizon = last_seen_busy;
    let later = observed
        .windows
        .iter()
        .filter(|window| window.span.end > last_seen_busy);
    for window in later.take_while(|window| window.span.start < observed.recorded_until) {
        if window.span.start > horizon {
            break;
        }
        // A job that goes on launches more after the probes have stopped.
        horizon = window.span.end.min(observed.recorded_until).max(horizon);
        if window.busy == 0.0 {
            break;
        }
    }
    horizon
}

/// Tiles `span` with NVML's windows and the holes between them.
fn stretches(observed: &Observed, span: Span) -> Vec<Stretch> {
    let windows = observed.windows;
    let mut stretches = Vec::new();
    let mut read = Vec::new();
    for index in span.overlapping(windows, |window| window.span) {
        let window = windows[index];
        if !window
            .span
            .overlapping(observed.missing, |&hole| hole)
            .is_empty()
        {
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
