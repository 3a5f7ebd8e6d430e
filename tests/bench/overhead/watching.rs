//! Whether `watch` stays the same size for half an hour, while jobs come and go.

use std::fmt::Write;
use std::process::Stdio;
use std::thread::sleep;
use std::time::{Duration, Instant};

use whyidle_tests::{Background, Footprint, Rig, python, workload};

use crate::{Section, headline};

const PERIODS: u64 = 6;
const PERIOD_MINUTES: u64 = 5;
const JOBS: [&str; 5] = [
    "--load decode:30 --workers 4 --step-ms 20",
    "--load sleep:60 --epoch-steps 10 --workers 2",
    "--kernels 500 --step-ms 25 --trainer compute:20",
    "--tensors 20 --workers 2 --start-method spawn",
    "--load compute:10 --workers 0 --side-thread compute:5,sleep:20",
];

pub fn measure() -> Section {
    let rig = Rig::default();
    let log = std::fs::File::create(rig.path("watch.log")).unwrap();
    let whyidle = Background::start(rig.whyidle(&["watch", "--mode", "ebpf"]).stdout(log));
    let mut jobs = JOBS.iter().cycle();
    let (mut running, mut started) = (None::<Background>, 0);
    let mut details = "Memory under `watch`\n\n| Minutes | Jobs so far | Mean MB | Peak MB | Share of a core |\n|---|---|---|---|---|\n".to_owned();
    let (mut cpu_s, mut means, mut peak) = (0.0, Vec::new(), 0.0);
    for period in 0..PERIODS {
        let (began, mut sizes, mut most) = (Instant::now(), Vec::new(), 0.0);
        while began.elapsed() < Duration::from_mins(PERIOD_MINUTES) {
            sleep(Duration::from_secs(1));
            let footprint = Footprint::of(whyidle.0.id());
            sizes.push(footprint.megabytes);
            most = footprint.peak_megabytes.max(most);
            if running
                .as_mut()
                .is_none_or(|job| job.0.try_wait().unwrap().is_some())
            {
                let mut job = rig.command(python());
                job.arg(workload("train.py"))
                    .args(jobs.next().unwrap().split(' '))
                    .arg("--seconds=25");
                (running, started) = (
                    Some(Background::start(job.stderr(Stdio::null()))),
                    started + 1,
                );
            }
        }
        let mean = sizes.iter().sum::<f64>() / sizes.len() as f64;
        let last = Footprint::of(whyidle.0.id());
        most = last.peak_megabytes.max(most);
        let before = std::mem::replace(&mut cpu_s, last.cpu_s);
        let line = format!(
            "| {} to {} | {started} | {mean:.0} | {most:.0} | {:.1}% |",
            period * PERIOD_MINUTES,
            (period + 1) * PERIOD_MINUTES,
            100.0 * (cpu_s - before) / began.elapsed().as_secs_f64()
        );
        eprintln!("{line}");
        let _ = writeln!(details, "{line}");
        means.push(mean);
        peak = most.max(peak);
    }
    let said = std::fs::read_to_string(rig.path("watch.log")).unwrap();
    assert!(
        said.matches("pipeline.").count() > started,
        "the jobs were not explained:\n{said}"
    );
    let result = format!(
        "{peak:.0} MB at most; the mean went from {:.0} to {:.0} MB",
        means[0],
        means[means.len() - 1]
    );
    Section {
        rows: vec![headline(
            "Memory over a 30-minute `watch`",
            "100 MB, flat",
            &result,
            peak <= 100.0 && means[means.len() - 1] <= 1.1 * means[0],
        )],
        details,
    }
}
