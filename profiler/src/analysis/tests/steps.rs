//! Steps from marks, in loops that the recorded programs do not have.

use super::excerpts::assert_same_in_excerpts;
use super::*;
use crate::analysis::findings::{Stage, Steps};
use crate::analysis::steps::{Part, StepSource};
use crate::recording::{Change, Mark, MarkKind, Start, StepHints};

/// Each letter is 10 ms of the trainer's: a fetch, a forward pass, a backward pass, or the step of
/// optimizer `o` or `p`. Brackets are an optimizer's step with a closure, and braces the user's own range.
/// A dot is a second's sleep.
fn job(letters: &str) -> Batch {
    let (mut script, mut marks, mut opened) = (Script::default(), Vec::new(), Vec::new());
    for letter in letters.chars() {
        let mut start = script.now(TRAINER);
        match letter {
            '[' | '{' => opened.push(start),
            ']' | '}' => start = opened.pop().unwrap(),
            'd' => script.sleep(TRAINER, ms(10)),
            '.' => script.sleep(TRAINER, ms(1000)),
            _ => script.step(ms(10), true),
        }
        let (kind, name) = match letter {
            'd' => (
                MarkKind::Range,
                "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__",
            ),
            'b' => (MarkKind::Backward, ""),
            'o' | ']' => (MarkKind::Range, "Optimizer.step#AdamW.step"),
            'p' => (MarkKind::Range, "Optimizer.step#Muon.step"),
            '}' => (MarkKind::Range, "ProfilerStep#7"),
            _ => continue,
        };
        marks.push(Mark {
            samples: 0,
            tid: TRAINER,
            pid: TRAINER,
            start,
            duration_ns: script.now(TRAINER) - start,
            kind: kind.into(),
            name: name.to_owned(),
            unfinished: false,
        });
    }
    Batch {
        marks,
        ..script.finish()
    }
}

fn steps_of(records: Batch) -> Steps {
    report_on(records).gpus.remove(0).steps.unwrap()
}

#[track_caller]
fn assert_parts(steps: &Steps, expected: &[(Part, f64)]) {
    for each in &steps.parts {
        let milliseconds = expected.iter().find(|(part, _)| *part == each.part);
        assert_near(
            each.seconds * 1e3,
            milliseconds.map_or(0.0, |found| found.1),
            0.5,
        );
    }
    assert!(steps.parts.len() >= expected.len());
    assert_near(
        steps.parts.iter().map(|each| each.seconds).sum(),
        steps.mean_s,
        1e-5,
    );
}

#[test]
fn every_shape_of_loop_has_its_true_count() {
    for (letters, batches) in [
        ("dfbo".repeat(30), 1),
        ("dfbdfbdfbo".repeat(30), 3),
        ("dddfbfbfbo".repeat(30), 3),
        // GradScaler skips the first steps, and one later.
        (
            [
                "dfb".repeat(3),
                "dfbo".repeat(13),
                "dfb".into(),
                "dfbo".repeat(13),
            ]
            .concat(),
            1,
        ),
        // A GAN, and one whose generator learns from every fifth batch.
        ("dfbfbofbo".repeat(30), 1),
        (["dfbo".repeat(5), "fbo".into()].concat().repeat(6), 1),
        // The generator's turn comes with an epoch's first batch, just after the fetch that ends the last.
        (["ddfbofbo".into(), "dfbo".repeat(14)].concat().repeat(2), 1),
        // Without a DataLoader.
        ("fbpo".repeat(30), 1),
        ("fbfbofbo".repeat(30), 3),
        // One batch is learnt from for a long time.
        (["d".into(), "fbo".repeat(15)].concat().repeat(2), 1),
    ] {
        let steps = steps_of(job(&letters));
        let found = (steps.source, steps.times.count, steps.batches_per_step);
        assert_eq!(
            found,
            (StepSource::Optimizer, 30, Some(batches)),
            "{letters}"
        );
    }
}

#[test]
fn a_closure_inside_the_optimizer_is_forward_and_backward() {
    use Part::{Backward, Data, Forward, Optimizer, Other};
    let steps = steps_of(job(&"d[ffbf]f".repeat(100)));
    assert_parts(
        &steps,
        &[
            (Data, 10.0),
            (Forward, 20.0),
            (Backward, 10.0),
            (Optimizer, 10.0),
            (Other, 10.0),
        ],
    );
    assert_near(steps.parts[0].idle_s, 0.01, 0.001);
}

#[test]
fn start_up_and_evaluation_are_no_part_of_any_step_however_the_recording_is_cut() {
    // A sanity check comes first. Each evaluation outlasts an excerpt.
    let epoch = ["dfbo".repeat(300), "df".repeat(700)].concat();
    let report = assert_same_in_excerpts(job(&["dfdfdfdf".into(), epoch.repeat(3)].concat()));
    let gpu = &report.gpus[0];
    let steps = gpu.steps.as_ref().unwrap();
    assert_eq!(steps.times.count, 900);
    assert_near(steps.mean_s, 0.04, 0.0005);
    assert_near(gpu.startup_s, 1.09, 0.001);
    let evaluations = gpu.evaluations.unwrap();
    assert_eq!((evaluations.count, evaluations.batches), (3, 700));
    for (stage, seconds, idle_s) in [(Stage::Train, 36.0, 9.0), (Stage::Eval, 42.0, 21.0)] {
        let found = gpu
            .stages
            .iter()
            .flatten()
            .find(|each| each.stage == stage)
            .unwrap();
        assert_near(found.seconds, seconds, 0.3);
        assert_near(found.idle_s, idle_s, 0.4);
    }
}

