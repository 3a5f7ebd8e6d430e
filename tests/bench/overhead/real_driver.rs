//! What a probed launch costs on NVIDIA's own library, and how much of a job's time the probes then take.

use whyidle_tests::{Rig, must_run, python, workload};

use crate::{Section, headline};

/// Of `launch_rate.py`.
const LAUNCHES_A_SECOND: f64 = 10_000.0;
/// One whole cycle of the launch probes.
const CYCLE_S: u32 = 32;

pub fn measure() -> Section {
    let row = |driver| {
        let rig = Rig::default();
        rig.use_real_driver(driver);
        let said = must_run(
            rig.run()
                .arg(python())
                .arg(workload("launch_rate.py"))
                .arg(CYCLE_S.to_string()),
        );
        let [probed_ns, mean_ns] = [0, 1].map(|at| {
            said.split_whitespace()
                .nth(at)
                .unwrap()
                .parse::<f64>()
                .unwrap()
        });
        let percent = mean_ns * LAUNCHES_A_SECOND / 1e7;
        let measure =
            format!("Time in traps at 10,000 launches a second, on the real driver {driver}");
        let result = format!(
            "{percent:.2}%, at {:.1} µs for a probed launch",
            probed_ns / 1e3
        );
        headline(&measure, "0.2%", &result, percent <= 0.2)
    };
    Section {
        rows: ["575", "595"].map(row).into(),
        details: String::new(),
    }
}
