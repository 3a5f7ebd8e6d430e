//! The CPU time, memory and disk that recording one GPU with four workers takes, and how soon it starts.

use std::process::Stdio;
use std::thread::sleep;
use std::time::{Duration, SystemTime};

use whyidle_tests::{Background, Footprint, Rig, must_run, python, wait_for, workload};

use crate::{Section, row};

/// Until then whyidle reads symbol tables, and samples Python densely.
const SETTLING_S: u32 = 20;
const MEASURED_S: u32 = 60;
const STARTS: usize = 21;

pub fn measure() -> Section {
    let rig = Rig::default();
    let flags = "jpeg --workers 4 --kernels 50 --step-ms 20";
    std::fs::write(rig.path("progress"), [0; 16]).unwrap();
    let whyidle = Background::start(
        rig.run()
            .arg(python())
            .arg(workload("timed.py"))
            .args(flags.split(' '))
            .stderr(Stdio::null()),
    );
    wait_for("the recording", || rig.path("job.whyidle").exists());
    let mut peak: f64 = 0.0;
    let [(settled, size_then), (last, size_now)] = [SETTLING_S, MEASURED_S].map(|seconds| {
        for _ in 0..seconds {
            sleep(Duration::from_secs(1));
            peak = peak.max(Footprint::of(whyidle.0.id()).megabytes);
        }
        (
            Footprint::of(whyidle.0.id()).cpu_s,
            rig.path("job.whyidle").metadata().unwrap().len(),
        )
    });
    drop(whyidle);
    let steps_per_s = 1.0 / rig.report()["gpus"][0]["steps"]["mean_s"].as_f64().unwrap();
    let per_second = |amount: f64| amount / f64::from(MEASURED_S);
    let hourly = per_second((size_now - size_then) as f64) * 3600.0 / 1e6;
    let rows = vec![
        row(
            "whyidle's CPU, one GPU with four workers",
            "2% of a core",
            format!(
                "{:.2}%, after {settled:.1} s in the first {SETTLING_S} s",
                100.0 * per_second(last - settled)
            ),
        ),
        row("Its memory meanwhile", "100 MB", format!("{peak:.0} MB")),
        row(
            "Its recording",
            "100 MB an hour",
            format!("{hourly:.0} MB, at {steps_per_s:.0} steps a second"),
        ),
        row(
            "From the command to the job's start",
            "300 ms",
            start_time(&rig),
        ),
    ];
    Section {
        rows,
        details: String::new(),
    }
}

fn start_time(rig: &Rig) -> String {
    let mut milliseconds = [(); STARTS].map(|()| {
        let typed = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis();
        let started: u128 = must_run(rig.run().args(["date", "+%s%3N"]))
            .trim()
            .parse()
            .unwrap();
        started - typed
    });
    milliseconds.sort_unstable();
    format!(
        "{} ms, and {} ms at worst",
        milliseconds[STARTS / 2],
        milliseconds[STARTS - 1]
    )
}
