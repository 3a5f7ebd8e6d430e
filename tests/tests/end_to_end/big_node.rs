//! Generated recordings of 8 GPUs, 192 CPUs in two NUMA nodes and 128 workers, and of very many files.

use std::fs::File;
use std::ops::Range;

use serde_json::Value;
use whyidle_tests::generated::{self, CPUS, Crowding, Shape};
use whyidle_tests::{Rig, must_run};

fn record(seconds: u64, shape: Shape) -> Rig {
    let rig = Rig::default();
    generated::write_shaped(
        File::create(rig.path("job.whyidle")).unwrap(),
        seconds,
        shape,
    )
    .unwrap();
    rig
}

fn crowded(mask: fn(u32) -> Range<u32>, cpuset: fn(u32) -> Range<u32>, idle_percent: u64) -> Rig {
    let crowding = Some(Crowding {
        mask,
        cpuset,
        idle_percent,
    });
    record(
        12,
        Shape {
            crowding,
            ..Shape::default()
        },
    )
}

fn gpus(rig: &Rig) -> Vec<Value> {
    let gpus = rig.report()["gpus"].as_array().unwrap().clone();
    assert_eq!(gpus.len(), 8);
    gpus
}

#[test]
fn workers_that_queue_blame_their_mask_only_if_their_cpuset_has_free_cpus() {
    let six_of_24: fn(u32) -> Range<u32> = |gpu| gpu * 24..gpu * 24 + 6;
    for (situation, rig, cause) in [
        (
            "Slurm, six CPUs a task, on an empty node",
            crowded(six_of_24, six_of_24, 100),
            "cpu.contention",
        ),
        (
            "Kubernetes' static CPUs for the whole pod",
            crowded(|_| 72..120, |_| 72..120, 70),
            "cpu.contention",
        ),
        (
            "Slurm's whole node, with each task bound",
            crowded(six_of_24, |_| 0..CPUS, 100),
            "cpu.affinity",
        ),
        (
            "Kubernetes' shared pool, nearly full",
            crowded(six_of_24, |_| 0..CPUS, 3),
            "cpu.contention",
        ),
    ] {
        for gpu in gpus(&rig) {
            assert_eq!(gpu["verdict"], cause, "{situation}");
            assert!(gpu["limits"]["missed_near_cpus"].is_null(), "{situation}");
        }
    }
}

#[test]
fn a_job_on_one_socket_is_told_of_its_gpus_on_the_other() {
    let rig = crowded(|_| 0..48, |_| 0..48, 100);
    for (index, gpu) in gpus(&rig).iter().enumerate() {
        assert_eq!(
            gpu["limits"]["missed_near_cpus"].as_str(),
            (index >= 4).then_some("96-191")
        );
    }
    assert!(must_run(&mut rig.whyidle(&["report", "job.whyidle"])).contains("on another socket"));
}

#[test]
fn after_a_million_files_the_closing_report_is_small_and_reads_keep_their_mount() {
    let rig = record(
        100,
        Shape {
            new_files: 10_000,
            ..Shape::default()
        },
    );
    let (report, megabytes) = rig.closing_report();
    let cause = &report["gpus"][0]["causes"][0];
    let evidence = &cause["evidence"][0];
    assert_eq!(
        (&cause["cause"], &evidence["mount"], &evidence["seconds"]),
        (&"storage.disk".into(), &"/mnt".into(), &cause["seconds"])
    );
    assert!(
        evidence["directories"][0]["path"]
            .as_str()
            .unwrap()
            .starts_with("/mnt/imagenet/train/n0")
    );
    assert!(megabytes < 200.0, "{megabytes}");
}
