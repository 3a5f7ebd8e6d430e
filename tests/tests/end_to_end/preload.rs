//! Without privileges, through the preloaded library.

use std::process::Output;

use whyidle_tests::Setting::{Http, Plain, ThrottledDisk};
use whyidle_tests::training::{Bed, Errors, Program};
use whyidle_tests::{Rig, must_run, python, stderr_of, stdout_of, workload};

const PRELOAD: &[&str] = &["--mode", "preload"];

#[test]
fn a_real_program_gets_its_steps_and_its_idle_time() {
    let (bed, program) = (
        Bed::with_gpus(1).without_privileges(),
        Program::named("resnet"),
    );
    let truth = bed.profile(program, "--steps 40 --workers 1");
    let report = bed.rig.report();
    let (gpu, capture) = (&report["gpus"][0], &report["capture"]);
    assert!(
        capture["mode"] == "procfs" && capture["preload"] == true,
        "{capture}"
    );
    assert_eq!(gpu["steps"]["source"], "optimizer");
    Errors::of(gpu, &truth[0]).assert_on_target();
    assert_eq!(gpu["verdict"], "pipeline.preprocess");
    assert_eq!(gpu["unprobed_s"], 0.0);
}

#[test]
fn a_wait_names_its_file_its_server_or_who_holds_the_interpreter_lock() {
    for (setting, flags, cause, says) in [
        (
            ThrottledDisk(10),
            "--load read:1024 --workers 2",
            "storage.disk",
            "/data/shard-",
        ),
        (Http(40), "--load fetch:3", "storage.object", "127.0.0.1:"),
        (
            Plain,
            "--side-thread compute:100",
            "trainer.gil",
            "run_beside",
        ),
    ] {
        let outcome = setting.train_in(&setting.rig().without_privileges(), flags);
        outcome.assert_verdict(cause);
        assert!(outcome.evidence(cause).to_string().contains(says));
        assert!(outcome.forecast("remove").is_some());
    }
}

fn strict_job(rig: &Rig, arguments: &[&str]) -> Output {
    let compile = |source, flags: &str| {
        must_run(
            rig.command("cc")
                .arg(workload(source))
                .args(flags.split(' ')),
        )
    };
    compile(
        "strict_driver.c",
        "-shared -fPIC -Wl,--hash-style=sysv -o driver/libcuda.so.1",
    );
    compile(
        "strict_job.c",
        "-w -fexceptions -pthread -Ldriver -l:libcuda.so.1 -o job",
    );
    rig.run().arg("./job").args(arguments).output().unwrap()
}

fn hits(rig: &Rig, symbol: &str) -> u64 {
    let mut hits = rig.hits().into_iter();
    hits.find(|(name, _)| name == symbol)
        .map_or(0, |(_, count)| count)
}

#[test]
fn every_launch_is_seen_however_it_is_reached_and_nothing_changes_for_the_job() {
    let rig = Rig::default().with_flags(PRELOAD);
    let output = strict_job(&rig, &[]);
    assert!(output.status.success(), "{output:?}");
    assert_eq!(
        hits(&rig, "cuLaunchKernel").to_string(),
        stdout_of(&output).trim()
    );
    assert_eq!(
        [
            hits(&rig, "cuLaunchKernel_ptsz"),
            hits(&rig, "cuMemcpyBatchAsync_v2")
        ],
        [1, 1]
    );
}

#[test]
fn the_job_never_waits_for_whyidle_and_is_silent_without_it() {
    let rig = Rig::default().with_flags(PRELOAD);
    let stopped = strict_job(&rig, &["stop"]);
    let launches: u64 = stdout_of(&stopped).trim().parse().unwrap();
    let lost = rig.report()["capture"]["lost_events"].as_u64().unwrap();
    // A few of those that were lost were no launches.
    let counted = hits(&rig, "cuLaunchKernel") + lost;
    assert!(
        lost > 200_000 && (launches..launches + 20).contains(&counted),
        "{lost} and {counted} of {launches}"
    );

    let killed = strict_job(&rig, &["kill"]);
    assert!(
        stdout_of(&killed).trim().parse::<u64>().is_ok(),
        "{killed:?}"
    );
    assert_eq!(stderr_of(&killed), "");
}

