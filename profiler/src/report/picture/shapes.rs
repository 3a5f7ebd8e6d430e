//! What a picture is made of.

use crate::analysis::classify::Cause;
use crate::analysis::steps::Part;
use crate::timeline::{Nanos, Span};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Grain {
    /// Nothing but the stacks, and all of them.
    Stacks,
    /// Coarsened to fit a page that this many recordings share.
    Page(usize),
}

/// Times are nanoseconds from the start of the recording.
#[derive(Default)]
pub struct Picture {
    /// Its file, if there are several.
    pub recording: Option<String>,
    pub host: String,
    pub command: String,
    pub length: Nanos,
    pub gpus: Vec<GpuPicture>,
    pub lanes: Vec<Lane>,
    /// Threads that did not fit, which are the least blamed and least busy.
    pub lanes_left_out: usize,
    /// Only in the picture of an excerpt.
    pub wakes: Vec<WakeUp>,
}

#[derive(Default)]
pub struct GpuPicture {
    pub uuid: String,
    pub label: String,
    pub window: Span,
    pub startup: Span,
    pub idle: Idle,
    /// Those that the report lists.
    pub stalls: Vec<Stall>,
    pub steps: Vec<Step>,
    /// Each of `steps` is the slowest of this many.
    pub step_stride: usize,
    pub parts: Vec<(Span, Part)>,
    pub evaluations: Vec<Span>,
    pub typical: Option<TypicalStep>,
    pub python_stacks: Stacks,
    /// They were sampled at other moments than Python's.
    pub native_stacks: Stacks,
    pub histograms: Vec<Histogram>,
}

#[derive(Default)]
pub struct Idle {
    /// Sorted and disjoint.
    pub slices: Vec<Slice>,
    pub paths: Vec<Path>,
    /// Where no launch was watched: how much was idle is NVML's figure, and when is inferred.
    pub inferred: Vec<Span>,
}

pub struct Stall {
    pub span: Span,
    pub cause: Cause,
    pub chain: Vec<String>,
}

pub struct Step {
    /// From 0, as `--steps` counts.
    pub number: usize,
    pub span: Span,
    /// Without any evaluation in it.
    pub seconds: f64,
    pub idle_s: f64,
    /// Absent if it was healthy.
    pub cause: Option<Cause>,
}

/// In full detail, however long the run.
pub struct TypicalStep {
    pub step: Step,
    pub parts: Vec<(Span, Part)>,
    pub idle: Idle,
    /// The trainers', and then the loaders'.
    pub lanes: Vec<Lane>,
    pub lanes_left_out: usize,
}

/// Frames from the cause inwards, and the idle seconds under them.
pub type Stacks = Vec<(Vec<Frame>, f64)>;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Frame {
    pub name: String,
    pub is_users: bool,
}

/// One gap, or where there are too many, a stretch with several in it.
pub struct Slice {
    pub span: Span,
    /// It is one long gap, and the wait behind it was seen.
    pub is_stall: bool,
    /// Idle seconds, largest first.
    pub causes: Vec<(Cause, f64)>,
    /// The index of the path of its costliest part.
    pub path: Option<usize>,
}

#[derive(PartialEq, Eq, Hash, Clone)]
pub struct Path {
    pub cause: Cause,
    /// From the trainer to what was waited for.
    pub chain: Vec<String>,
    /// Innermost first.
    pub stack: Vec<String>,
}

pub struct Histogram {
    pub title: String,
    /// Each bucket's upper bound in seconds, and its count.
    pub buckets: Vec<(f64, u64)>,
}

pub struct Lane {
    pub pid: u32,
    pub tid: u32,
    pub name: String,
    pub process_name: String,
    /// Sorted and disjoint.
    pub runs: Vec<(Span, State)>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    Running,
    InDriver,
    Queued,
    Storage,
    Network,
    Sleeping,
    Waiting,
}

impl State {
    pub const ALL: [Self; 7] = [
        Self::Running,
        Self::InDriver,
        Self::Queued,
        Self::Storage,
        Self::Network,
        Self::Sleeping,
        Self::Waiting,
    ];

    /// Absent for the state that is left blank.
    pub fn colour(self) -> Option<&'static str> {
        [
            "#43ad6b", "#a5d6b5", "#f06a6a", "#4d9bf0", "#3fc1b0", "#f7c08a",
        ]
        .get(self as usize)
        .copied()
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::InDriver => "waiting for the GPU",
            Self::Queued => "waiting for a CPU",
            Self::Storage => "waiting for storage",
            Self::Network => "waiting for the network",
            Self::Sleeping => "sleeping",
            Self::Waiting => "waiting for a thread",
        }
    }
}

/// Between lanes, by index.
pub struct WakeUp {
    pub time: Nanos,
    pub from: usize,
    pub to: usize,
}
