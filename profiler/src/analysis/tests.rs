//! The analysis on made-up recordings, where the truth is exact.

mod big_nodes;
mod causes;
mod contenders;
mod duty_cycle;
mod excerpts;
mod live;
mod script;
mod steal;
mod steps;
mod streams;
mod usage;
mod wakers;

use proptest::collection::vec;
use proptest::prelude::*;
use prost::Message;

use super::aggregate::Fix;
use super::classify::Cause;
use super::findings::{GpuReport, Verdict};
use super::idle::{Gap, Method};
use super::topology::Topology;
use crate::recording::{
    Batch, Excerpt, Loss, Operation, Party, PythonFrame, PythonSample, PythonStack, Target,
};
use crate::report::{Report, analyse};
use crate::testing::seeded;
use crate::timeline::Timeline;
use script::{FEEDER, Script, TRAINER, WORKER, ms};

fn report_on(records: Batch) -> Report {
    let mut whole = Some(Excerpt::from(records));
    analyse(|| whole.take().unwrap(), None).0
}

fn share(gpu: &GpuReport, cause: Cause) -> f64 {
    let found = gpu.causes.iter().find(|each| each.cause == cause);
    found.map_or(0.0, |each| each.seconds) / gpu.idle_s.unwrap()
}

#[track_caller]
fn assert_near(actual: f64, expected: f64, tolerance: f64) {
    assert!(
        (actual - expected).abs() <= tolerance,
        "{actual} is not {expected}"
    );
}

/// A stack of one frame, at line 7.
fn add_stack(records: &mut Batch, id: u32, file: &str, function: &str) {
    records.python_frames.push(PythonFrame {
        id,
        function: function.to_owned(),
        file: file.to_owned(),
        line: 7,
    });
    records.python_stacks.push(PythonStack {
        id,
        frames: vec![id],
    });
}

/// For each batch the worker sleeps and computes, and a feeder passes the result to the trainer.
fn starved(batches: &[(u64, u64)], step: u64, synchronizes: bool, slice: u64) -> Script {
    let mut script = Script::default();
    for &(sleep, compute) in batches {
        script.sleep(WORKER, ms(sleep));
        script.run(WORKER, ms(compute));
        script.wait_for(FEEDER, WORKER, Target::Futex, None);
        script.run(FEEDER, 20_000);
        script.wait_for(TRAINER, FEEDER, Target::Pipe, Some(ms(slice)));
        script.step(ms(step), synchronizes);
    }
    script
}

#[test]
fn a_gap_takes_its_mix_from_the_whole_batch_through_relays_and_time_outs() {
    for synchronizes in [true, false] {
        let report = report_on(starved(&[(60, 40); 50], 70, synchronizes, 8).finish());
        let gpu = &report.gpus[0];
        assert_near(gpu.idle_s.unwrap() / gpu.window_s, 0.30, 0.01);
        assert_near(share(gpu, Cause::PipelineWait), 0.6, 0.02);
        assert_near(share(gpu, Cause::PipelinePreprocess), 0.4, 0.02);
        assert_eq!(
            gpu.path,
            ["trainer (trainer)", "feeder", "worker", "a sleep"]
        );
        assert_eq!(report.capture.warnings, [""; 0]);
    }
}

#[test]
fn a_cause_that_has_ended_does_not_colour_what_follows() {
    let batches = [[(100, 0); 30], [(0, 100); 30]].concat();
    let report = report_on(starved(&batches, 20, true, 5000).finish());
    assert_near(share(&report.gpus[0], Cause::PipelineWait), 0.5, 0.02);
}

/// Without a sample, whyidle does not take it for Python.
fn with_python_in_the_worker(mut records: Batch) -> Batch {
    records.python_samples.push(PythonSample {
        tid: WORKER,
        time: script::START + 1,
        ..PythonSample::default()
    });
    records
}

#[test]
fn a_feeder_that_a_wait_hid_counts_in_the_gain_of_removing_that_wait() {
    let mut script = Script::default();
    for _ in 0..200 {
        script.sleep(WORKER, ms(20));
        script.run(WORKER, ms(9));
        script.wait_for(FEEDER, WORKER, Target::Futex, None);
        script.run(FEEDER, ms(3) / 2);
        script.wait_for(TRAINER, FEEDER, Target::Pipe, None);
        script.step(ms(4), true);
    }
    let native = script.finish();
    for (records, batch_ms) in [
        (with_python_in_the_worker(native.clone()), 10.5),
        (native, 9.0),
    ] {
        let report = report_on(records);
        let mut forecasts = report.gpus[0].forecasts.iter();
        let found = forecasts.find(|each| each.fix == Fix::Remove(Cause::PipelineWait));
        assert_near(found.unwrap().speedup, 29.0 / batch_ms, 0.1);
    }
}

#[test]
fn a_workers_first_batch_is_not_blamed_for_the_wait_for_its_second() {
    let mut records = starved(&[(60, 40); 10], 20, true, 5000).finish();
    let first_ready = script::START + ms(100);
    let feeder = records.tasks.iter_mut().find(|task| task.tid == FEEDER);
    feeder.unwrap().time = first_ready;
    records
        .turns
        .retain(|turn| turn.tid != FEEDER || turn.start >= first_ready);
    let report = report_on(with_python_in_the_worker(records));
    assert_near(share(&report.gpus[0], Cause::PipelineRestart), 0.0, 0.0);
}

#[test]
fn a_wake_up_from_an_interrupt_is_not_followed() {
    let mut script = Script::default();
    for _ in 0..50 {
        script.run(WORKER, ms(60));
        script.block(
            TRAINER,
            ms(40),
            Operation::Futex,
            Target::Futex,
            Some(ms(40)),
            (Party::Interrupt, 0),
        );
        script.step(ms(20), false);
    }
    let report = report_on(script.finish());
    assert_eq!(report.gpus[0].verdict, Verdict::Starved(Cause::TrainerWait));
    assert_near(share(&report.gpus[0], Cause::PipelinePreprocess), 0.0, 0.0);
}

