//! Whom a wait for a CPU is charged to.

use super::script::{Script, TRAINER, WORKER, ms};
use super::{assert_near, report_on, share};
use crate::analysis::classify::Cause;
use crate::analysis::findings::Facts;
use crate::recording::{Batch, Operation, Outsider, Party, State, Target, Turn};

const TENANT: u32 = 900;

/// After each step the trainer waits 40 ms for its CPU, of which the worker has `worker_ms`.
fn crowded(worker_ms: u64, successor: Party, worker_is_last: bool) -> Batch {
    let mut script = Script::default();
    let step = ms(20);
    let rest = ms(40 - worker_ms);
    let (mut before, mut after) = ((Party::Job, TRAINER), (Party::Outside, TENANT));
    if worker_is_last {
        (before, after) = (after, (Party::Job, WORKER));
    }
    let delay = if worker_is_last { rest } else { 0 };
    for _ in 0..50 {
        script.step(step, true);
        let behind = script.now(TRAINER) + delay - script.now(WORKER);
        script.preempt(WORKER, behind, Party::Job, before);
        script.run(WORKER, ms(worker_ms));
        script.preempt(TRAINER, ms(40), successor, after);
    }
    let mut records = script.finish();
    records.outsiders.push(Outsider {
        pid: TENANT,
        name: "tenant".to_owned(),
    });
    records
}

fn main_contender(records: Batch) -> (String, bool) {
    let report = report_on(records);
    let top = &report.gpus[0].causes[0];
    assert_eq!(top.cause, Cause::CpuContention);
    let Facts::Contender { name, own, .. } = &top.evidence[0].facts else {
        panic!("no contender is named");
    };
    (name.clone(), *own)
}

#[test]
fn a_wait_is_behind_whoever_had_most_of_it_and_not_whoever_came_last() {
    for worker_is_last in [false, true] {
        let contender = |worker_ms| main_contender(crowded(worker_ms, Party::Job, worker_is_last));
        assert_eq!(contender(39), ("worker".to_owned(), true));
        assert_eq!(contender(1), ("tenant".to_owned(), false));
    }
}

#[test]
fn a_storm_keeps_a_wait_for_a_cpu_unless_it_may_have_been_throttling() {
    for (successor, cause) in [
        (Party::Job, Cause::CpuContention),
        (Party::Outside, Cause::Unknown),
    ] {
        let mut records = crowded(39, successor, true);
        for turn in &mut records.turns {
            turn.shed = turn.tid == TRAINER;
        }
        assert_near(share(&report_on(records).gpus[0], cause), 1.0, 0.05);
    }
}

#[test]
fn the_usual_delay_of_a_wake_up_is_no_contention() {
    for (contender, queued_us, cause) in [
        (Party::Idle, 1500, Cause::TrainerCompute),
        (Party::Idle, 2500, Cause::CpuContention),
        (Party::Job, 400, Cause::TrainerCompute),
        (Party::Job, 600, Cause::CpuContention),
    ] {
        let woken = Turn {
            blocked_ns: 10_000,
            queued_ns: queued_us * 1000,
            state: State::Sleeping.into(),
            operation: Operation::Sleep.into(),
            target: Target::Unknown.into(),
            waker: Party::Interrupt.into(),
            contender: contender.into(),
            contender_id: WORKER,
            ..Turn::default()
        };
        let mut script = Script::default();
        for _ in 0..30 {
            for _ in 0..40 {
                script.take_turn(TRAINER, woken);
            }
            script.step(ms(10), true);
        }
        assert_near(share(&report_on(script.finish()).gpus[0], cause), 1.0, 0.1);
    }
}
