//! A device's idle time, as every estimator gives it.

use serde::{Deserialize, Serialize};

use crate::timeline::{MILLISECOND, Nanos, Span, ThreadId, Window};

/// Gaps that end this close together are explained as one.
const RAPID: Nanos = MILLISECOND / 4;
const LONGEST_FOLDED: Nanos = 4 * MILLISECOND;
/// How idle time was measured, best first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub enum Method {
    #[serde(rename = "trace")]
    Trace,
    #[serde(rename = "queue+nvml")]
    #[default]
    QueueFittedToNvml,
    #[serde(rename = "probes")]
    ProbesAlone,
    #[serde(rename = "nvml")]
    NvmlAlone,
    #[serde(rename = "cpu")]
    TrainersCpu,
    #[serde(rename = "none")]
    Unmeasured,
}

/// The GPU was idle, and then `thread` launched a kernel.
#[derive(Clone, Copy, Debug)]
pub struct Gap {
    pub span: Span,
    pub thread: ThreadId,
    /// The launch came hard on the heels of the one before.
    pub within_burst: bool,
    /// It is short, and the queue was empty because the host had waited for the GPU.
    pub after_sync: bool,
    /// Less than 1 where it stands for many tiny gaps.
    pub idle_share: f64,
    /// The kernel had been launched already, so the host is not to blame. Only a trace shows this.
    pub queued: Option<Queued>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Queued {
    BehindCopy,
    Unexplained,
}

impl Gap {
    pub fn new(span: Span, thread: ThreadId) -> Self {
        Self {
            span,
            thread,
            within_burst: false,
            after_sync: false,
            idle_share: 1.0,
            queued: None,
        }
    }

    pub fn idle_nanos(&self) -> f64 {
        self.span.len() as f64 * self.idle_share
    }

    /// Onto gaps that are in order.
    pub(super) fn append_to(self, gaps: &mut Vec<Self>) {
        if !self.span.is_empty() && !gaps.last_mut().is_some_and(|last| last.fold_in(&self)) {
            gaps.push(self);
        }
    }

    /// Gives false unless the two are close enough to have the same cause.
    fn fold_in(&mut self, next: &Self) -> bool {
        let span = Span::new(self.span.start, next.span.end);
        let is_alike = self.within_burst
            && (self.thread, self.queued) == (next.thread, next.queued)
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
}
