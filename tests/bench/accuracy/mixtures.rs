//! With two causes at once, does each get its share?

use whyidle_tests::Setting::{self, Disk, Fuse, Http, Plain};

use crate::{Section, headline, table};

/// A cause, and the milliseconds of it that were planted in each step.
type Part = (&'static str, f64);

/// In the last two the loader takes 125 ms, of which the GPU's 25 and the trainer's own hide some.
#[rustfmt::skip]
const MIXTURES: &[(Setting, &str, [Part; 2])] = &[
    (Plain, "--load sleep:90,compute:60", [("pipeline.wait", 90.0), ("pipeline.preprocess", 60.0)]),
    (Plain, "--load compute:120,sleep:40 --start-method spawn", [("pipeline.wait", 40.0), ("pipeline.preprocess", 120.0)]),
    (Plain, "--load sleep:240,compute:60 --workers 2 --start-method forkserver", [("pipeline.wait", 240.0), ("pipeline.preprocess", 60.0)]),
    (Http(100), "--load fetch:1,compute:50", [("storage.object", 100.0), ("pipeline.preprocess", 50.0)]),
    (Fuse(25), "--load open_files:2,digest:100", [("storage.fuse", 50.0), ("pipeline.preprocess", 100.0)]),
    (Disk, "--load read_cached:60,sleep:60 --seconds 5", [("storage.cache", 60.0), ("pipeline.wait", 60.0)]),
    (Plain, "--trainer compute:40,sleep:20", [("trainer.compute", 40.0), ("trainer.wait", 20.0)]),
    (Plain, "--workers 0 --load compute:30 --trainer compute:30 --seconds 5", [("pipeline.preprocess", 30.0), ("trainer.compute", 30.0)]),
    (Plain, "--load sleep:125 --trainer compute:30", [("pipeline.wait", 70.0), ("trainer.compute", 30.0)]),
    (Plain, "--load compute:125 --trainer sleep:50 --wait never", [("pipeline.preprocess", 50.0), ("trainer.wait", 50.0)]),
];

pub fn run(only: &str) -> Option<Section> {
    let mut rows = Vec::new();
    let mut worst: f64 = 0.0;
    for (setting, flags, parts) in MIXTURES.iter().filter(|(_, flags, _)| flags.contains(only)) {
        let outcome = setting.train(flags);
        let planted = parts.map(|(_, time)| 100.0 * time / (parts[0].1 + parts[1].1));
        let reported = parts.map(|(cause, _)| 100.0 * outcome.share(cause));
        let error = (planted[0] - reported[0])
            .abs()
            .max((planted[1] - reported[1]).abs());
        worst = worst.max(error);
        let pair = |[first, second]: [f64; 2]| format!("{first:.0} / {second:.0}");
        let row = [
            format!("`{}` / `{}`", parts[0].0, parts[1].0),
            format!("`{flags}`"),
            pair(planted),
            pair(reported),
        ];
        eprintln!(
            "{}\n{}",
            row.join("  "),
            if error > 8.0 { &outcome.text } else { "" }
        );
        rows.push(row);
    }
    let result = format!("{worst:.1} points at worst, in {}", rows.len());
    (!rows.is_empty()).then(|| Section {
        headlines: vec![headline(
            "Each share in a two-cause mixture (simulated GPU)",
            "8 points",
            &result,
            worst <= 8.0,
        )],
        details: format!(
            "### Mixtures\n\n{}",
            table(["Causes", "Flags", "Planted, %", "Reported, %"], &rows)
        ),
    })
}
