//! The CPU time, memory and disk that recording one GPU with four workers takes, and how soon it starts.

use std::process::Stdio;
use std::thread::sleep;
use std::time::{Duration, SystemTime};

use whyidle_tests::{Background, Footprint, Rig, must_run, python, wait_for, workload};

use crate::{Section, headline};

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
            peak = peak.max(Footprint::of(whyidle.0.id()).peak_megabytes);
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
    let (cpu, starts) = (100.0 * per_second(last - settled), start_times(&rig));
    let rows = vec![
        headline(
            "whyidle's CPU, one GPU with four workers",
            "2% of a core",
            &format!("{cpu:.2}%, after {settled:.1} s in the first {SETTLING_S} s"),
            cpu <= 2.0,
        ),
        headline(
            "Its memory meanwhile",
            "100 MB",
            &format!("{peak:.0} MB"),
            peak <= 100.0,
        ),
        headline(
            "Its recording",
            "100 MB an hour",
            &format!("{hourly:.0} MB, at {steps_per_s:.0} steps a second"),
            hourly <= 100.0,
        ),
        headline(
            "From the command to the job's start",
            "300 ms",
            &format!(
                "{} ms, and {} ms at worst",
                starts[STARTS / 2],
                starts[STARTS - 1]
            ),
            starts[STARTS / 2] <= 300,
        ),
    ];
    Section {
        rows,
        details: String::new(),
    }
}

/// In milliseconds, shortest first.
fn start_times(rig: &Rig) -> [u128; STARTS] {
    let mut milliseconds = [(); STARTS].map(|()| {
        let typed = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis();
        let started: u128 = must_run(rig.run().args(["date", "+%s%3N"]))
            .trim()
            .parse()
            .unwrap();
        started - typed
    });
    milliseconds.sort_unstable();
    milliseconds
}