#[test]
fn what_was_lost_is_unknown_and_is_not_spread_over_the_rest() {
    let whole = starved(&[(0, 100); 40], 20, true, 5000).finish();
    let half_time = script::START + ms(2000);

    let mut without_turns = whole.clone();
    without_turns
        .turns
        .retain(|turn| turn.tid != WORKER || !(script::START..half_time).contains(&turn.start));
    let mut with_a_loss = whole;
    with_a_loss.losses.push(Loss {
        from: 0,
        to: half_time,
        events: 9,
    });
    for records in [without_turns, with_a_loss] {
        assert_near(
            share(&report_on(records).gpus[0], Cause::Unknown),
            0.5,
            0.04,
        );
    }
}

#[test]
fn with_silent_probes_nvml_and_the_threads_still_give_an_answer() {
    let mut records = starved(&[(0, 100); 40], 20, true, 5000).finish();
    records.cuda_calls.clear();
    let report = report_on(records);
    let gpu = &report.gpus[0];
    assert_eq!(
        (gpu.method, gpu.verdict),
        (
            Method::NvmlAlone,
            Verdict::Starved(Cause::PipelinePreprocess)
        )
    );
    assert_near(gpu.idle_s.unwrap() / gpu.window_s, 0.8, 0.01);
    assert!(report.capture.warnings[0].contains("silent"));
}

#[test]
fn without_return_probes_the_verdict_stands() {
    let mut records = starved(&[(0, 100); 40], 20, true, 5000).finish();
    records
        .cuda_calls
        .retain(|call| call.call() != crate::recording::Call::Return);
    let report = report_on(records);
    assert_near(share(&report.gpus[0], Cause::PipelinePreprocess), 1.0, 0.02);
}

fn assert_fits_window(report: &Report) {
    for gpu in &report.gpus {
        let idle_s = gpu.idle_s.unwrap_or(0.0);
        assert!(
            (0.0..=gpu.window_s * 1.000_001).contains(&idle_s),
            "{gpu:?}"
        );
        assert!(gpu.causes.iter().all(|cause| cause.seconds > 0.0));
    }
}

/// What the `idle` stage found, before any cause was sought.
fn measured_idle_s(records: Batch) -> f64 {
    let excerpt = Excerpt::from(records);
    let timeline = Timeline::new(&excerpt);
    let topology = Topology::of(&timeline, true);
    let stepped = super::steps::find(topology.devices().next().unwrap()).unwrap();
    let idle = super::idle::measure(stepped, super::classify::trainer_time)
        .unwrap()
        .idle;
    let unprobed = idle
        .unprobed
        .iter()
        .map(|each| (1.0 - each.busy) * each.span.len() as f64);
    idle.gaps
        .iter()
        .map(Gap::idle_nanos)
        .chain(unprobed)
        .sum::<f64>()
        / 1e9
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn causes_add_up_to_the_true_idle_time(
        batches in vec((0..150u64, 1..150u64), 40..60),
        step in 5..120u64,
        synchronizes: bool,
        has_launches: bool,
        slice in 7..200u64,
        dropped in vec(any::<prop::sample::Index>(), 0..20),
    ) {
        let script = starved(&batches, step, synchronizes, slice);
        let true_idle_s = script.true_idle_s();
        let mut records = script.finish();
        for index in dropped {
            records.turns.remove(index.index(records.turns.len()));
        }
        records.cuda_calls.retain(|_| has_launches);
        let measured_s = measured_idle_s(records.clone());
        let report = report_on(records);
        assert_fits_window(&report);
        let gpu = &report.gpus[0];
        let causes: f64 = gpu.causes.iter().map(|cause| cause.seconds).sum();
        assert_near(causes, measured_s, 1e-6);
        // NVML alone does not see the window's ends.
        let ends_s = if has_launches { 0.0 } else { 0.6 };
        assert_near(causes, true_idle_s, 0.01 * gpu.window_s + ends_s);
    }
}

proptest! {
    #![proptest_config(seeded(1500))]

    /// A checksum shows that a chunk is as it was written, not that its writer was sane.
    #[test]
    fn idle_time_fits_the_window_whatever_the_records_say(
        changes in vec((any::<prop::sample::Index>(), any::<u8>()), 1..12),
        extreme in prop_oneof![Just(0), Just(u64::MAX), Just(1 << 62), any::<u64>()],
        place: prop::sample::Index,
    ) {
        let mut records = starved(&[(30, 30); 8], 20, true, 9).finish();
        let mut encoded = records.encode_to_vec();
        for (index, byte) in changes {
            let index = index.index(encoded.len());
            let before = std::mem::replace(&mut encoded[index], byte);
            match Batch::decode(&encoded[..]) {
                Ok(changed) => records = changed,
                Err(_) => encoded[index] = before,
            }
        }
        let Batch { turns, cuda_calls, coverage, ends, .. } = &mut records;
        let mut numbers: Vec<&mut u64> = Vec::new();
        numbers.extend(turns.iter_mut().take(9).flat_map(|turn| [&mut turn.start, &mut turn.blocked_ns]));
        numbers.extend(cuda_calls.iter_mut().take(9).map(|call| &mut call.time));
        numbers.extend(coverage.iter_mut().map(|chunk| &mut chunk.to));
        numbers.extend(ends.iter_mut().map(|end| &mut end.time));
        let index = place.index(numbers.len());
        *numbers[index] = extreme;
        assert_fits_window(&report_on(records));
    }
}
