//! What `PyTorch` said that a thread was doing.

use prost::{Enumeration, Message};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Enumeration)]
pub enum MarkKind {
    Unknown = 0,
    /// Of `record_function`, whether `PyTorch`'s own or the user's.
    Range = 1,
    Backward = 2,
    /// The process made too many ranges, and they were not watched.
    RangesOff = 3,
    /// The same for backward passes.
    BackwardOff = 4,
    /// `whyidle.step()`: a step ended at this moment.
    Step = 5,
}

#[derive(Clone, PartialEq, Message)]
pub struct Mark {
    #[prost(uint32, tag = "1")]
    pub tid: u32,
    #[prost(uint32, tag = "2")]
    pub pid: u32,
    #[prost(uint64, tag = "3")]
    pub start: u64,
    #[prost(uint64, tag = "4")]
    pub duration_ns: u64,
    #[prost(enumeration = "MarkKind", tag = "5")]
    pub kind: i32,
    /// Its first [`Mark::LONGEST_NAME`] bytes.
    #[prost(string, tag = "6")]
    pub name: String,
    /// It was still going on. A later record with the same thread, start, kind and name replaces it.
    #[prost(bool, tag = "7")]
    pub unfinished: bool,
    /// In the step, or 0 if the job did not say.
    #[prost(uint64, tag = "8")]
    pub samples: u64,
}

impl Mark {
    pub const LONGEST_NAME: usize = 95;

    /// As people type it: in any letter case. The profiler's schedule numbers its `ProfilerStep#7`.
    pub fn is_called(&self, name: &str) -> bool {
        let unnumbered = self
            .name
            .trim_end_matches(|letter: char| letter.is_ascii_digit());
        let spellings = [Some(self.name.trim()), unnumbered.strip_suffix('#')];
        spellings
            .into_iter()
            .flatten()
            .any(|own| !name.is_empty() && own.eq_ignore_ascii_case(name))
    }
}
