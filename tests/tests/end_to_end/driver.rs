//! Drivers differ, and fail. whyidle says what it can and no more.

use whyidle_tests::{Rig, must_run, python, stderr_of, workload};

const STARVED: &str = "--load sleep:60 --seconds 3";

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

fn hits(rig: &Rig) -> Vec<(String, u64)> {
    let report = rig.report();
    let probes = report["capture"]["probes"].as_array().unwrap().iter();
    probes
        .map(|probe| {
            (
                probe["symbol"].as_str().unwrap().to_owned(),
                probe["hits"].as_u64().unwrap(),
            )
        })
        .collect()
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
        let mut hits = hits(&rig);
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
    assert_eq!(hits(&rig), [("cuLaunchKernel".to_owned(), 1)]);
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
