//! When things break, the job goes on and the report says what is missing.

use std::os::unix::fs::FileExt;
use std::process::Stdio;
use std::time::{Duration, Instant};

use whyidle_tests::{Background, Rig, collector_of, must_run, python, signal, stderr_of, wait_for};

const STARVED: &str = "--load sleep:70";

/// Whether the driver's code in the process differs from the file, as it does under a uprobe.
fn is_probed(pid: i32) -> bool {
    let maps = std::fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    let line = maps
        .lines()
        .find(|line| line.contains("libcuda") && line.contains("r-xp"))
        .unwrap();
    let line = line.replacen('-', " ", 1);
    let columns: Vec<_> = line.split_whitespace().collect();
    let [start, end, offset] =
        [0, 1, 3].map(|column| u64::from_str_radix(columns[column], 16).unwrap());
    let read = |path: &str, at| {
        let mut code = vec![0; (end - start) as usize];
        std::fs::File::open(path)
            .unwrap()
            .read_exact_at(&mut code, at)
            .unwrap();
        code
    };
    read(&format!("/proc/{pid}/mem"), start) != read(columns.last().unwrap(), offset)
}

fn start_run(rig: &Rig, flags: &str) -> Background {
    Background::start(rig.run().args(Rig::light_job(flags)).stderr(Stdio::null()))
}

#[test]
fn killing_whyidle_leaves_the_job_no_probe_and_nearly_all_of_the_recording() {
    let rig = Rig::default();
    let whyidle = start_run(&rig, &format!("{STARVED} --seconds 60"));
    let (job, began) = (rig.wait_for_training(0), Instant::now());
    std::thread::sleep(Duration::from_secs(4));
    assert!(is_probed(job));
    signal(whyidle.0.id() as i32, libc::SIGKILL);
    let trained = began.elapsed().as_secs_f64();
    wait_for("the collector to leave", || {
        collector_of(whyidle.0.id()).is_none()
    });
    wait_for("the probes to go", || !is_probed(job));
    let outcome = rig.outcome(0);
    outcome.assert_verdict("pipeline.wait");
    assert_eq!(outcome.report["capture"]["truncated"], true);
    assert!(outcome.gpu()["window_s"].as_f64() > Some(trained - 2.0));
    let state = || std::fs::read(rig.path("driver/gpu0.state")).unwrap();
    let before = state();
    wait_for("the job to launch again", || state() != before);
}

#[test]
fn a_run_whose_collector_was_killed_never_passes() {
    let rig = Rig::default();
    let mut whyidle = start_run(&rig, &format!("{STARVED} --seconds 5"));
    rig.wait_for_recorded_work();
    signal(collector_of(whyidle.0.id()).unwrap(), libc::SIGKILL);
    assert!(whyidle.0.wait().unwrap().success());
    assert_eq!(rig.report()["capture"]["truncated"], true);
    let mut check = rig.whyidle(&["check", "job.whyidle", "--max-idle=100%"]);
    assert_eq!(check.output().unwrap().status.code(), Some(3));
}

#[test]
fn a_killed_job_still_gets_its_report() {
    let rig = Rig::default();
    let mut whyidle = start_run(&rig, &format!("{STARVED} --seconds 60"));
    rig.wait_for_recorded_work();
    signal(rig.wait_for_training(0), libc::SIGKILL);
    assert_eq!(whyidle.0.wait().unwrap().code(), Some(128 + 9));
    let outcome = rig.outcome(0);
    outcome.assert_verdict("pipeline.wait");
    assert_eq!(outcome.report["capture"]["truncated"], false);
}

#[test]
fn on_a_full_disk_the_job_finishes_and_what_fitted_is_explained() {
    let rig = Rig::default();
    let script = "mkdir small && mount -t tmpfs -o size=24k tmpfs small && $0 run -o small/job.whyidle -- \"$@\" && cp small/job.whyidle .";
    let mut unshare = rig.command("unshare");
    unshare
        .args(["--mount", "sh", "-c", script])
        .arg(Rig::program());
    let output = unshare
        .args(Rig::light_job(&format!(
            "{STARVED} --kernels 100 --seconds 6"
        )))
        .output()
        .unwrap();
    assert!(
        output.status.success() && stderr_of(&output).contains("free some space"),
        "{output:?}"
    );
    assert_eq!(rig.report()["capture"]["truncated"], true);
}

