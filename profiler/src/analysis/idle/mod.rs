//! When was the GPU idle? NVML says how much, the launches say when. See `docs/method.md`.

mod fit;
mod queue;
mod rests;
mod signals;

use super::report::Method;
use crate::timeline::{
    DriverWait, Launch, MILLISECOND, Nanos, SECOND, Span, ThreadId, Threads, Window,
};
use fit::Stretch;
pub use rests::estimate_between;
use signals::Signals;

/// Launches closer together than this are one burst.
const SILENCE: Nanos = MILLISECOND;
/// Gaps that end this close together are explained as one.
const RAPID: Nanos = MILLISECOND / 4;
const LONGEST_FOLDED: Nanos = 4 * MILLISECOND;
/// Long enough for NVML's windows to say what happened in it.
const SHORTEST_EDGE: Nanos = SECOND / 2;

/// The GPU was idle, and then `thread` launched a kernel.
#[derive(Clone, Copy, Debug)]
pub struct Gap {
    pub span: Span,
    pub thread: ThreadId,
    /// The launch came hard on the heels of the one before.
    pub within_burst: bool,
    /// Less than 1 where it stands for many tiny gaps.
    pub idle_share: f64,
}

impl Gap {
    pub fn new(span: Span, thread: ThreadId) -> Self {
        Self {
            span,
            thread,
            within_burst: false,
            idle_share: 1.0,
        }
    }

    pub fn idle_nanos(&self) -> f64 {
        self.span.len() as f64 * self.idle_share
    }

    /// Gives false unless the two are close enough to have the same cause.
    fn fold_in(&mut self, next: &Self) -> bool {
        let span = Span::new(self.span.start, next.span.end);
        let is_alike = self.within_burst
            && self.thread == next.thread
            && next.span.end - self.span.end < RAPID
            && span.len() < LONGEST_FOLDED;
        if is_alike {
            self.idle_share = (self.idle_nanos() + next.idle_nanos()) / span.len() as f64;
            self.span = span;
        }
        is_alike
    }
}

pub struct Idle {
    pub method: Method,
    /// From the first step, or else the first launch, to the end of the last kernel.
    pub window: Span,
    /// The parts of the window about which nothing is known.
    pub excluded: Vec<Span>,
    pub gaps: Vec<Gap>,
    /// Where only NVML says how much was idle, and no launch says when.
    pub unprobed: Vec<Window>,
    /// Busy time that NVML reported and no launch accounts for.
    pub foreign_work: Nanos,
    pub without_nvml: Vec<Span>,
}

impl Idle {
    pub fn of(method: Method, window: Span) -> Self {
        Self {
            method,
            window,
            excluded: Vec::new(),
            gaps: Vec::new(),
            unprobed: Vec::new(),
            foreign_work: 0,
            without_nvml: Vec::new(),
        }
    }

    /// With nothing to go by but these windows.
    pub fn of_windows(window: Span, windows: &[Window], missing: &[Span]) -> Self {
        let inside = windows[window.overlapping(windows, |each| each.span)].iter();
        let sound = inside.filter(|each| !each.span.meets(missing));
        let unprobed: Vec<_> = sound
            .map(|each| Window {
                span: each.span.clip(window),
                ..*each
            })
            .collect();
        let excluded = window.without(&Span::union(unprobed.iter().map(|each| each.span)));
        Self {
            without_nvml: excluded.clone(),
            excluded,
            unprobed,
            ..Self::of(Method::NvmlAlone, window)
        }
    }

    /// Moves the window's start. Time that it gains had no work yet.
    pub fn open_at(&mut self, start: Nanos, trainer: ThreadId) {
        let gained = Span::new(start, self.window.start);
        let window = Span::new(start, self.window.end);
        self.window = window;
        self.gaps.insert(0, Gap::new(gained, trainer));
        let clip = |span: &mut Span| {
            *span = span.clip(window);
            !span.is_empty()
        };
        self.gaps.retain_mut(|gap| clip(&mut gap.span));
        self.unprobed.retain_mut(|each| clip(&mut each.span));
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
            .map(|(edge, thread)| {
                (
                    Span::new(edge.start.max(observed.known_from), edge.end),
                    thread,
                )
            })
            .into_iter()
            .filter(|(edge, _)| edge.len() >= SHORTEST_EDGE)
        {
            let windows =
                observed.windows[edge.overlapping(observed.windows, |window| window.span)].iter();
            let (read, idle) = windows.fold((0, 0.0), |(read, idle), window| {
                let inside = window.span.clip(edge).len();
                (read + inside, idle + (1.0 - window.busy) * inside as f64)
            });
            if read * 2 < edge.len() || edge.meets(observed.missing) {
                continue;
            }
            let idle = (idle / read as f64 * edge.len() as f64) as Nanos;
            let span = Span::new(edge.end - idle, edge.end).clip(edge);
            self.gaps
                .extend((idle > 0).then_some(Gap::new(span, thread)));
            self.window = Span::new(
                self.window.start.min(edge.start),
                self.window.end.max(edge.end),
            );
        }
        self.gaps.sort_by_key(|gap| gap.span);
    }
}

/// What one GPU was given, and what NVML made of it.
#[derive(Clone, Copy)]
pub struct Observed<'a> {
    pub threads: &'a Threads,
    pub launches: &'a [Launch],
    pub waits: &'a [DriverWait],
    pub windows: &'a [Window],
    pub missing: &'a [Span],
    pub known_from: Nanos,
    pub recorded_until: Nanos,
}

/// Gives nothing without a launch.
fn estimate(observed: &Observed) -> Option<Idle> {
    let (first, last) = (observed.launches.first()?, observed.launches.last()?);
    let signals = Signals::new(observed);
    let horizon = horizon(observed, last.time.max(signals.held_until()));
    let stretches = stretches(
        observed,
        Span::new(first.time.max(observed.known_from), horizon),
    );
    let fitted = fit::fit(&signals, &stretches, observed.launches.len());

    let after_last_launch = fitted.idle_before[observed.launches.len()] as Nanos;
    let window = Span::new(first.time, (horizon - after_last_launch).max(last.time));
    let unread = stretches.iter().filter(|stretch| stretch.busy.is_none());
    let unread = Span::union(unread.map(|stretch| stretch.span.clip(window)));

    let has_nvml = stretches.iter().any(|stretch| stretch.busy.is_some());
    let probes_suffice = signals.cost_by_waits().is_some();
    let unknowable = unread
        .iter()
        .copied()
        .filter(|span| !probes_suffice && span.len() > SECOND);
    let missing = observed.missing.iter().map(|span| span.clip(window));
    let excluded = Span::union(unknowable.chain(missing));

    let mut gaps: Vec<Gap> = Vec::new();
    for (pair, &idle) in observed.launches.windows(2).zip(&fitted.idle_before[1..]) {
        let (before, launch) = (pair[0], pair[1]);
        let idle = Span::new((launch.time - idle as Nanos).max(before.time), launch.time);
        let gap = |span| Gap {
            within_burst: launch.time - before.time < SILENCE,
            ..Gap::new(span, launch.thread)
        };
        if idle.meets(&excluded) {
            gaps.extend(idle.without(&excluded).into_iter().map(gap));
        } else if !idle.is_empty() && !gaps.last_mut().is_some_and(|last| last.fold_in(&gap(idle)))
        {
            gaps.push(gap(idle));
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
        if window.span.meets(observed.missing) {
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
