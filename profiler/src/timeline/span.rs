//! Times and stretches of time.

pub type Nanos = i64;

pub const MICROSECOND: Nanos = 1000;
pub const MILLISECOND: Nanos = 1000 * MICROSECOND;
pub const SECOND: Nanos = 1000 * MILLISECOND;

/// Caps a recorded time or duration at some nine years, so that sums of a few cannot overflow.
pub fn time(recorded: u64) -> Nanos {
    recorded.min(1 << 58) as Nanos
}

pub fn seconds(nanos: Nanos) -> f64 {
    nanos as f64 / SECOND as f64
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    pub start: Nanos,
    pub end: Nanos,
}

impl Span {
    /// Empty if the end comes first.
    pub fn new(start: Nanos, end: Nanos) -> Self {
        Self {
            start,
            end: end.max(start),
        }
    }

    /// One nanosecond, so that a moment can be sought among spans.
    pub fn at(moment: Nanos) -> Self {
        Self::new(moment, moment + 1)
    }

    pub fn len(self) -> Nanos {
        self.end - self.start
    }

    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    pub fn clip(self, to: Self) -> Self {
        Self::new(self.start.max(to.start), self.end.min(to.end))
    }

    pub fn contains(self, moment: Nanos) -> bool {
        (self.start..self.end).contains(&moment)
    }

    /// `others` must be sorted and disjoint.
    pub fn meets(self, others: &[Self]) -> bool {
        !self.overlapping(others, |&other| other).is_empty()
    }

    /// Sorted, disjoint and not empty.
    pub fn union(spans: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut spans: Vec<_> = spans.into_iter().filter(|span| !span.is_empty()).collect();
        // They mostly come in sorted runs, which this sort merges.
        spans.sort_by_key(|span| span.start);
        spans.dedup_by(|next, kept| {
            let touches = next.start <= kept.end;
            if touches {
                kept.end = kept.end.max(next.end);
            }
            touches
        });
        spans
    }

    /// The indices of the items that overlap this span. They must be sorted and disjoint.
    pub fn overlapping<T>(
        self,
        items: &[T],
        span_of: impl Fn(&T) -> Self,
    ) -> std::ops::Range<usize> {
        let first = items.partition_point(|item| span_of(item).end <= self.start);
        // Mostly only a few overlap, so the end is sought from the first outwards.
        let (rest, is_before_end) = (&items[first..], |item: &T| span_of(item).start < self.end);
        let mut reach = 1;
        while rest.get(reach).is_some_and(is_before_end) {
            reach *= 2;
        }
        first..first + rest[..reach.min(rest.len())].partition_point(is_before_end)
    }

    /// What is left outside `holes`, which must be sorted and disjoint.
    pub fn without(self, holes: &[Self]) -> Vec<Self> {
        let mut parts = Vec::new();
        let mut start = self.start;
        for hole in &holes[self.overlapping(holes, |&hole| hole)] {
            parts.push(Self::new(start, hole.start));
            start = hole.end;
        }
        parts.push(Self::new(start, self.end));
        parts.retain(|part| !part.is_empty());
        parts
    }

    pub fn total(spans: &[Self]) -> Nanos {
        spans.iter().map(|span| span.len()).sum()
    }
}