#[test]
fn events_that_overflow_the_ring_are_counted_and_charged_to_unknown() {
    let rig = Rig::default();
    let mut whyidle = start_run(&rig, "--kernels 5000 --step-ms 1 --seconds 8");
    rig.wait_for_training(0);
    let collector = collector_of(whyidle.0.id()).unwrap();
    signal(collector, libc::SIGSTOP);
    std::thread::sleep(Duration::from_secs(6));
    signal(collector, libc::SIGCONT);
    assert!(whyidle.0.wait().unwrap().success());
    let outcome = rig.outcome(0);
    assert!(
        outcome.report["capture"]["lost_events"].as_u64() > Some(1000),
        "{}",
        outcome.text
    );
    assert!(
        outcome.warns_of("events were lost") && outcome.share("unknown") > 0.5,
        "{}",
        outcome.text
    );
    assert!((outcome.idle_share() - outcome.true_idle_share).abs() < 0.03);
}

#[test]
fn a_gpu_that_falls_off_the_bus_is_reported() {
    let outcome = Rig::with_driver("lost").train_lightly(&format!("{STARVED} --seconds 4"));
    outcome.assert_verdict("pipeline.wait");
    assert!(outcome.warns_of("lost contact with GPU 0") && outcome.warns_of("no reading for"));
}

#[test]
fn with_silent_probes_the_threads_still_give_the_cause() {
    let outcome = Rig::default().train_lightly(&format!("{STARVED} --unseen"));
    outcome.assert_family("pipeline");
    assert!(outcome.gpu()["method"] == "nvml" && outcome.warns_of("probes were silent"));
}

#[test]
fn a_reused_id_is_another_process() {
    let rig = Rig::default();
    let twice = "for role in --trainer=sleep:30 --load=compute:150; do echo 500 > /proc/sys/kernel/ns_last_pid; \"$@\" $role --seconds 2; cat training-0; echo; done";
    let mut unshare = rig.command("unshare");
    unshare
        .args(["--pid", "--fork", "--mount-proc"])
        .arg(Rig::program());
    let pids = must_run(
        unshare
            .args(["run", "-o", "job.whyidle", "--", "sh", "-c", twice, "sh"])
            .args(Rig::light_job("")),
    );
    assert_eq!(pids, "501\n501\n");
    let outcome = rig.outcome(0);
    assert_eq!(
        outcome.gpu()["processes"].as_array().unwrap().len(),
        2,
        "{}",
        outcome.text
    );
    assert!(
        outcome.share("trainer.wait") > 0.2 && outcome.share("pipeline.preprocess") > 0.3,
        "{}",
        outcome.text
    );
    assert_eq!(
        outcome.evidence("pipeline.preprocess")["functions"][0]["function"],
        "compute"
    );
}

#[test]
fn ten_thousand_short_lived_processes_lose_nothing() {
    let rig = Rig::default();
    let storm = "i=0; while [ $i -lt 10000 ]; do (:); i=$((i+1)); done; exec \"$@\"";
    must_run(
        rig.run()
            .args(["sh", "-c", storm, "sh"])
            .args(Rig::light_job(STARVED)),
    );
    let outcome = rig.outcome(0);
    outcome.assert_verdict("pipeline.wait");
    assert_eq!(outcome.report["capture"]["lost_events"], 0);
}

#[test]
fn two_profilers_agree_and_one_outlasts_the_other() {
    let rig = Rig::default();
    let mut first = start_run(&rig, &format!("{STARVED} --seconds 6"));
    let job = rig.wait_for_training(0).to_string();
    must_run(&mut rig.whyidle(&["attach", "-o", "second.whyidle", "--pid", &job, "-d", "3s"]));
    assert!(first.0.wait().unwrap().success());
    rig.outcome(0).assert_verdict("pipeline.wait");
    assert!(rig.outcome(0).gpu()["window_s"].as_f64() > Some(5.5));
    std::fs::rename(rig.path("second.whyidle"), rig.path("job.whyidle")).unwrap();
    rig.outcome(0).assert_verdict("pipeline.wait");
}

#[test]
fn names_that_are_not_utf8_stay_visible() {
    let rename = "import ctypes, os, runpy, sys
ctypes.CDLL(None).prctl(15, b'caf\\xe9) R (')
sys.argv = [*sys.argv[2:], '--data', os.fsdecode(b'data/caf\\xe9')]
os.mkdir(sys.argv[-1])
sys.path.insert(0, os.path.dirname(sys.argv[0]))
runpy.run_path(sys.argv[0], run_name='__main__')";
    for mode in [&["--mode=ebpf"], &["--mode=procfs"]] {
        let rig = Rig::default().with_flags(mode);
        let _disk = whyidle_tests::Setting::Disk.build(&rig);
        must_run(
            rig.run()
                .arg(python())
                .args(["-c", rename])
                .args(Rig::light_job("--trainer log:60 --step-ms 10")),
        );
        let outcome = rig.outcome(0);
        outcome.assert_family("trainer");
        assert!(
            outcome.text.contains(r"caf\xe9) R (")
                && outcome.text.contains(r"/data/caf\xe9/train.log")
        );
    }
}
