//! What `watch` says second by second adds up to what a report says, from few of the records.

use super::duty_cycle::with_cycle_of;
use super::excerpts::chunks_of;
use super::script::START;
use super::*;
use crate::recording::{
    Change, Coverage, Cutter, PythonFrame, PythonStack, Ring, Start, State, TaskChange, Turn,
};
use crate::report::live::{self, History, Moment};

const SECOND: u64 = ms(1000);

/// Gives the sum of all moments, and the most turns that were analysed at once.
pub fn watch(mut records: Batch) -> (Moment, usize) {
    records.starts.push(Start {
        attached: true,
        ..Start::default()
    });
    for task in records.tasks.iter_mut().filter(|task| task.time == START) {
        task.set_change(Change::Found);
    }
    let (mut ring, mut most_turns) = (Ring::default(), 0);
    let mut history = History::keeping(std::time::Duration::ZERO);
    for (mut chunk, coverage) in chunks_of(records, SECOND) {
        chunk.ends.clear();
        ring.push(chunk, coverage, coverage.to.saturating_sub(60 * SECOND));
        let recording = Cutter::latest(
            &mut ring,
            coverage.from.saturating_sub(SECOND)..coverage.from,
        );
        most_turns = most_turns.max(recording.records.turns.len());
        for moment in live::moments(&recording) {
            history.add(moment);
        }
    }
    (history.gpus().next().unwrap().total.clone(), most_turns)
}

#[track_caller]
fn assert_same_live(records: Batch) -> usize {
    let whole = report_on(records.clone()).gpus.remove(0);
    let (live, most_turns) = watch(with_cycle_of(32 * SECOND, records));
    assert_near(live.measured, whole.window_s, 2.0);
    let causes = whole.causes.iter().map(|each| each.cause);
    for cause in causes.chain(live.idle.keys().copied()) {
        let seconds = live.idle.get(&cause).copied().unwrap_or(0.0);
        assert!(
            (seconds - whole.seconds_of(cause)).abs() < 0.04 * whole.window_s,
            "{:?} against {:?}",
            live.idle,
            whole.causes
        );
    }
    most_turns
}

/// For each batch the worker sleeps for so many slices, and then computes.
fn job(batches: u64, slices: u64, slice: u64, step: u64) -> Batch {
    let mut script = Script::default();
    for _ in 0..batches {
        for _ in 0..slices {
            script.sleep(WORKER, slice);
        }
        script.run(WORKER, slices * slice / 4);
        script.wait_for(FEEDER, WORKER, Target::Futex, None);
        script.wait_for(TRAINER, FEEDER, Target::Pipe, None);
        script.step(step, true);
    }
    script.finish()
}

#[test]
fn of_a_long_off_period_only_the_on_period_and_the_latest_turns_are_analysed() {
    // 2,000 turns a second.
    let most_turns = assert_same_live(job(400, 200, 400_000, ms(40)));
    assert!(most_turns < 16_000, "{most_turns}");
}

#[test]
fn turns_that_were_left_out_are_not_blamed_as_unknown() {
    // Each batch began longer ago than whyidle can afford to look back.
    let records = job(8, 12_000, 200_000, ms(2400));
    let (live, _) = watch(with_cycle_of(32 * SECOND, records));
    let unknown = live.idle.get(&Cause::Unknown).copied().unwrap_or(0.0);
    assert!(unknown < 0.01 * live.measured, "{:?}", live.idle);
    assert_eq!(live.verdict(), Some(Verdict::Starved(Cause::PipelineWait)));
}

#[test]
fn a_stall_that_begins_in_an_off_period_is_counted_to_its_end() {
    let mut script = starved(&[(0, 30); 100], 70, true, 5000);
    script.sleep(TRAINER, 20 * SECOND);
    for _ in 0..150 {
        script.step(ms(70), true);
    }
    assert_same_live(script.finish());
}

