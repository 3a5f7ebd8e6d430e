//! Drivers differ, and fail. whyidle says what it can and no more.

use std::process::Stdio;
use std::time::Duration;

use whyidle_tests::recording::Call;
use whyidle_tests::{Background, Rig, must_run, python, stderr_of, wait_for, workload};

const STARVED: &str = "--load sleep:60 --seconds 3";
/// Counters of a simulated GPU.
const NVML_CALLS: usize = 4;
const NVML_USERS: usize = 5;

fn every_variant() -> Vec<String> {
    let families: [(&[&str], &str); 3] = [
        (
            &[
                "cuLaunchKernel",
                "cuLaunchKernelEx",
                "cuLaunchCooperativeKernel",
                "cuGraphLaunch",
                "cuMemcpyHtoDAsync_v2",
                "cuMemcpyDtoHAsync_v2",
                "cuMemcpyDtoDAsync_v2",
                "cuMemcpyAsync",
                "cuMemcpyBatchAsync",
                "cuStreamSynchronize",
            ],
            "_ptsz",
        ),
        (&["cuMemcpyHtoD_v2", "cuMemcpyDtoH_v2", "cuMemcpy"], "_ptds"),
        (&["cuCtxSynchronize"], "_v2"),
    ];
    let mut names = vec!["cuEventSynchronize".to_owned()];
    for (bases, suffix) in families {
        names.extend(
            bases
                .iter()
                .flat_map(|base| [(*base).to_owned(), format!("{base}{suffix}")]),
        );
    }
    names.sort();
    names
}

#[test]
fn every_variant_is_probed_soon_after_a_late_load() {
    let names = every_variant();
    // The second round takes the path of kernels before 6.6.
    for setting in ["WHYIDLE_UNUSED", "WHYIDLE_SINGLE_UPROBES"] {
        let rig = Rig::default();
        let mut run = rig.run();
        // Through a shell, so that the process is a grandchild.
        run.env(setting, "1")
            .args(["sh", "-c", "\"$@\"; true", "sh"]);
        must_run(
            run.arg(python())
                .arg(workload("every_symbol.py"))
                .args(&names),
        );
        let once_each: Vec<_> = names.iter().map(|name| (name.clone(), 1)).collect();
        let mut hits = rig.hits();
        hits.retain(|(name, _)| {
            !["cuCtxSetCurrent", "cuDevicePrimaryCtxRetain"].contains(&&**name)
        });
        assert_eq!(hits, once_each, "{setting}");
    }
}

#[test]
fn libraries_that_export_only_a_few_symbols() {
    let rig = Rig::default();
    let libraries = [
        ("libcuda.so.1", "int cuLaunchKernel() { return 0; } int cuGraphLaunch() __attribute__((alias(\"cuLaunchKernel\")));"),
        (
            "libnvidia-ml.so.1",
            "int nvmlInit_v2() { return 0; } int nvmlDeviceGetCount_v2(int *n) { *n = 1; return 0; }
             int nvmlDeviceGetHandleByIndex_v2() { return 0; }",
        ),
    ];
    for (name, source) in libraries {
        std::fs::write(rig.path("library.c"), source).unwrap();
        must_run(rig.command("cc").args([
            "-shared",
            "-fPIC",
            "library.c",
            "-o",
            &format!("driver/{name}"),
        ]));
    }
    must_run(
        rig.run()
            .arg(python())
            .arg(workload("every_symbol.py"))
            .arg("cuGraphLaunch"),
    );
    assert_eq!(rig.hits(), [("cuLaunchKernel".to_owned(), 1)]);
    assert_eq!(rig.report()["gpus"][0]["verdict"], "unknown");
}

#[test]
fn nvml_without_its_sample_ring_or_process_list() {
    Rig::with_driver("no-samples,no-processes")
        .train_lightly(&format!("{STARVED} --wait never"))
        .assert_verdict("pipeline.wait");
}

#[test]
fn samples_on_the_wall_clock_from_a_hot_gpu() {
    let outcome =
        Rig::with_driver("wall-clock,hot").train_lightly(&format!("{STARVED} --wait never"));
    outcome.assert_verdict("pipeline.wait");
    assert!(outcome.gpu()["throttled_s"]["thermal"].as_f64().unwrap() > 2.0);
    assert_eq!(outcome.gpu()["throttled_s"]["power"], 0.0);
}

#[test]
fn a_hung_nvml_leaves_the_probes() {
    let outcome = Rig::with_driver("hang").train_lightly(STARVED);
    outcome.assert_verdict("pipeline.wait");
    assert_eq!(outcome.gpu()["method"], "probes");
}

#[test]
fn with_neither_utilisation_nor_waits_the_answer_is_unknown() {
    let outcome =
        Rig::with_driver("no-utilization").train_lightly(&format!("{STARVED} --wait never"));
    assert_eq!(outcome.verdict(), "unknown");
    assert!(outcome.gpu()["idle_s"].is_null());
    assert!(outcome.text.contains("cannot be measured"));
}

