//! A recording that is read in excerpts says what it says when it is read whole.

use std::collections::BTreeMap;

use super::*;
use crate::recording::{Chunks, Coverage, Cutter, GpuReadings, OffPeriod, Turn, Writer};
use crate::report::picture::Grain;

const SECOND: u64 = ms(1000);

/// As a recorder would write it: a chunk a second, with news of whatever is still going on.
pub fn chunks_of(mut records: Batch, news_every: u64) -> impl Iterator<Item = (Batch, Coverage)> {
    let mut chunks: BTreeMap<u64, Batch> = BTreeMap::new();
    let mut add =
        |time: u64, record: &dyn Fn(&mut Batch)| record(chunks.entry(time / SECOND).or_default());
    let (fleeting, end) = (records.take_fleeting(), records.ends.remove(0));
    for turn in fleeting.turns {
        let (stopped, woken) = (
            turn.start + turn.running_ns,
            turn.start + turn.running_ns + turn.blocked_ns,
        );
        for time in (turn.start..woken).step_by(news_every as usize).skip(1) {
            let so_far = Turn {
                running_ns: time.min(stopped) - turn.start,
                blocked_ns: time.saturating_sub(stopped),
                waker: Party::Nobody.into(),
                unfinished: true,
                ..turn
            };
            add(time, &|chunk| chunk.turns.push(so_far));
        }
        add(woken, &|chunk| chunk.turns.push(turn));
    }
    for call in fleeting.cuda_calls {
        add(call.time, &|chunk| chunk.cuda_calls.push(call));
    }
    for mark in fleeting.marks {
        add(mark.start + mark.duration_ns, &|chunk| {
            chunk.marks.push(mark.clone());
        });
    }
    for off in fleeting.off_periods {
        for to in (off.from..off.to.min(end.time)).step_by(SECOND as usize / 4) {
            add(to, &|chunk| {
                chunk.off_periods.push(OffPeriod {
                    to,
                    unfinished: true,
                    ..off
                });
            });
        }
        add(off.to.min(end.time), &|chunk| chunk.off_periods.push(off));
    }
    let gpu = GpuReadings {
        samples: Vec::new(),
        ..fleeting.gpus[0].clone()
    };
    for &sample in &fleeting.gpus[0].samples {
        add(sample.time.min(end.time), &|chunk| {
            chunk.gpus.push(GpuReadings {
                samples: vec![sample],
                ..gpu.clone()
            });
        });
    }
    for list in &fleeting.gpus[1..] {
        add(list.listed_at, &|chunk| chunk.gpus.push(list.clone()));
    }
    for task in std::mem::take(&mut records.tasks) {
        add(task.time, &|chunk| chunk.tasks.push(task.clone()));
    }
    add(end.time, &|chunk| chunk.ends.push(end));
    records.coverage.clear();
    chunks.first_entry().unwrap().into_mut().append(records);
    chunks.into_iter().map(|(second, chunk)| {
        let (from, to) = (second * SECOND, (second + 1) * SECOND);
        (chunk, Coverage { from, to })
    })
}

fn file_of(records: Batch) -> Vec<u8> {
    let mut file = Vec::new();
    let mut writer = Writer::new(&mut file).unwrap();
    for (mut chunk, coverage) in chunks_of(records, 4 * SECOND) {
        chunk.coverage.push(coverage);
        writer.append(chunk).unwrap();
    }
    file
}

#[track_caller]
pub fn assert_same_in_excerpts(records: Batch) -> Report {
    let [whole, report] = assert_same_totals(1, 6, records);
    let (expected, gpu) = (&whole.gpus[0], &report.gpus[0]);
    assert_eq!(gpu.forecasts.len(), expected.forecasts.len());
    for (forecast, expected) in gpu.forecasts.iter().zip(&expected.forecasts) {
        assert_eq!(forecast.fix, expected.fix);
        assert_near(forecast.speedup, expected.speedup, 0.03 * expected.speedup);
    }
    report
}

