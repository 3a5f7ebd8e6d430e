//! Without probes, or without a GPU.

use whyidle_tests::Setting::{CpuQuota, Plain, ThrottledDisk};
use whyidle_tests::{Outcome, Rig, must_run, python, workload};

#[test]
fn sampling_finds_each_family() {
    for (setting, flags, family) in [
        (ThrottledDisk(10), "--load read:1024 --workers 2", "storage"),
        (Plain, "--load decode:70", "pipeline"),
        (CpuQuota(0.25), "--load compute:10 --workers 2", "cpu"),
        (Plain, "--load compute:10 --trainer compute:30", "trainer"),
        (
            ThrottledDisk(30),
            "--load read:1024 --workers 2 --step-ms 80",
            "healthy",
        ),
    ] {
        let outcome = setting.train_under(&["--mode", "procfs"], flags);
        outcome.assert_family(family);
        assert_eq!(outcome.report["capture"]["mode"], "procfs");
    }
}

/// No driver is on the library path.
fn train_on_cpu(flags: &[&str], job: &str) -> Outcome {
    let rig = Rig::default();
    let mut run = rig.whyidle(
        &[
            &["run", "-o", "job.whyidle", "--device", "CPU"],
            flags,
            &["--"],
        ]
        .concat(),
    );
    // Under a shell, which is not the trainer.
    run.env_remove("LD_LIBRARY_PATH")
        .args(["sh", "-c", "\"$@\"; true", "sh"]);
    let printed = must_run(
        run.arg(python())
            .arg(workload("on_cpu.py"))
            .args(job.split(' ')),
    );
    Outcome {
        report: rig.report(),
        position: 0,
        text: must_run(&mut rig.whyidle(&["report", "job.whyidle"])),
        true_idle_share: printed.trim().parse().unwrap(),
        true_spinning_share: 0.0,
    }
}

#[test]
fn the_trainers_computing_stands_for_the_device() {
    for (job, verdict) in [
        ("decode:90 1", "pipeline.preprocess"),
        ("sleep:40 0", "pipeline.wait"),
        ("sleep:10 1", "healthy"),
    ] {
        let outcome = train_on_cpu(&[], job);
        outcome.assert_family(verdict.split('.').next().unwrap());
        assert_eq!(outcome.verdict(), verdict);
        assert_eq!(outcome.report["gpus"].as_array().unwrap().len(), 1);
        assert!(
            outcome.text.starts_with("Trainer 0")
                && outcome.gpu()["steps"]["count"].as_u64() > Some(20)
        );
    }
    train_on_cpu(&["--mode", "procfs"], "decode:90 1").assert_family("pipeline");
}
