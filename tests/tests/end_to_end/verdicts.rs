//! Planted troubles in a real PyTorch `DataLoader` get the right verdict.

use whyidle_tests::cases::{CASES, QUICK};
use whyidle_tests::{Outcome, Rig, must_run, python};

fn train(flags: &str) -> Outcome {
    Rig::default().train(flags)
}

#[test]
fn a_quick_case_for_each_cause() {
    let fails = |case: &&whyidle_tests::cases::Case| {
        let (setting, flags) = case.variants[0];
        // With less slack, a hypervisor's stall can really starve a healthy job.
        let slack = if case.verdict == "healthy" {
            "--step-ms 200 --seconds 5"
        } else {
            ""
        };
        let outcome = setting.train(&format!("{flags} {slack}"));
        let omissions = case.omissions(&outcome);
        println!("== {}: lacks {omissions:?}", case.name);
        let verdict = std::panic::catch_unwind(|| outcome.assert_verdict(case.verdict));
        verdict.is_err() || !omissions.is_empty()
    };
    let cases = QUICK.map(|name| CASES.iter().find(|case| case.name == name).unwrap());
    let failed: Vec<_> = cases
        .into_iter()
        .filter(fails)
        .map(|case| case.name)
        .collect();
    assert_eq!(failed, [""; 0]);
}

#[test]
fn a_worker_thread_is_matched_with_its_stack_without_pytorch() {
    let outcome = Rig::default().train_without_torch(&python(), &[]);
    outcome.assert_verdict("pipeline.preprocess");
    assert_eq!(
        outcome.evidence("pipeline.preprocess")["functions"][0]["function"],
        "augment_sample"
    );
}

#[test]
fn where_stacks_cannot_be_read_the_verdict_still_comes() {
    let rig = Rig::default();
    std::fs::copy(Rig::program(), rig.path("python3")).unwrap();
    must_run(
        rig.run()
            .args(["./python3", "demo-job", "preprocess", "libcuda.so.1"]),
    );
    let outcome = rig.outcome(0);
    outcome.assert_verdict("pipeline.preprocess");
    assert!(outcome.text.contains("Python stacks could not be read"));
}

#[test]
fn every_manner_of_waiting_for_the_gpu() {
    for manner in ["item", "never"] {
        train(&format!("--load decode:70 --wait {manner}")).assert_verdict("pipeline.preprocess");
    }
    let sleeping = Rig::with_driver("blocking-waits").train("--trainer compute:30 --wait event");
    sleeping.assert_verdict("trainer.compute");
}

#[test]
fn a_second_thread_launches() {
    train("--load decode:70 --launch-thread").assert_verdict("pipeline.preprocess");
    train("--trainer compute:60 --launch-thread --wait never").assert_verdict("trainer.compute");
}

#[test]
fn sixty_forty_reads_so_in_either_order() {
    for plan in ["sleep:60,spin:40", "spin:40,sleep:60"] {
        let outcome = train(&format!("--load {plan}"));
        outcome.assert_verdict("pipeline.wait");
        // The rest is hand-offs, which take longer on a busy host.
        let planted = outcome.share("pipeline.wait") + outcome.share("pipeline.preprocess");
        let waited = outcome.share("pipeline.wait") / planted;
        assert!(planted > 0.7 && (waited - 0.6).abs() < 0.07, "{plan}");
    }
}

#[test]
fn a_wait_longer_than_the_queues_time_out() {
    let outcome = train("--load rare_sleep:5500,compute:12 --seconds 3");
    outcome.assert_verdict("pipeline.wait");
    assert!(outcome.share("pipeline.wait") > 0.95);
}
