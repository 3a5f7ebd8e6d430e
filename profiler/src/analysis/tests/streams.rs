//! Streams, events, captures and kernels of unequal length.

use super::script::{Script, TRAINER, ms};
use super::{assert_near, report_on, share};
use crate::analysis::classify::Cause;
use crate::analysis::findings::GpuReport;
use crate::recording::{Batch, Call};

const EVENT: u64 = 0xe0;

fn repeated(steps: u64, mut step: impl FnMut(&mut Script, u64)) -> Script {
    let mut script = Script::default();
    (0..steps).for_each(|number| step(&mut script, number));
    script
}

fn gpu_of(records: Batch) -> GpuReport {
    report_on(records).gpus.remove(0)
}

#[test]
fn launches_during_a_capture_are_not_work_in_any_stream_that_joins_it() {
    let script = repeated(20, |script, _| {
        script.call_on(Call::BeginCapture, 2, 5, 0);
        script.call_on(Call::RecordEvent, 3, 5, EVENT);
        script.call_on(Call::AwaitEvent, 4, 6, EVENT);
        for stream in [5, 6] {
            script.call_on(Call::Launch, 0, stream, 1);
        }
        script.launch(7, 1, ms(10));
        script.call_on(Call::EndCapture, 5, 5, 0);
        script.launch(6, 1, ms(10));
        script.sleep(TRAINER, ms(50));
    });
    assert_eq!(gpu_of(script.finish()).launches, 40);
}

/// Without NVML, only the calls say when the GPU was busy.
#[test]
fn events_and_polling_loops_show_how_long_the_work_took() {
    let manners: [fn(&mut Script); 3] = [
        |script| script.stay(Call::WaitForEvent, 0, EVENT, script.busy_until()),
        |script| {
            script.call_on(Call::AwaitEvent, 4, 9, EVENT);
            script.stay(Call::WaitForStream, 9, 0, script.busy_until());
        },
        |script| {
            while script.now(TRAINER) < script.busy_until() {
                script.call_on(Call::Pending, 5, 0, EVENT);
                script.run(TRAINER, 490_000);
            }
            script.call_on(Call::Finished, 5, 0, EVENT);
        },
    ];
    for wait in manners {
        let script = repeated(40, |script, _| {
            script.launch(5, 1, ms(30));
            script.call_on(Call::RecordEvent, 3, 5, EVENT);
            script.run(TRAINER, ms(10));
            wait(script);
            script.sleep(TRAINER, ms(20));
        });
        let (truth, mut records) = (script.true_idle_s(), script.finish());
        records.gpus[0].samples.clear();
        let gpu = gpu_of(records);
        assert_near(gpu.idle_s.unwrap() / truth, 1.0, 0.05);
        assert_near(share(&gpu, Cause::TrainerWait), 1.0, 0.05);
    }
}

#[test]
fn time_in_the_allocator_and_in_loading_code_is_named() {
    for (call, words) in [
        (Call::Allocate, "the CUDA allocator"),
        (Call::LoadModule, "loading CUDA code"),
    ] {
        let script = repeated(40, |script, _| {
            script.step(ms(30), true);
            script.stay(call, 0, 0, script.now(TRAINER) + ms(30));
        });
        let gpu = gpu_of(script.finish());
        assert!(gpu.causes[0].evidence[0].summary.contains(words));
    }
}

/// A long kernel hides the trainer's computing, and a brief one leaves its sleep bare.
fn unequal_kernels() -> Script {
    repeated(60, |script, number| {
        script.launch(0, 1, ms(80));
        script.run(TRAINER, ms(80));
        script.launch(0, 2, ms(1));
        script.sleep(TRAINER, ms(70 + number * 7 % 50));
    })
}

#[test]
fn each_functions_duration_is_learnt() {
    let gpu = gpu_of(unequal_kernels().finish());
    assert!(
        share(&gpu, Cause::TrainerWait) > 0.85,
        "{:?}",
        share(&gpu, Cause::TrainerWait)
    );
}

#[test]
fn samples_that_are_stamped_late_place_idle_time_no_differently() {
    let script = || {
        repeated(20, |script, number| {
            script.launch(0, 1, ms(150));
            script.run(TRAINER, ms(150));
            script.sleep(TRAINER, ms(200 + number * 37 % 150));
        })
    };
    let mut late = script().finish();
    late.gpus[0]
        .samples
        .iter_mut()
        .for_each(|sample| sample.time += ms(100));
    let [on_time, late] =
        [script().finish(), late].map(|records| share(&gpu_of(records), Cause::TrainerWait));
    assert!(on_time > 0.97 && late > 0.97, "{on_time} {late}");
}
