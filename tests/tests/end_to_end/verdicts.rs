//! Planted troubles in a real PyTorch `DataLoader` get the right verdict.

use whyidle_tests::{Cgroup, CpuHogs, LoopDisk, Outcome, Rig};

fn train(flags: &str) -> Outcome {
    Rig::default().train(flags)
}

#[test]
fn jpeg_decoding() {
    let outcome = train("--load decode:70");
    outcome.assert_verdict("pipeline.preprocess");
    assert!(outcome.share("pipeline.preprocess") > 0.7);
}

#[test]
fn a_throttled_disk() {
    let rig = Rig::default();
    let disk = LoopDisk::new(&rig);
    let limit = Cgroup::limiting_reads(&disk.device(), 10 << 20);
    let cgroup = limit.path.display();
    let outcome = rig.train(&format!(
        "--load read:1024,compute:5 --data data --workers 2 --cgroup {cgroup}"
    ));
    outcome.assert_verdict("storage.disk");
    let evidence = outcome.evidence("storage.disk");
    assert_eq!(evidence["mount"].as_str(), disk.mount.to_str());
    assert_eq!(evidence["operation"], "read");
    assert!(
        evidence["files"][0]["path"]
            .as_str()
            .unwrap()
            .contains("/data/shard-")
    );
    assert!(
        evidence["disk"]["name"]
            .as_str()
            .unwrap()
            .starts_with("loop")
    );
    assert!(evidence["disk"]["bytes"].as_u64().unwrap() > 20 << 20);
    assert!(evidence["waits"]["p99_s"].as_f64().unwrap() > 0.02);
}

#[test]
fn cpu_hogs_outside_the_job() {
    let _hogs = CpuHogs::per_cpu(3);
    let outcome = train("--load compute:18");
    outcome.assert_verdict("cpu.contention");
    assert_eq!(outcome.evidence("cpu.contention")["own"], false);
}

#[test]
fn slow_code_in_the_trainer() {
    train("--load compute:5 --trainer compute:30").assert_verdict("trainer.compute");
}

#[test]
fn a_sleep_in_the_trainer() {
    train("--load compute:5 --trainer sleep:30").assert_verdict("trainer.wait");
}

#[test]
fn thousands_of_tiny_kernels() {
    train("--kernels 5000 --step-ms 2").assert_verdict("trainer.launch");
}

#[test]
fn a_healthy_job_that_spins_in_its_waits() {
    train("--load decode:20 --step-ms 80").assert_verdict("healthy");
}

#[test]
fn a_healthy_job_that_never_synchronizes() {
    train("--load compute:10 --kernels 200 --wait never").assert_verdict("healthy");
}

#[test]
fn heavy_reads_that_prefetch_hides_get_no_blame() {
    let rig = Rig::default();
    let disk = LoopDisk::new(&rig);
    let limit = Cgroup::limiting_reads(&disk.device(), 30 << 20);
    let flags = format!(
        "--load read:1024 --data data --workers 2 --cgroup {}",
        limit.path.display()
    );

    let healthy = rig.train(&format!("{flags} --step-ms 80"));
    healthy.assert_verdict("healthy");
    assert!(healthy.window_share("storage") < 0.02);

    // The GPU idles and the disk is busy at the same moments, but one is not the other's cause.
    std::fs::remove_file(rig.path("driver/gpu0.state")).unwrap();
    let slow_trainer = rig.train(&format!("{flags} --trainer compute:60"));
    slow_trainer.assert_verdict("trainer.compute");
    assert!(slow_trainer.share("storage") < 0.03);
}

#[test]
fn every_manner_of_waiting_for_the_gpu() {
    for manner in ["item", "event", "never"] {
        train(&format!("--load decode:70 --wait {manner}")).assert_verdict("pipeline.preprocess");
    }
    let sleeping = Rig::with_driver("blocking-waits").train("--trainer compute:30");
    sleeping.assert_verdict("trainer.compute");
}

#[test]
fn slow_code_in_a_trainer_that_never_synchronizes() {
    train("--trainer compute:60 --wait never").assert_verdict("trainer.compute");
}

#[test]
fn a_second_thread_launches() {
    train("--load decode:70 --launch-thread").assert_verdict("pipeline.preprocess");
    train("--trainer compute:30 --launch-thread").assert_verdict("trainer.compute");
}

#[test]
fn sixty_forty_reads_so_in_either_order() {
    for plan in [
        "sleep:60,compute:40",
        "compute:40,sleep:60",
        "digest:40,sleep:60",
    ] {
        let outcome = train(&format!("--load {plan}"));
        outcome.assert_verdict("pipeline.wait");
        assert!((outcome.share("pipeline.wait") - 0.6).abs() < 0.1, "{plan}");
        assert!(
            (outcome.share("pipeline.preprocess") - 0.4).abs() < 0.1,
            "{plan}"
        );
    }
}

#[test]
fn one_slow_batch_in_fifteen() {
    let outcome = train("--load rare_sleep:1000,compute:12");
    outcome.assert_verdict("pipeline.wait");
    assert!(outcome.share("pipeline.wait") > 0.85);
}

#[test]
fn a_wait_longer_than_the_queues_time_out() {
    let outcome = train("--load rare_sleep:6000 --seconds 3");
    outcome.assert_verdict("pipeline.wait");
    assert!(outcome.share("trainer.wait") < 0.02);
}

#[test]
fn workers_that_are_not_forks_of_the_trainer() {
    for method in ["spawn", "forkserver"] {
        train(&format!(
            "--load sleep:150 --workers 2 --start-method {method}"
        ))
        .assert_verdict("pipeline.wait");
    }
}
