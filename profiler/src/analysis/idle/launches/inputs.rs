//! What the queue model works from.

use crate::timeline::{DriverWait, Launch, Nanos, Ordering, Span, Threads, Window};

/// What one GPU was given, and what NVML made of it.
#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub threads: &'a Threads,
    pub launches: &'a [Launch],
    pub waits: &'a [DriverWait],
    pub orderings: &'a [Ordering],
    pub windows: &'a [Window],
    pub missing: &'a [Span],
    pub known_from: Nanos,
    pub recorded_until: Nanos,
}
