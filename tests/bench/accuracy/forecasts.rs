//! Does really applying a fix gain what was forecast?

use whyidle_tests::Setting::{self, CpuHogs, CpuQuota, Disk, Fuse, Http, Plain, ThrottledDisk};

use crate::{Section, headline, table};

/// A name, the start of a fix, and the job before and after. The flags for after are added to those
/// for before, and override them. For `workers`, the count is the one that the report advises.
type Trial = (
    &'static str,
    &'static str,
    Setting,
    &'static str,
    Setting,
    &'static str,
);

#[rustfmt::skip]
const TRIALS: &[Trial] = &[
    ("a wait, with decoding behind it", "remove:pipeline.wait", Plain, "--load sleep:45,compute:35", Plain, "--load compute:35"),
    ("decoding, with a wait behind it", "remove:pipeline.preprocess", Plain, "--load sleep:45,compute:35", Plain, "--load sleep:45"),
    ("decoding alone", "remove:pipeline.preprocess", Plain, "--load decode:70", Plain, "--load compute:0"),
    ("the trainer, with the loader behind it", "remove:trainer.compute", Plain, "--load sleep:40 --trainer compute:40", Plain, "--trainer compute:0"),
    ("a disk, with decoding behind it", "remove:storage.disk", ThrottledDisk(8), "--load read:1024,compute:40", Disk, "--load compute:40"),
    ("FUSE, with the trainer behind it", "remove:storage.fuse", Fuse(10), "--load open_files:10 --trainer compute:20", Plain, "--load compute:0"),
    ("a rare slow sample", "remove:pipeline.wait", Plain, "--load rare_sleep:500,compute:10", Plain, "--load compute:10"),
    ("checkpoints", "remove:trainer.checkpoint", Disk, "--trainer save:64", Disk, "--trainer compute:0"),
    ("garbage collection", "remove:trainer.gc", Plain, "--startup keep:1000 --trainer collect:4", Plain, "--trainer compute:0"),
    ("restarts", "remove:pipeline.restart", Plain, "--epoch-steps 8 --workers 3", Plain, "--persistent"),
    ("a CPU limit", "remove:cpu.quota", CpuQuota(0.5), "--load compute:40", Plain, ""),
    ("another tenant", "remove:cpu.contention", CpuHogs(2), "--load compute:40", Plain, ""),
    ("more workers for a wait", "workers", Plain, "--load sleep:100", Plain, ""),
    ("more workers for HTTP", "workers", Http(60), "--load fetch:2", Http(60), ""),
    ("more workers, up to the CPUs", "workers", Plain, "--load compute:80 --step-ms 10", Plain, ""),
    ("more workers, with no CPU to spare", "workers", Plain, "--load compute:100 --step-ms 5 --workers 2", Plain, ""),
    ("more workers on a throttled disk", "workers", ThrottledDisk(10), "--load read:1024", ThrottledDisk(10), ""),
    ("workers in place of none", "workers", Plain, "--load compute:20 --workers 0", Plain, ""),
];

pub fn run(only: &str) -> Option<Section> {
    let mut rows = Vec::new();
    let mut errors = Vec::new();
    for &(name, fix, setting, flags, fixed_setting, fixed_flags) in
        TRIALS.iter().filter(|trial| trial.0.contains(only))
    {
        let flags = format!("{flags} --seconds 5");
        let before = setting.train(&flags);
        let (fix, forecast) = before.forecast(fix).unwrap_or(("none given", 0.0));
        let workers = fix
            .strip_prefix("workers:")
            .map_or(String::new(), |count| format!("--workers {count}"));
        let after = fixed_setting.train(&format!("{flags} {fixed_flags} {workers}"));
        // Each step is the same work for the GPU, so speed goes with its true busy share.
        let gained = (1.0 - after.true_idle_share) / (1.0 - before.true_idle_share);
        let error = 100.0 * (forecast / gained - 1.0);
        let row = [
            name.to_owned(),
            format!("`{fix}`"),
            format!("{forecast:.2}x"),
            format!("{gained:.2}x"),
            format!("{error:+.1}%"),
        ];
        eprintln!("{}", row.join("  "));
        if error.abs() > 7.0 {
            eprintln!("{}{}", before.text, after.text);
        }
        rows.push(row);
        errors.push(error.abs());
    }
    errors.sort_by(f64::total_cmp);
    let (&median, &worst) = errors.get(errors.len() / 2).zip(errors.last())?;
    let result = format!(
        "median {median:.1}%, worst {worst:.1}%, in {}",
        errors.len()
    );
    Some(Section {
        headlines: vec![headline(
            "Forecast against the applied fix (simulated GPU)",
            "median 5%, worst 10%",
            &result,
            median <= 5.0 && worst <= 10.0,
        )],
        details: format!(
            "### Forecasts\n\n{}",
            table(["Case", "Fix", "Forecast", "Gained", "Error"], &rows)
        ),
    })
}
