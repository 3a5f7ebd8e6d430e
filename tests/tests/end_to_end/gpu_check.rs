//! As much of `tests/gpu` as runs without a GPU.

use std::path::{Path, PathBuf};

use whyidle_tests::{Rig, must_run, python, stderr_of};

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("gpu")
}

#[test]
fn its_own_unit_tests_pass() {
    must_run(
        Rig::default()
            .command(python())
            .args(["-m", "unittest", "discover", "-s"])
            .arg(folder()),
    );
}

#[test]
fn it_passes_on_the_simulator() {
    let rig = Rig::default();
    let mut check = rig.command(python());
    check
        .arg(folder().join("check.py"))
        .arg(Rig::program())
        .args([
            "--seconds",
            "3",
            "--keep",
            "kept",
            "--simulator",
            "driver",
            "--case",
            "starved",
            "--case",
            "healthy",
        ]);
    let output = check.output().unwrap();
    let printed = whyidle_tests::stdout_of(&output);
    assert!(output.status.success(), "{printed}{}", stderr_of(&output));
    assert!(
        printed.contains("cuLaunchKernel ") && printed.contains("SIMULATED"),
        "{printed}"
    );
    assert!(rig.path("kept/starved.whyidle").exists() && rig.path("kept/results.json").exists());
}

#[test]
fn it_says_when_there_is_no_gpu() {
    let rig = Rig::default();
    let mut check = rig.command(python());
    let output = check
        .env("CUDA_VISIBLE_DEVICES", "")
        .arg(folder().join("check.py"))
        .arg(Rig::program())
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(stderr_of(&output).contains("PyTorch sees no GPU"));
}
