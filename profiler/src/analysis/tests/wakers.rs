//! The rules that depend on who woke the trainer.

use super::*;
use crate::recording::{Change, TaskChange};

/// The trainer waits this many times for a process that has no relay, and that computes and then sleeps.
/// `frame` is the file and function in which the trainer waits.
fn waits_for_a_helper(times: usize, name: &str, frame: Option<(&str, &str)>) -> GpuReport {
    let (mut script, mut moments) = (Script::default(), Vec::new());
    for step in 0..60 {
        if (1..=times).contains(&step) {
            script.wait_for(WORKER, TRAINER, Target::Futex, None);
            script.run(WORKER, ms(600));
            moments.push(script.now(WORKER));
            script.sleep(WORKER, ms(300));
            script.wait_for(TRAINER, WORKER, Target::Pipe, None);
        }
        script.step(ms(30), true);
    }
    let mut records = script.finish();
    // It was started for the purpose, so its first wait is none.
    let first = records.turns.iter().position(|turn| turn.tid == WORKER);
    let first = records.turns.remove(first.unwrap());
    records.tasks.retain(|task| task.tid == TRAINER);
    records.turns.retain(|turn| turn.tid != FEEDER);
    records.tasks.push(TaskChange {
        change: Change::Fork.into(),
        time: first.start + first.blocked_ns,
        tid: WORKER,
        pid: WORKER,
        parent: TRAINER,
        name: name.to_owned(),
        ..TaskChange::default()
    });
    if let Some((file, function)) = frame {
        add_stack(&mut records, 1, file, function);
        records
            .python_samples
            .extend(moments.into_iter().map(|time| PythonSample {
                tid: TRAINER,
                time,
                stack: 1,
                ..PythonSample::default()
            }));
    }
    report_on(records).gpus.remove(0)
}

#[test]
fn a_thread_whose_role_is_not_known_is_no_loader() {
    let gpu = waits_for_a_helper(1, "git", None);
    assert_near(share(&gpu, Cause::TrainerWait), 1.0, 0.01);
    assert_eq!(
        gpu.causes[0].evidence[0].summary,
        "running on git (thread 20)"
    );
    assert!(gpu.advice[0].text.starts_with("Go on without waiting"));
    for gpu in [
        waits_for_a_helper(1, "pt_data_worker", None),
        waits_for_a_helper(3, "git", None),
    ] {
        assert_near(share(&gpu, Cause::PipelinePreprocess), 2.0 / 3.0, 0.02);
        assert_near(share(&gpu, Cause::PipelineWait), 1.0 / 3.0, 0.02);
    }
}

#[test]
fn a_program_or_compiler_that_the_trainer_runs_is_no_loader() {
    for (frame, cause) in [
        (("/subprocess.py", "run"), Cause::TrainerWait),
        (
            ("jax/_src/compiler.py", "compile_or_get_cached"),
            Cause::TrainerCompile,
        ),
    ] {
        assert_near(
            share(&waits_for_a_helper(3, "git", Some(frame)), cause),
            1.0,
            0.02,
        );
    }
}

#[test]
fn the_trainers_moments_between_a_relays_messages_are_part_of_the_handoff() {
    for (between, cause) in [
        (ms(1) / 2, Cause::PipelineHandoff),
        (ms(5), Cause::TrainerCompute),
    ] {
        let mut script = Script::default();
        for _ in 0..30 {
            script.run(WORKER, ms(1));
            script.wait_for(FEEDER, WORKER, Target::Futex, None);
            for _ in 0..40 {
                script.wait_for(FEEDER, TRAINER, Target::LocalSocket, None);
                script.run(FEEDER, 30_000);
                script.wait_for(TRAINER, FEEDER, Target::LocalSocket, None);
                script.run(TRAINER, between);
            }
            script.step(ms(10), true);
        }
        assert_near(share(&report_on(script.finish()).gpus[0], cause), 1.0, 0.1);
    }
}
