//! When a GPU counts as held, although NVML lists its processes only now and then.

use super::live::watch;
use super::script::START;
use super::*;
use crate::recording::GpuReadings;

/// Idle for 2.1 s, then at work for 10 s. Each list is made at one of these milliseconds.
fn job(lists: impl Iterator<Item = u64>, is_listed: bool) -> Batch {
    let mut script = Script::default();
    script.sleep(TRAINER, ms(2100));
    for _ in 0..200 {
        script.run(TRAINER, ms(30));
        script.step(ms(20), true);
    }
    let mut records = script.finish();
    let uuid = records.gpus[0].uuid.clone();
    records.gpus.extend(lists.map(|after| GpuReadings {
        uuid: uuid.clone(),
        listed_at: START + ms(after),
        pids: Vec::from_iter((is_listed && after > 2100).then_some(TRAINER)),
        ..GpuReadings::default()
    }));
    records
}

#[test]
fn a_gpu_is_held_from_its_first_work_whenever_its_process_is_listed() {
    for (interval, is_listed) in [(1000, true), (5000, true), (1000, false)] {
        let lists = || (0..=12_000).step_by(interval);
        let report = report_on(job(lists(), is_listed));
        let share = report.gpus[0].utilization.allocated.share.unwrap();
        assert_near((1.0 - share) * report.job.duration_s, 2.0, 0.15);
        // The node is watched from a second before the job starts.
        assert_near(watch(job(lists(), is_listed)).0.unallocated, 3.0, 0.15);
    }
}
