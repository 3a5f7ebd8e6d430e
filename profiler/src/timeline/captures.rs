//! When a stream's calls went into a CUDA graph, and did not run.

use foldhash::HashMap;

use super::span::{Nanos, SECOND, Span, time};
use crate::recording::{Call, CudaCall};

/// Then its end is taken to have been lost.
const LONGEST: Nanos = 30 * SECOND;

/// By process and stream, in order.
#[derive(Default)]
pub struct Captures(HashMap<(u32, u64), Vec<Span>>);

impl Captures {
    /// A stream joins a capture by waiting for an event that was recorded in it.
    pub fn of(calls: &[CudaCall]) -> Self {
        use Call::{AwaitEvent, BeginCapture, EndCapture, RecordEvent};
        let mut captures = Self::default();
        if !calls.iter().any(|call| call.call() == BeginCapture) {
            return captures;
        }
        let mut calls: Vec<_> = calls
            .iter()
            .filter(|call| {
                matches!(
                    call.call(),
                    BeginCapture | EndCapture | RecordEvent | AwaitEvent
                )
            })
            .collect();
        calls.sort_by_key(|call| call.time);
        // Each capture is known by the stream that began it.
        let mut origins: HashMap<(u32, u64), u64> = HashMap::default();
        let mut of_events: HashMap<(u32, u64), Option<u64>> = HashMap::default();
        let mut members: HashMap<(u32, u64), Vec<u64>> = HashMap::default();
        for call in calls {
            let (stream, event) = ((call.pid, call.stream), (call.pid, call.function));
            let (moment, origin) = (time(call.time), origins.get(&stream).copied());
            let joined = match call.call() {
                BeginCapture => Some(call.stream),
                AwaitEvent if origin.is_none() => of_events.get(&event).copied().flatten(),
                RecordEvent => of_events.insert(event, origin).and(None),
                EndCapture => {
                    for member in members.remove(&stream).into_iter().flatten() {
                        origins.remove(&(call.pid, member));
                        captures.end((call.pid, member), moment);
                    }
                    None
                }
                _ => None,
            };
            if let Some(origin) = joined
                && (origin == call.stream || members.contains_key(&(call.pid, origin)))
            {
                origins.insert(stream, origin);
                members
                    .entry((call.pid, origin))
                    .or_default()
                    .push(call.stream);
                captures.end(stream, moment);
                let spans = captures.0.entry(stream).or_default();
                spans.push(Span::new(moment, moment + LONGEST));
            }
        }
        captures
    }

    fn end(&mut self, stream: (u32, u64), moment: Nanos) {
        if let Some(last) = self.0.get_mut(&stream).and_then(|spans| spans.last_mut()) {
            last.end = last.end.min(moment);
        }
    }

    pub fn hold(&self, call: &CudaCall) -> bool {
        let is_work = matches!(
            call.call(),
            Call::Launch | Call::Copy | Call::UnsizedCopy | Call::RecordEvent | Call::AwaitEvent
        );
        let spans = self.0.get(&(call.pid, call.stream));
        is_work && spans.is_some_and(|spans| Span::at(time(call.time)).meets(spans))
    }
}
