//! Where the job's running threads are in native code, if `perf_event_open` is allowed.

use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;
use perf_event::data::Record;
use perf_event::events::Software;
use perf_event::{Builder, Clock, SampleFlag, Sampler};

use crate::recording::CpuSample;

/// As for the probes' timer.
const PERIOD_NS: u64 = 10_103_000;
/// Two seconds of one CPU's samples.
const BUFFER_BYTES: usize = 8192;

pub struct CpuSamples(Vec<Sampler>);

impl CpuSamples {
    /// Of the programs that the calling thread goes on to start. It is empty where that is refused.
    pub fn open() -> Self {
        let mask = sched_getaffinity(Pid::from_raw(0)).unwrap_or_default();
        let cpus = (0..CpuSet::count()).filter(|&cpu| mask.is_set(cpu) == Ok(true));
        let on_cpu = |cpu| {
            Builder::new(Software::CPU_CLOCK)
                .observe_self()
                .one_cpu(cpu)
                .inherit(true)
                .enable_on_exec(true)
                .sample_period(PERIOD_NS)
                .sample(SampleFlag::IP | SampleFlag::TID | SampleFlag::TIME)
                .clockid(Clock::MONOTONIC)
                .build()?
                .sampled(BUFFER_BYTES)
        };
        Self(
            cpus.map(on_cpu)
                .collect::<Result<_, _>>()
                .unwrap_or_default(),
        )
    }

    pub fn drain(&mut self, samples: &mut Vec<CpuSample>) {
        for sampler in &mut self.0 {
            while let Some(record) = sampler.next_record() {
                if let Ok(Record::Sample(sample)) = record.parse_record() {
                    samples.push(CpuSample {
                        tid: sample.tid().unwrap_or(0),
                        pid: sample.pid().unwrap_or(0),
                        time: sample.time().unwrap_or(0),
                        address: sample.ip().unwrap_or(0),
                        ..CpuSample::default()
                    });
                }
            }
        }
    }
}