/// Gives the reports on the whole recording, and on at least `fewest` excerpts of about `bytes`.
#[track_caller]
fn assert_same_totals(bytes: usize, fewest: usize, records: Batch) -> [Report; 2] {
    let file = file_of(records);
    let [(whole, _), (report, count)] = [usize::MAX, bytes].map(|size| {
        let (mut chunks, mut cutter, mut count) =
            (Chunks::open(&file[..]).unwrap(), Cutter::default(), 0);
        let next_excerpt = || {
            count += 1;
            cutter.next(&mut chunks, size)
        };
        let (report, picture) = analyse(next_excerpt, Some(Grain::Page(1)));
        let slices = &picture.unwrap().gpus[0].idle.slices;
        let drawn = slices
            .iter()
            .flat_map(|slice| &slice.causes)
            .map(|cause| cause.1);
        assert_near(drawn.sum(), report.gpus[0].idle_s.unwrap(), 1e-6);
        (report, count)
    });
    assert!(count >= fewest, "{count} excerpts");
    let (expected, gpu) = (&whole.gpus[0], &report.gpus[0]);
    assert_eq!(
        (gpu.verdict, gpu.method, &gpu.path),
        (expected.verdict, expected.method, &expected.path)
    );
    assert_near(gpu.window_s, expected.window_s, 0.05);
    assert_eq!(report.capture.warnings, whole.capture.warnings);
    for each in expected.causes.iter().chain(&gpu.causes) {
        assert_near(
            gpu.seconds_of(each.cause),
            expected.seconds_of(each.cause),
            0.005 * gpu.window_s,
        );
    }
    let steps = |gpu: &GpuReport| {
        gpu.steps
            .as_ref()
            .map_or(0.0, |steps| steps.times.count as f64)
    };
    assert_near(steps(gpu), steps(expected), 0.02 * steps(expected));
    assert_fits_window(&report);
    [whole, report]
}

fn long_job() -> Batch {
    starved(&vec![(60, 40); 1200], 70, true, 5000).finish()
}

#[test]
fn causes_steps_and_forecasts_add_up_over_the_excerpts() {
    assert_eq!(
        assert_same_in_excerpts(long_job()).gpus[0].launches,
        4 * 1200
    );
    assert_same_in_excerpts(duty_cycle::with_duty_cycle(long_job()));
    assert_same_in_excerpts(Batch {
        cuda_calls: Vec::new(),
        ..long_job()
    });
}

#[test]
fn a_stall_that_outlasts_excerpts_counts_once_and_the_time_after_the_last_kernel_only_as_a_hang() {
    let ending_after = |seconds| {
        let mut script = starved(&[(0, 30); 500], 70, true, 5000);
        for pause in [60, seconds] {
            script.step(ms(70), true);
            script.sleep(TRAINER, pause * SECOND);
        }
        for helper in [WORKER, FEEDER] {
            script.wait_for(helper, TRAINER, Target::Pipe, None);
        }
        assert_same_in_excerpts(script.finish()).gpus.remove(0)
    };
    let gpu = ending_after(15);
    assert_near(gpu.idle_s.unwrap(), 60.0, 0.5);
    assert_near(gpu.stalls[0].seconds, 60.0, 0.5);
    assert!(gpu.hang.is_none());

    let gpu = ending_after(50);
    assert_near(gpu.idle_s.unwrap(), 110.0, 0.5);
    let hang = gpu.hang.unwrap();
    assert_eq!(hang.cause, Cause::TrainerWait);
    assert_near(hang.start_s, 95.2, 0.5);
    assert_near(hang.seconds, 50.0, 0.5);
}

proptest! {
    #![proptest_config(seeded(16))]

    #[test]
    fn a_recording_gives_the_same_totals_however_it_is_cut(
        batches in vec((0..300u64, 20..300u64), 250..350),
        step in 30..120u64,
        synchronizes: bool,
        has_launches: bool,
        bytes in 1..60_000usize,
    ) {
        let mut records = starved(&batches, step, synchronizes, 5000).finish();
        records.cuda_calls.retain(|_| has_launches);
        assert_same_totals(bytes, 2, records);
    }
}
