//! How much of the analysis a report needs.

/// What is kept beside the causes, from least to most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Keep {
    /// For a live view of a node.
    Causes,
    /// Also what a report on one job needs: savings, and the pauses between its trainers.
    Report,
    /// Also the largest piece of each interval, and when each step was.
    Pieces,
}
