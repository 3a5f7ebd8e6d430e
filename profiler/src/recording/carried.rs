//! The few fleeting records that later excerpts of a recording still need: who has launched, in which
//! context, and on which GPU, and how the steps went.

use std::collections::BTreeMap;

use super::recent_marks::RecentMarks;
use super::{Batch, Call, CudaCall, GpuReadings, Reading};

#[derive(Default)]
pub struct Carried {
    /// By thread and kind, and then by subject for the first choice of each context and device.
    calls: BTreeMap<(u32, i32, Option<u64>), CudaCall>,
    gpus: BTreeMap<String, GpuReadings>,
    pub marks: RecentMarks,
}

impl Carried {
    pub fn learn(&mut self, chunk: &Batch) {
        self.marks.learn(&chunk.marks);
        let same_kind = |a: &CudaCall, b: &CudaCall| (a.tid, a.call) == (b.tid, b.call);
        for run in chunk.cuda_calls.chunk_by(same_kind) {
            let last = run[run.len() - 1];
            if matches!(last.call(), Call::Launch | Call::SetContext) {
                self.calls.insert((last.tid, last.call, None), last);
            }
            if matches!(last.call(), Call::SetContext | Call::RetainDevice) {
                for call in run {
                    self.calls
                        .entry((call.tid, call.call, Some(call.function)))
                        .or_insert(*call);
                }
            }
        }
        for readings in &chunk.gpus {
            let gpu = self
                .gpus
                .entry(readings.uuid.clone())
                .or_insert_with(|| GpuReadings {
                    uuid: readings.uuid.clone(),
                    name: readings.name.clone(),
                    index: readings.index,
                    mig_index: readings.mig_index,
                    near_cpus: readings.near_cpus.clone(),
                    ..GpuReadings::default()
                });
            for &pid in &readings.pids {
                if let Err(position) = gpu.pids.binary_search(&pid) {
                    gpu.pids.insert(position, pid);
                }
            }
            let monitored = readings.activity.iter().map(|activity| Reading {
                time: activity.to,
                value: activity.busy.unwrap_or(0.0) as u64,
            });
            let all = readings
                .samples
                .iter()
                .chain(&readings.polls)
                .copied()
                .chain(monitored);
            if let Some(latest_work) = all
                .filter(|reading| reading.value > 0)
                .max_by_key(|reading| reading.time)
            {
                gpu.samples = vec![latest_work];
            }
        }
    }

    pub fn records(&self) -> Batch {
        Batch {
            cuda_calls: self.calls.values().copied().collect(),
            gpus: self.gpus.values().cloned().collect(),
            marks: self.marks.records(),
            ..Batch::default()
        }
    }
}