/// Two jobs of 5 s and 10 s, which are idle for two fifths of the time.
fn one_job_after_another(pause: u64) -> Batch {
    const SUCCESSOR: u32 = 30;
    let mut script = Script::default();
    for _ in 0..100 {
        script.run(TRAINER, ms(20));
        script.step(ms(30), true);
    }
    script.sleep(TRAINER, pause);
    for _ in 0..200 {
        script.sleep(TRAINER, ms(20));
        script.step(ms(30), true);
    }
    let mut records = script.finish();

    // The long sleep becomes one trainer's exit and another's start.
    let last = records.turns.remove(0);
    let exited = last.start + last.running_ns;
    let found = exited + last.blocked_ns;
    for turn in records.turns.iter_mut().filter(|turn| turn.tid == TRAINER) {
        (turn.tid, turn.pid) = (SUCCESSOR, SUCCESSOR);
    }
    for call in &mut records.cuda_calls {
        if call.time >= found {
            (call.tid, call.pid) = (SUCCESSOR, SUCCESSOR);
        }
    }
    records.turns.push(Turn {
        blocked_ns: 0,
        state: State::Exited.into(),
        ..last
    });
    let changes = [
        (Change::Exit, exited, TRAINER),
        (Change::Found, found, SUCCESSOR),
    ];
    records
        .tasks
        .extend(changes.map(|(change, time, pid)| TaskChange {
            change: change.into(),
            time,
            tid: pid,
            pid,
            ..TaskChange::default()
        }));
    records.gpus[0].pids.push(SUCCESSOR);
    records
}

#[test]
fn the_time_between_two_jobs_is_neither_ones() {
    for pause in [ms(900), 3 * SECOND] {
        let (live, _) = watch(one_job_after_another(pause));
        assert_near(live.measured, 14.8, 0.3);
        assert_near(live.idle[&Cause::TrainerCompute], 2.0, 0.2);
        assert_near(live.idle[&Cause::TrainerWait], 4.0, 0.3);
        assert_near(live.idle.values().sum(), 6.0, 0.3);

        let mut unprobed = one_job_after_another(pause);
        unprobed.cuda_calls.clear();
        let (live, _) = watch(unprobed);
        assert_near(live.measured, 14.6, 0.5);
        assert_near(live.idle.values().sum(), 5.9, 0.4);
    }
}

#[test]
fn each_replay_defines_what_it_uses_once_and_in_time() {
    let mut records = job(50, 1, ms(80), ms(40));
    let used_from = 3 * SECOND;
    records.python_frames.push(PythonFrame {
        id: 7,
        ..PythonFrame::default()
    });
    records.python_stacks.push(PythonStack {
        id: 1,
        frames: vec![7],
    });
    let mut ring = Ring::default();
    for (mut chunk, coverage) in chunks_of(records, SECOND) {
        chunk
            .python_samples
            .extend((coverage.from >= used_from).then_some(PythonSample {
                stack: 1,
                ..PythonSample::default()
            }));
        ring.push(chunk, coverage, used_from);
    }
    for _ in 0..2 {
        let users = ring
            .replay_from(0)
            .filter(|each| !each.python_samples.is_empty());
        let defined: Vec<_> = users
            .map(|chunk| chunk.python_stacks.len() + chunk.python_frames.len())
            .collect();
        assert_eq!(defined, [2, 0, 0, 0]);
    }
}

#[test]
fn a_stack_is_kept_while_it_is_sampled_and_forgotten_minutes_after() {
    const HOT: u32 = 1;
    const COLD: u32 = 2;
    let mut ring = Ring::default();
    let mut take = |second: u64, mut chunk: Batch, stacks: &[u32]| {
        chunk
            .python_samples
            .extend(stacks.iter().map(|&stack| PythonSample {
                stack,
                ..PythonSample::default()
            }));
        let (from, to) = (second * SECOND, (second + 1) * SECOND);
        ring.push(chunk, Coverage { from, to }, to.saturating_sub(60 * SECOND));
        let records = Cutter::latest(&mut ring, from..to).records;
        let stacks = records.python_stacks.iter().map(|stack| stack.id);
        let frames = records.python_frames.iter().map(|frame| frame.id);
        stacks.chain(frames).collect::<Vec<_>>()
    };
    let mut first = Batch::default();
    for id in [HOT, COLD] {
        first.python_frames.push(PythonFrame {
            id: id + 10,
            ..PythonFrame::default()
        });
        first.python_stacks.push(PythonStack {
            id,
            frames: vec![id + 10],
        });
    }
    assert_eq!(take(0, first, &[HOT, COLD]), [1, 2, 11, 12]);
    for second in 1..300 {
        if second == 100 {
            assert_eq!(take(second, Batch::default(), &[COLD]), [1, 2, 11, 12]);
        } else {
            take(second, Batch::default(), &[HOT]);
        }
    }
    assert_eq!(take(300, Batch::default(), &[HOT, COLD]), [1, 11]);
}