#[test]
fn only_the_jobs_own_gpu_is_reported() {
    let rig = Rig::with_driver("gpus=2");
    must_run(
        rig.run()
            .args(Rig::light_job(STARVED))
            .env("CUDA_VISIBLE_DEVICES", "1"),
    );
    let outcome = rig.outcome(1);
    outcome.assert_verdict("pipeline.wait");
    assert_eq!(outcome.report["gpus"].as_array().unwrap().len(), 1);
    assert_eq!(
        outcome.gpu()["uuid"],
        "GPU-00000000-0000-0000-0000-000000000002"
    );
}

#[test]
fn without_a_driver_the_job_is_not_started() {
    let missing = Rig::default();
    // An unloadable file, so that a real driver on this machine is not found instead.
    std::fs::write(missing.path("driver/libnvidia-ml.so.1"), "").unwrap();
    for (rig, remedy) in [
        (missing, "Install the driver"),
        (Rig::with_driver("not-loaded"), "modprobe"),
        (Rig::with_driver("mismatch"), "different versions"),
    ] {
        let output = rig.run().args(["touch", "ran"]).output().unwrap();
        assert_eq!(output.status.code(), Some(125));
        assert!(stderr_of(&output).contains(remedy), "{output:?}");
        assert!(!rig.path("ran").exists() && !rig.path("job.whyidle").exists());
        assert_eq!(
            rig.whyidle(&["doctor"]).output().unwrap().status.code(),
            Some(1)
        );
    }
}

#[test]
fn a_return_probe_that_was_attached_alone_reports_only_its_own_process() {
    let rig = Rig::with_driver("gpus=2");
    let mut run = rig.run();
    must_run(
        run.env("WHYIDLE_SINGLE_UPROBES", "1")
            .args(Rig::light_job("--ranks 2 --steps 20")),
    );
    let calls = rig.records().cuda_calls;
    let [waits, returns] = [Call::WaitForStream, Call::Return]
        .map(|kind| calls.iter().filter(|call| call.call() == kind).count());
    assert!(
        waits >= 20 && returns <= waits + 2,
        "{waits} waits, {returns} returns"
    );
}

#[test]
fn a_capped_gpu_under_mps_is_said_to_be_shared_and_loses_nothing_to_its_cap() {
    let outcome = Rig::with_driver("capped,mps,late-stamps")
        .train_lightly(&format!("{STARVED} --wait never"));
    outcome.assert_verdict("pipeline.wait");
    assert!(outcome.warns_of("shared through MPS"));
    assert!(outcome.gpu()["throttled_s"]["power"].as_f64().unwrap() > 2.0);
    assert!(!outcome.report["leaks"].to_string().contains("throttling"));
}

#[test]
fn a_gpu_with_another_process_on_it_is_said_to_be_shared() {
    let rig = Rig::with_driver("blocking-waits");
    let _other = rig.start_job("--load sleep:200");
    assert!(
        rig.train_lightly("--seconds 2")
            .warns_of("shared in time slices")
    );
}

#[test]
fn nvml_is_asked_about_the_jobs_gpu_once_a_second_and_less_if_it_is_slow() {
    /// In one reading: two for the samples, one for the clocks, and up to three for the processes.
    const CALLS: u64 = 6;
    let rigs = ["gpus=2", "gpus=2,slow"].map(Rig::with_driver);
    let runs = rigs.each_ref().map(|rig| {
        let job = Rig::light_job("--load sleep:60 --wait never --seconds 60");
        Background::start(
            rig.run()
                .args(job)
                .env("CUDA_VISIBLE_DEVICES", "0")
                .stderr(Stdio::null()),
        )
    });
    rigs[0].wait_for_training(0);
    std::thread::sleep(Duration::from_secs(7));
    let counts = || {
        [(0, 0), (0, 1), (1, 0)].map(|(rig, gpu): (usize, _)| rigs[rig].counter(gpu, NVML_CALLS))
    };
    let before = counts();
    std::thread::sleep(Duration::from_secs(4));
    let [own, other, slow] = [0, 1, 2].map(|index| counts()[index] - before[index]);
    drop(runs);
    assert!(
        (2 * CALLS..=6 * CALLS).contains(&own) && other <= CALLS && slow <= 2 * CALLS,
        "{own} {other} {slow}"
    );
}

#[test]
fn watch_lets_go_of_nvml_between_jobs_and_recovers_from_a_lost_gpu() {
    let rig = Rig::with_driver("lost,recovers,blocking-waits");
    let log = std::fs::File::create(rig.path("log")).unwrap();
    let mut watch = rig.whyidle(&["watch", "--interval=1s"]);
    let _watch = Background::start(watch.stdout(log.try_clone().unwrap()).stderr(log));
    let job = rig.start_job("--load sleep:60 --wait never");
    let log = || std::fs::read_to_string(rig.path("log")).unwrap();
    wait_for("the loss", || log().contains("lost contact"));
    for users in [0, 1] {
        wait_for("NVML to be closed and opened", || {
            rig.counter(0, NVML_USERS) == users
        });
    }
    let lines = log().lines().count();
    wait_for("later lines", || log().lines().count() >= lines + 3);
    assert!(
        log().lines().last().unwrap().contains("pipeline.wait"),
        "{}",
        log()
    );
    drop(job);
    let mut closed = 0;
    wait_for("NVML to stay closed", || {
        std::thread::sleep(Duration::from_millis(50));
        closed = if rig.counter(0, NVML_USERS) == 0 {
            closed + 1
        } else {
            0
        };
        closed == 5
    });
}