#[test]
fn an_exception_passes_through_a_hooked_backward_pass() {
    let rig = Rig::default().with_flags(&["--mode", "preload", "--device", "cpu"]);
    must_run(rig.run().arg(python()).arg(workload("failing_backward.py")));
    assert_eq!(rig.report()["gpus"][0]["steps"]["count"], 30);
}

#[test]
fn it_lives_beside_a_library_that_asks_for_the_next_definition() {
    const WRAPPER: &str = r#"#define _GNU_SOURCE
        #include <dlfcn.h>
        long write(int file, const char *text, long length) {
            long (*next)(int, const char *, long) = dlsym(RTLD_NEXT, "write");
            return next(file, "+", 1), next(file, text, length);
        }"#;
    let rig = Rig::default().with_flags(PRELOAD);
    std::fs::write(rig.path("wrapper.c"), WRAPPER).unwrap();
    must_run(
        rig.command("cc")
            .args(["-shared", "-fPIC", "wrapper.c", "-o", "wrapper.so"]),
    );
    for order in ["$PWD/wrapper.so:$LD_PRELOAD", "$LD_PRELOAD:$PWD/wrapper.so"] {
        let line = format!("printf text | LD_PRELOAD={order} cat");
        assert_eq!(must_run(rig.run().args(["sh", "-c", &line])), "+text");
    }
}

#[test]
fn the_job_gains_two_variables_and_in_procfs_mode_none() {
    let gained = |flags| {
        let rig = Rig::default().with_flags(flags);
        let before = must_run(rig.command("env").env("LD_PRELOAD", "libm.so.6"));
        let after = must_run(rig.run().env("LD_PRELOAD", "libm.so.6").arg("env"));
        let new = after
            .lines()
            .filter(|line| !before.lines().any(|old| old == *line));
        let folder = rig.path("").display().to_string();
        new.map(|line| line.replace(&folder, ""))
            .collect::<Vec<_>>()
    };
    assert_eq!(gained(&["--mode", "procfs"]), [""; 0]);
    let new = gained(PRELOAD);
    assert!(
        matches!(&new[..], [library, ring] if library.starts_with("LD_PRELOAD=libm.so.6:cache/whyidle/")
            && ring.starts_with("WHYIDLE_PRELOAD=")),
        "{new:?}"
    );
}

#[test]
fn where_it_cannot_be_loaded_the_job_is_sampled_and_the_user_told_once() {
    const NOEXEC: &str =
        "mkdir cache && mount -t tmpfs -o noexec none cache && TMPDIR=$PWD/cache exec \"$@\"";
    let rig = Rig::default().without_privileges();
    std::fs::write(rig.path("static.c"), "int main() { return 0; }").unwrap();
    must_run(
        rig.command("cc")
            .args(["-static", "static.c", "-o", "static"]),
    );
    for (wrapper, job, reason) in [
        (
            &["unshare", "--mount", "sh", "-c", NOEXEC, "sh"][..],
            "true",
            "mounted noexec",
        ),
        (&[], "./static", "statically linked"),
    ] {
        let output = rig
            .whyidle_under(wrapper, &["run", "-o", "job.whyidle", "--", job])
            .output()
            .unwrap();
        assert!(
            output.status.success() && stderr_of(&output).matches("can be preloaded").count() == 1,
            "{output:?}"
        );
        let capture = &rig.report()["capture"];
        assert!(capture["preload"] == false && capture["warnings"].to_string().contains(reason));
    }
    let refused = rig
        .attach(&["--mode", "preload", "--pid", "1"])
        .output()
        .unwrap();
    assert!(
        refused.status.code() == Some(125) && stderr_of(&refused).contains("only `whyidle run`")
    );
}
