//! A part of a long run: chosen while recording, or afterwards.

use serde_json::Value;
use whyidle_tests::{Rig, must_run, project_file, stderr_of};

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

#[test]
fn the_report_comes_while_the_job_goes_on_and_its_status_is_kept() {
    // The job ends only once the report is out.
    const JOB: &str = r#"setsid "$@" & until grep -q Recording: said; do sleep 0.1; done; kill -KILL -$!; exit 7"#;
    for mode in ["ebpf", "preload"] {
        let rig = Rig::default();
        let mut run = rig.whyidle(&["run", "-o", "job.whyidle", "--mode", mode]);
        run.args([
            "--delay",
            "4s",
            "--duration",
            "2.5s",
            "--",
            "sh",
            "-c",
            JOB,
            "sh",
        ]);
        run.args(Rig::light_job("--seconds 60 --load sleep:60"));
        let status = run
            .stderr(std::fs::File::create(rig.path("said")).unwrap())
            .status();
        assert_eq!(status.unwrap().code(), Some(7));
        let report = rig.report();
        let (job, gpu) = (&report["job"], &report["gpus"][0]);
        assert!(
            job["exit_status"].is_null() && job["skipped_s"] == 4.0,
            "{job}"
        );
        assert!((2.2..3.0).contains(&number(&gpu["window_s"])), "{gpu}");
        assert!(
            gpu["verdict"] == "pipeline.wait" && gpu["startup_s"] == 0.0,
            "{gpu}"
        );
        assert_eq!(report["capture"]["truncated"], false);
        let early = rig
            .whyidle(&["report", "job.whyidle", "--from", "1s"])
            .output()
            .unwrap();
        assert!(
            stderr_of(&early).contains("starts 4.0 s into its job"),
            "{early:?}"
        );
    }
}

fn command(rig: &Rig, name: &str, flags: &str) -> std::process::Command {
    let mut command = rig.whyidle(&[name]);
    command
        .arg(project_file("tests/recordings/training/resnet.whyidle"))
        .args(flags.split_whitespace());
    command
}

#[test]
fn the_parts_of_a_recording_add_up_to_the_whole() {
    let rig = Rig::default();
    let gpu = |flags: &str| {
        let json = must_run(command(&rig, "report", flags).arg("--format=json"));
        serde_json::from_str::<Value>(&json).unwrap()["gpus"][0].take()
    };
    let whole = gpu("");
    let middle = format!(
        "{:.1}",
        number(&whole["startup_s"]) + number(&whole["window_s"]) / 2.0
    );
    for halves in [
        [
            format!("--from 0 --to {middle}"),
            format!("--from {middle}S"),
        ],
        ["--steps ..30".to_owned(), "--steps 30..".to_owned()],
    ] {
        let [first, second] = halves.each_ref().map(|flags| gpu(flags));
        for figure in ["/window_s", "/idle_s", "/steps/count"] {
            let [whole, first, second] =
                [&whole, &first, &second].map(|gpu| number(gpu.pointer(figure).unwrap()));
            assert!(
                (first + second - whole).abs() < 0.01 && first.min(second) > whole / 5.0,
                "{figure} of {halves:?}"
            );
        }
        assert_eq!(second["startup_s"], 0.0);
    }
    assert_eq!(gpu("--steps 10..25")["steps"]["count"], 15);
}

#[test]
fn a_range_outside_the_recording_is_refused_by_report_and_by_check() {
    let rig = Rig::default();
    for name in ["report", "check"] {
        for (flags, says) in [
            ("--from 10m", "ends at"),
            ("--to 10m", "ends at"),
            ("--from 5 --to 2", "must come before"),
            ("--steps 70..81", "only steps 0..80"),
            ("--steps 80..", "only steps 0..80"),
        ] {
            let output = command(&rig, name, flags).output().unwrap();
            assert!(
                output.status.code() == Some(2) && stderr_of(&output).contains(says),
                "{output:?}"
            );
        }
    }
    let status = |flags| {
        command(&rig, "check", flags)
            .output()
            .unwrap()
            .status
            .code()
    };
    assert_eq!(status("--max-idle 99% --steps 5.."), Some(0));
    assert_eq!(status("--max-idle 99% --steps 5..7"), Some(3));
}
