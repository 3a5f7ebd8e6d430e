//! Does the gate flake? Run it with `cargo xtask bench gate`.

use whyidle_tests::{Rig, machine, stdout_of};

const RUNS: usize = 20;
const JOB: &str = "--workers 1 --step-ms 30 --seconds 4";
/// A step takes about 50 ms and the loader sets the pace. Each regression adds a tenth of that.
const UNCHANGED: &str = "--load sleep:18,compute:30";
const REGRESSIONS: [(&str, &str); 2] = [
    ("pipeline.wait", "--load sleep:23,compute:30"),
    ("pipeline.preprocess", "--load sleep:18,compute:35"),
];

fn main() {
    let rig = Rig::default();
    rig.train(&format!("{JOB} {UNCHANGED}"));
    std::fs::rename(rig.path("job.whyidle"), rig.path("base.whyidle")).unwrap();
    let check = |flags: &str| {
        rig.train(&format!("{JOB} {flags}"));
        let arguments = [
            "check",
            "job.whyidle",
            "--baseline",
            "base.whyidle",
            "--max-regression",
            "5%",
        ];
        let output = rig.whyidle(&arguments).output().unwrap();
        eprint!("{}", stdout_of(&output));
        (output.status.code(), stdout_of(&output))
    };
    let (mut passed, mut caught, mut named) = (0, 0, 0);
    let mut wrong = 0;
    for &(cause, flags) in REGRESSIONS.iter().cycle().take(RUNS) {
        let (rerun, _) = check(UNCHANGED);
        passed += usize::from(rerun == Some(0));
        let (status, said) = check(flags);
        caught += usize::from(status == Some(1));
        wrong += usize::from(rerun == Some(1)) + usize::from(status == Some(0));
        named += usize::from(said.contains(&format!("{cause} grew most")));
    }
    println!(
        "{} The GPU is simulated.

| At `--max-regression 5%` | Target | Result |
|---|---|---|
| Reruns of the unchanged job that passed | {RUNS} of {RUNS} | {passed} |
| Regressions of 10% that failed | {RUNS} of {RUNS} | {caught} |
| Those that named the planted cause | | {named} |
| Wrong answers; any other miss could not be told | 0 | {wrong} |",
        machine()
    );
}
