//! A node that others use too: the job comes first, and jobs are told apart.

use std::fs::File;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use serde_json::json;
use whyidle_tests::{
    Background, Rig, generated, must_run, project_file, python, signal, stderr_of, wait_for,
    workload,
};

#[test]
fn the_job_inherits_an_ignored_sigpipe_or_sigchld_and_keeps_its_status() {
    let rig = Rig::default();
    for ignored in [
        "--ignore-signal=PIPE",
        "--ignore-signal=CHLD",
        "--default-signal",
    ] {
        let job = ["grep", "SigIgn", "/proc/self/status", "no-such-file"];
        let bare = rig.command("env").arg(ignored).args(job).output().unwrap();
        let profiled = rig
            .whyidle_under(&["env", ignored], &["run", "-o", "job.whyidle", "--"])
            .args(job)
            .output()
            .unwrap();
        // The signals above 28 include glibc's own.
        let low_bits = |said: &[u8]| said[said.len() - 8..].to_vec();
        assert_eq!(
            (profiled.status.code(), low_bits(&profiled.stdout)),
            (Some(2), low_bits(&bare.stdout)),
            "{ignored}"
        );
        assert!(stderr_of(&profiled).contains("No GPU work seen"));
    }
}

#[test]
fn a_second_run_into_one_file_is_refused_before_its_job_starts() {
    let rig = Rig::default();
    let mut first = rig
        .run()
        .args(["sh", "-c", "touch began; cat"])
        .stdin(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    wait_for("the first job", || rig.path("began").exists());
    let second = rig.run().args(["touch", "ran"]).output().unwrap();
    assert!(stderr_of(&second).contains("another whyidle is writing"));
    assert_eq!(
        (second.status.code(), rig.path("ran").exists()),
        (Some(125), false)
    );
    assert!(first.wait().unwrap().success());
    assert_eq!(rig.report()["capture"]["truncated"], false);
}

#[test]
fn the_jobs_status_outlives_its_report() {
    // Once the job has gone, it kills every other child that whyidle starts.
    const KILLER: &str = "(while [ -e /proc/$PPID ]; do for child in $(cat /proc/$PPID/task/*/children); do
        grep -qs 'closing-repor[t]' /proc/$child/cmdline && kill -KILL $child; done; done) >/dev/null 2>&1 &";
    let rig = Rig::default();
    let was_killed = (0..5).any(|_| {
        let output = rig
            .run()
            .args([
                "sh",
                "-c",
                &format!("{KILLER} head -c 300M /dev/zero | cat >/dev/null; exit 7"),
            ])
            .output()
            .unwrap();
        assert_eq!(output.status.code(), Some(7));
        stderr_of(&output).contains("try `whyidle report`")
    });
    assert!(was_killed);
}

#[test]
fn the_closing_report_on_very_many_short_threads_stays_small() {
    let rig = Rig::default();
    let shape = generated::Shape {
        short_threads: 10_000,
        ..Default::default()
    };
    generated::write_shaped(File::create(rig.path("job.whyidle")).unwrap(), 30, shape).unwrap();
    let (report, megabytes) = rig.closing_report();
    assert!(megabytes < 200.0, "{megabytes} MB");
    assert_eq!(report["gpus"][0]["verdict"], "storage.disk");
    assert!(
        report["capture"]["warnings"]
            .to_string()
            .contains("short-lived")
    );
}

#[test]
fn a_time_limit_is_a_stop_and_leaves_a_recording_even_if_a_kill_follows() {
    let rig = Rig::default();
    let stopped = rig
        .run()
        .args(["timeout", "2"])
        .args(Rig::light_job("--seconds 60"))
        .output()
        .unwrap();
    let report = rig.report();
    let gpu = &report["gpus"][0];
    assert_eq!(
        (
            stopped.status.code(),
            &report["job"]["stopped"],
            &gpu["lost_work_s"]
        ),
        (Some(124), &json!(true), &json!(0.0))
    );
    assert!(
        gpu["utilization"]["goodput"]["share"].as_f64() > Some(0.4),
        "{gpu}"
    );

    let rig = Rig::default();
    let mut deaf = rig.run();
    deaf.args(["env", "--ignore-signal=TERM"])
        .args(Rig::light_job("--load sleep:60 --seconds 60"));
    let mut run = deaf.process_group(0).stderr(Stdio::null()).spawn().unwrap();
    rig.wait_for_recorded_work();
    for number in [libc::SIGTERM, libc::SIGKILL] {
        signal(-(run.id() as i32), number);
        std::thread::sleep(std::time::Duration::from_millis(300));
    }
    run.wait().unwrap();
    assert_eq!(rig.report()["gpus"][0]["verdict"], "pipeline.wait");
}