#[test]
fn evaluation_is_found_after_leftover_batches_and_not_in_a_short_epoch() {
    let evaluations = |letters: String| {
        let found = report_on(job(&letters)).gpus.remove(0).evaluations;
        found.map(|each| (each.count, each.batches))
    };
    let leftover = ["dfbdfbdfbo".repeat(9), "dfb".into(), "df".repeat(12)].concat();
    assert_eq!(evaluations(leftover.repeat(3)), Some((3, 12)));
    let step = |batches| ["d".repeat(batches), "fb".repeat(batches), "o".into()].concat();
    assert_eq!(
        evaluations([step(16), step(16), step(4)].concat().repeat(4)),
        None
    );
}

#[test]
fn with_no_optimizer_a_step_is_a_batch_and_the_end_of_an_epoch_is_none() {
    let steps = steps_of(job(&["dff".repeat(20), "d".into()].concat().repeat(2)));
    assert_eq!((steps.source, steps.times.count), (StepSource::Loader, 40));
}

#[test]
fn a_named_range_overrules_the_optimizer_and_a_wrong_name_is_answered_with_the_right_ones() {
    let with_step = |name: &str| {
        let mut records = job(&"{dfbodfbo}".repeat(30));
        records.starts.push(Start {
            time: script::START,
            steps: StepHints {
                name: Some(name.to_owned()),
                samples: Some(16),
            },
            ..Start::default()
        });
        records
    };
    let steps = steps_of(with_step("profilerstep"));
    assert_eq!(
        (steps.source, steps.times.count, steps.batches_per_step),
        (StepSource::Mark, 30, Some(2))
    );
    assert_near(steps.samples_per_s.unwrap(), 200.0, 1.0);

    let report = report_on(with_step("train_step"));
    assert!(report.capture.warnings[0].contains("include `ProfilerStep#7`"));
    let steps = report.gpus[0].steps.as_ref().unwrap();
    assert_eq!(
        (steps.source, steps.samples_per_s),
        (StepSource::Optimizer, None)
    );
}

#[test]
fn while_ranges_are_off_backward_passes_count_the_steps() {
    let mut records = job(&"dfbdfbo".repeat(60));
    let off = script::START + ms(235)..script::START + ms(3000);
    let is_seen = |mark: &Mark| mark.start + mark.duration_ns < off.start || mark.start > off.end;
    records
        .marks
        .retain(|mark| mark.kind() == MarkKind::Backward || is_seen(mark));
    records.marks.push(Mark {
        tid: TRAINER,
        pid: TRAINER,
        start: off.start,
        duration_ns: off.end - off.start,
        kind: MarkKind::RangesOff.into(),
        ..Mark::default()
    });
    let steps = steps_of(records);
    assert_eq!((steps.times.count, steps.parts.len()), (60, 0));
    assert_near(steps.times.max_s, 0.07, 0.001);
}

#[test]
fn launches_that_repeat_within_a_step_give_no_steps() {
    let steps_with = |batches: usize| {
        let step = ["f".repeat(3 * batches), "o".into()].concat();
        let mut records = job(&step.repeat(192 / batches));
        records.marks.clear();
        // Each batch has twelve kinds of kernel, and the optimizer four of its own.
        let launches = records
            .cuda_calls
            .iter_mut()
            .filter(|call| call.symbol == 0);
        for (launch, index) in launches.zip((0..12 * batches + 4).cycle()) {
            launch.function = if index < 12 * batches {
                index % 12
            } else {
                12 + index % 4
            } as u64;
        }
        report_on(records)
            .gpus
            .remove(0)
            .steps
            .map(|steps| steps.times.count)
    };
    assert_eq!(steps_with(1), Some(191));
    assert_eq!(steps_with(16), None);
}

/// A job that an attached whyidle finds after so many seconds, and that trains 10 s later.
fn found_after(seconds: usize, set_up: &str) -> Batch {
    let letters = [
        ".".repeat(seconds),
        set_up.into(),
        ".".repeat(10),
        "dfbo".repeat(1500),
    ];
    let (mut records, found) = (
        job(&letters.concat()),
        script::START + ms(1000) * seconds as u64,
    );
    records.starts.push(Start {
        time: script::START,
        attached: true,
        ..Start::default()
    });
    records.turns.retain(|turn| turn.start >= found);
    records.tasks.truncate(1);
    records.tasks[0].set_change(Change::Found);
    records.tasks[0].time = found;
    records
}

#[test]
fn a_job_that_starts_after_whyidle_attached_has_a_start_up() {
    let unmarked = Batch {
        marks: Vec::new(),
        ..found_after(8, "")
    };
    for records in [found_after(8, "f"), unmarked] {
        let gpu = report_on(records).gpus.remove(0);
        assert_near(gpu.startup_s, 10.0, 0.05);
        assert_near(gpu.idle_s.unwrap(), 15.0, 0.5);
    }
    assert_same_in_excerpts(found_after(8, "f"));

    // It may have trained before, so the same pause is a stall.
    let gpu = report_on(found_after(0, "f")).gpus.remove(0);
    assert_near(gpu.startup_s, 0.0, 0.0);
    assert_near(gpu.idle_s.unwrap(), 25.0, 0.5);
}
