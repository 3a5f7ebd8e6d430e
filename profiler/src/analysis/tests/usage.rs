//! When a GPU was held, at work or throttled, which NVML is asked only now and then.

use super::live::watch;
use super::script::START;
use super::*;
use crate::analysis::findings::LeakKind;
use crate::recording::{GpuActivity, GpuReadings, Reading};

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

#[test]
fn throttling_costs_a_part_of_the_busy_time_wherever_the_readings_fall() {
    const THERMAL: u64 = 0x20;
    for offset in [100, 700] {
        let mut script = Script::default();
        for _ in 0..20 {
            script.step(ms(400), true);
            script.sleep(TRAINER, ms(600));
        }
        let mut records = script.finish();
        let each_second = |value| {
            let times = (0..22).map(|second| ms(1000 * second + offset));
            times.map(|time| Reading { time, value }).collect()
        };
        records.gpus[0].clock_events = each_second(THERMAL);
        records.gpus[0].clock_speeds = each_second(750);
        let leaks = report_on(records).leaks;
        let lost = leaks.iter().find(|each| each.leak == LeakKind::Throttling);
        assert_near(lost.map_or(0.0, |each| each.gpu_seconds), 2.0, 0.1);
    }
}

#[test]
fn a_reading_of_activity_that_outlasts_the_job_counts_whole() {
    let mut script = Script::default();
    script.step(ms(1000), true);
    let mut records = script.finish();
    records.gpus[0].activity.push(GpuActivity {
        from: START,
        to: START + ms(2000),
        multiprocessors: Some(40.0),
        ..GpuActivity::default()
    });
    let report = report_on(records);
    let share = report.gpus[0].utilization.sm_activity.share.unwrap();
    assert_near(share * report.job.duration_s, 0.8, 0.01);
}
