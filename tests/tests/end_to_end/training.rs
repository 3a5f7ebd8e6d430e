//! The CUDA build of `PyTorch`, live, under each way of capturing.

use std::fs::File;
use std::process::Stdio;

use serde_json::Value;
use whyidle_tests::training::{Bed, Errors, Program};
use whyidle_tests::{Background, must_run, stdout_of, wait_for, workload};

fn number(value: &Value) -> f64 {
    value
        .as_f64()
        .unwrap_or_else(|| panic!("{value} is not a number"))
}

#[test]
fn run_gives_a_trainer_its_true_steps() {
    let bed = Bed::with_gpus(1);
    // It ends in an evaluation, whose end may be known only to 200 ms. That is 1% of this run.
    let truth = bed.profile(Program::named("trainer"), "--steps 60 --eval-every 30");
    let gpu = &bed.rig.report()["gpus"][0];
    Errors::of(gpu, &truth[0]).assert_on_target();
    assert_eq!(
        (
            &gpu["steps"]["batches_per_step"],
            &gpu["evaluations"]["count"]
        ),
        (&4.into(), &2.into())
    );
    assert_eq!(gpu["steps"]["parts"].as_array().unwrap().len(), 5);
}

#[test]
fn attach_and_watch_find_the_steps_of_a_running_job() {
    let bed = Bed::with_gpus(1);
    let (rig, words) = (&bed.rig, bed.job(Program::named("gan"), "--steps 2000"));
    let mut command = rig.command("env");
    command.arg("PYTHONUNBUFFERED=1").args(words);
    let job = Background::start(command.stdout(File::create(rig.path("log")).unwrap()));
    wait_for("the first step", || {
        rig.path("log").metadata().unwrap().len() > 0
    });

    let pid = job.0.id().to_string();
    must_run(&mut rig.attach(&["--pid", &pid, "--duration=4s", "--samples-per-step=64"]));
    let gpu = &rig.report()["gpus"][0];
    let steps = &gpu["steps"];
    let step_s = number(&steps["mean_s"]);
    assert_eq!(
        (&steps["source"], &steps["batches_per_step"]),
        (&"optimizer".into(), &1.into())
    );
    assert!(
        number(&steps["count"]) * step_s > 0.6 * number(&gpu["window_s"]),
        "{gpu}"
    );
    assert!((number(&steps["samples_per_s"]) * step_s - 64.0).abs() < 1e-6);
    assert!((1e-5..1e-2).contains(&number(&gpu["calibration_s"])));

    let lines = must_run(&mut rig.whyidle(&["watch", "--interval=1s", "--duration=5s"]));
    let (_, shown) = lines.rsplit_once("  step ").expect(&lines);
    let milliseconds: f64 = shown.split(' ').next().unwrap().parse().unwrap();
    // Counting each optimizer would halve it.
    assert!(
        (0.6..1.7).contains(&(milliseconds / 1e3 / step_s)),
        "{lines}"
    );
}

#[test]
fn through_a_flood_of_ranges_steps_a_rare_stall_and_a_hang_are_seen() {
    let bed = Bed::with_gpus(1);
    let rig = &bed.rig;
    let mut run = rig.whyidle(&["run", "-o", "job.whyidle", "--step", "Two_Batches", "--"]);
    run.args(bed.python(&[])).arg(workload("ranges.py"));
    run.args(["--steps=40", "--flood=500", "--stall-at=30", "--hang=4"])
        .stderr(Stdio::null());
    assert_eq!(run.status().unwrap().code(), Some(1));
    let report = rig.report();
    let (steps, hang) = (&report["gpus"][0]["steps"], &report["gpus"][0]["hang"]);
    assert_eq!(
        (&steps["source"], &steps["count"]),
        (&"mark".into(), &40.into()),
        "{report}"
    );
    assert!(
        report["capture"]["warnings"]
            .to_string()
            .contains("so many ranges")
    );
    let stalls = &report["gpus"][0]["stalls"];
    assert!(
        stalls[1]["summary"].to_string().contains("compute_metrics"),
        "{stalls}"
    );
    assert!((3.9..7.0).contains(&number(&hang["seconds"])), "{hang}");
    assert!(
        hang["summary"]
            .as_str()
            .unwrap()
            .contains("wait_for_upload"),
        "{hang}"
    );

    let check = rig
        .whyidle(&["check", "job.whyidle", "--max-idle=100%"])
        .output()
        .unwrap();
    assert_eq!(check.status.code(), Some(3));
    assert!(stdout_of(&check).contains("the run hung"));
}

#[test]
fn of_two_ranks_over_nccl_the_late_one_is_named_and_the_other_waits_for_it() {
    let bed = Bed::with_gpus(2);
    bed.profile(
        Program::named("ddp"),
        "--epochs 3 --split val --slow-rank 1",
    );
    let (waiting, late) = (bed.rig.outcome(0), bed.rig.outcome(1));
    println!("{}", late.text);
    assert_eq!(
        [waiting.verdict(), late.verdict()],
        ["peer.wait", "pipeline.wait"]
    );
    assert_eq!(late.report["straggler"]["rank"], 1);
    assert!(waiting.idle_share() < late.idle_share() / 2.0);
}
