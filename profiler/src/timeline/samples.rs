//! Each thread's samples of native and Python code, in order of time.

use foldhash::HashMap;

use super::catalog::Catalog;
use super::segment::{Activity, ThreadId};
use super::span::{Nanos, Span, time};
use super::threads::Threads;
use crate::recording::{Batch, CpuSample, PythonSample};

pub type Series<T> = [(Nanos, T)];

pub struct Samples {
    cpu: HashMap<ThreadId, Vec<(Nanos, CpuSample)>>,
    python: HashMap<ThreadId, Vec<(Nanos, PythonSample)>>,
}

impl Samples {
    pub(super) fn new(records: &Batch, threads: &Threads, catalog: &Catalog) -> Self {
        let mut python = by_thread(&records.python_samples, threads, |sample| {
            (sample.tid, sample.time)
        });
        for (&id, series) in &mut python {
            drop_torn(series, catalog);
            series.retain_mut(|(moment, sample)| match threads[id].segments_in(Span::at(*moment)) {
                [segment] if sample.is_repeat => matches!(segment.activity, Activity::Blocked(_)),
                // A preempted thread, often preempted by the sampler itself, is where it last ran.
                [segment] if matches!(segment.activity, Activity::Queued(queue) if queue.preempted) => {
                    *moment = segment.span.start - 1;
                    true
                }
                _ => true,
            });
        }
        Self {
            cpu: by_thread(&records.cpu_samples, threads, |sample| {
                (sample.tid, sample.time)
            }),
            python,
        }
    }

    pub fn cpu(&self, thread: ThreadId) -> &Series<CpuSample> {
        self.cpu.get(&thread).map_or(&[], Vec::as_slice)
    }

    pub fn python(&self, thread: ThreadId) -> &Series<PythonSample> {
        self.python.get(&thread).map_or(&[], Vec::as_slice)
    }

    pub fn cpu_in(&self, thread: ThreadId, span: Span) -> &Series<CpuSample> {
        within(self.cpu(thread), span)
    }

    pub fn python_in(&self, thread: ThreadId, span: Span) -> &Series<PythonSample> {
        within(self.python(thread), span)
    }
}

fn within<T>(series: &Series<T>, span: Span) -> &Series<T> {
    &series[span.overlapping(series, |&(time, _)| Span::at(time))]
}

fn by_thread<T: Copy>(
    samples: &[T],
    threads: &Threads,
    key: fn(&T) -> (u32, u64),
) -> HashMap<ThreadId, Vec<(Nanos, T)>> {
    let mut series: HashMap<ThreadId, Vec<(Nanos, T)>> = HashMap::default();
    for sample in samples {
        let (tid, moment) = key(sample);
        let moment = time(moment);
        let Some(id) = threads.find(tid, moment) else {
            continue;
        };
        series.entry(id).or_default().push((moment, *sample));
    }
    for samples in series.values_mut() {
        samples.sort_by_key(|&(moment, _)| moment);
    }
    series
}

/// A stack that is read while it changes may lack its outer frames, and with them its meaning.
fn drop_torn(series: &mut Vec<(Nanos, PythonSample)>, catalog: &Catalog) {
    const ROOTS: [&str; 3] = ["<module>", "_bootstrap", "_run_module_as_main"];
    const NEIGHBOURS: usize = 16;
    let has_root = |(_, sample): &(Nanos, PythonSample)| {
        let outermost = catalog.outermost_frame(sample.stack);
        outermost.is_some_and(|frame| ROOTS.iter().any(|root| frame.function.ends_with(root)))
    };
    let is_whole: Vec<_> = series.iter().map(has_root).collect();
    let mut keeps = (0..is_whole.len()).map(|index| {
        let (before, after) = is_whole.split_at(index);
        let lies_between = before.iter().rev().take(NEIGHBOURS).any(|&whole| whole)
            && after.iter().take(NEIGHBOURS + 1).any(|&whole| whole);
        is_whole[index] || !lies_between
    });
    series.retain(|_| keeps.next().unwrap_or(true));
}
