//! Without privileges, is the family of the cause right?

use std::collections::BTreeMap;

use whyidle_tests::cases::CASES;

use crate::{Section, headline, table};

pub fn run(only: &str) -> Option<Section> {
    let mut by_family: BTreeMap<&str, (usize, Vec<String>)> = BTreeMap::new();
    let mut worst_idle_error: f64 = 0.0;
    for case in CASES.iter().filter(|case| case.name.contains(only)) {
        let family = case.verdict.split('.').next()?;
        for &(setting, flags) in case.variants {
            let outcome = setting.train_under(&["--mode", "procfs"], flags);
            let idle_error = 100.0 * (outcome.idle_share() - outcome.true_idle_share).abs();
            worst_idle_error = worst_idle_error.max(idle_error);
            eprintln!(
                "{}: {}, idle off by {idle_error:.1}",
                case.name,
                outcome.verdict()
            );
            let (runs, misses) = by_family.entry(family).or_default();
            *runs += 1;
            if outcome.family() != family {
                eprintln!("MISSED {flags}\n{}", outcome.text);
                misses.push(format!("`{}` for {}", outcome.family(), case.name));
            }
        }
    }
    let runs: usize = by_family.values().map(|(runs, _)| runs).sum();
    let right = runs
        - by_family
            .values()
            .map(|(_, misses)| misses.len())
            .sum::<usize>();
    let row = |(family, (runs, misses)): (&&str, &(usize, Vec<String>))| {
        [
            format!("`{family}`"),
            runs.to_string(),
            (runs - misses.len()).to_string(),
            misses.join("; "),
        ]
    };
    let rows: Vec<_> = by_family.iter().map(row).collect();
    (runs > 0).then(|| Section {
        headlines: vec![
            headline(
                "Right family in procfs mode (simulated GPU)",
                "85% of runs",
                &format!("{right} of {runs}"),
                right * 20 >= runs * 17,
            ),
            headline(
                "Idle share in procfs mode, worst error (simulated GPU)",
                "",
                &format!("{worst_idle_error:.1} points"),
                true,
            ),
        ],
        details: format!(
            "### Families in procfs mode\n\n{}",
            table(["Planted", "Runs", "Right", "Said instead"], &rows)
        ),
    })
}