#[test]
fn a_job_that_hangs_on_a_lock_gets_the_lock_and_the_line_however_deep_it_is() {
    let source = std::fs::read_to_string(workload("deadlock.py")).unwrap();
    let line = source
        .lines()
        .position(|line| line.contains("# The line"))
        .unwrap()
        + 1;
    let runs = ["0", "9000"].map(|depth| {
        let rig = Rig::default();
        let mut run = rig.run();
        run.args(["timeout", "6"])
            .arg(python())
            .arg(workload("deadlock.py"))
            .arg(depth);
        (run.stderr(Stdio::null()).spawn().unwrap(), rig)
    });
    for (mut run, rig) in runs {
        run.wait().unwrap();
        let hang = rig.report()["gpus"][0]["hang"].to_string();
        assert!(
            hang.contains("lock") && hang.contains(&format!("log_metrics (deadlock.py:{line})")),
            "{hang}"
        );
    }
}

#[test]
fn recordings_of_unrelated_jobs_are_shown_apart_and_a_far_gpu_is_named() {
    let rig = Rig::with_driver("gpus=2,far,blocking-waits");
    let runs = [
        ("7", "--step-ms 100"),
        ("8", "--load sleep:100 --step-ms 30"),
    ]
    .into_iter()
    .zip(["0", "1"])
    .map(|((id, flags), gpu)| {
        let mut run = rig.whyidle(&["run", "-o", "{job}.whyidle", "--"]);
        run.envs([
            ("SLURM_JOB_ID", id),
            ("SLURM_PROCID", gpu),
            ("CUDA_VISIBLE_DEVICES", gpu),
        ]);
        Background::start(run.args(Rig::light_job(flags)).stderr(Stdio::null()))
    });
    for mut run in runs.collect::<Vec<_>>() {
        assert!(run.0.wait().unwrap().success());
    }
    let text = must_run(&mut rig.whyidle(&["report", "7.whyidle", "8.whyidle"]));
    assert!(
        text.starts_with("These are 2 separate jobs") && !text.contains("spinning"),
        "{text}"
    );
    for words in [
        "Slurm job 7, 7.whyidle: GPU 0",
        "Slurm job 8, 8.whyidle: GPU 1",
        "on another socket",
    ] {
        assert!(text.contains(words), "{text}");
    }
}

#[test]
fn files_as_people_give_them() {
    let rig = Rig::default();
    let whole = std::fs::read(project_file("profiler/demo/wait.whyidle")).unwrap();
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(&whole).unwrap();
    let (packed, middle) = (packer.finish().unwrap(), whole.len() / 2);
    let report = |bytes: &[u8], flags: &[&str]| {
        std::fs::write(rig.path("given"), bytes).unwrap();
        let output = rig
            .whyidle(&["report", "given"])
            .args(flags)
            .output()
            .unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    assert_eq!(report(&packed, &[]), report(&whole, &[]));
    assert!(report(&packed[..packed.len() * 2 / 3], &[]).contains("cut short"));
    assert!(report(&[&whole[..], &whole].concat(), &[]).contains("several recordings"));
    for hole in [&[0; 100][..], &[]] {
        let text = report(
            &[&whole[..middle], hole, &whole[middle + 100..]].concat(),
            &[],
        );
        assert!(
            text.contains("damaged") && text.contains("pipeline.wait"),
            "{text}"
        );
    }
    assert!(report(&whole, &["-o", "report.xyz"]).contains("wrote report.xyz as text"));
}
