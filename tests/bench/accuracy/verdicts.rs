//! Is the top cause right, is the evidence there, and are decoys left alone?

use std::collections::BTreeMap;

use whyidle_tests::cases::{CASES, Shows};

use crate::{Section, headline, table};

pub fn run(only: &str) -> Option<Section> {
    let mut confusion: BTreeMap<&str, BTreeMap<String, usize>> = BTreeMap::new();
    let mut faults = Vec::new();
    let (mut runs, mut right, mut complete, mut decoys, mut blamed) = (0, 0, 0, 0, 0);
    let mut worst_idle_error: f64 = 0.0;
    for case in CASES.iter().filter(|case| case.name.contains(only)) {
        for &(setting, flags) in case.variants {
            let outcome = setting.train(flags);
            let omissions = case.omissions(&outcome);
            let is_right = outcome.verdict() == case.verdict;
            let idle_error = 100.0 * (outcome.idle_share() - outcome.true_idle_share).abs();
            *confusion
                .entry(case.verdict)
                .or_default()
                .entry(outcome.verdict().to_owned())
                .or_default() += 1;
            runs += 1;
            right += usize::from(is_right);
            complete += usize::from(is_right && omissions.is_empty());
            decoys += usize::from(case.is_decoy());
            let blames_decoy = omissions
                .iter()
                .any(|shows| matches!(shows, Shows::NoBlameOn(_)));
            blamed += usize::from(case.is_decoy() && (!is_right || blames_decoy));
            worst_idle_error = worst_idle_error.max(idle_error);

            let share = 100.0 * outcome.share(outcome.verdict());
            eprintln!(
                "{}: {} ({share:.0}%), idle off by {idle_error:.1}",
                case.name,
                outcome.verdict()
            );
            if !is_right || !omissions.is_empty() {
                eprintln!("MISSED {flags}: {omissions:?}\n{}", outcome.text);
                let fault = if is_right {
                    format!("lacked `{omissions:?}`")
                } else {
                    format!("said `{}`", outcome.verdict())
                };
                faults.push([case.name.to_owned(), format!("`{flags}`"), fault]);
            }
        }
    }
    let row = |(planted, said): (&&str, &BTreeMap<String, usize>)| {
        let others = said.iter().filter(|(verdict, _)| verdict != planted);
        let others: Vec<_> = others
            .map(|(verdict, count)| format!("`{verdict}` {count}"))
            .collect();
        let right = said.get(*planted).unwrap_or(&0);
        [
            format!("`{planted}`"),
            said.values().sum::<usize>().to_string(),
            right.to_string(),
            others.join(", "),
        ]
    };
    let rows: Vec<_> = confusion.iter().map(row).collect();
    let mut details = format!(
        "### Confusion matrix\n\n{}",
        table(["Planted", "Runs", "Right", "Said instead"], &rows)
    );
    if !faults.is_empty() {
        details = format!(
            "{details}\n{}",
            table(["Case", "Flags", "The report"], &faults)
        );
    }
    let headlines = vec![
        headline(
            "Right top cause (simulated GPU)",
            "95% of 60 or more runs",
            &format!("{right} of {runs}"),
            right * 20 >= runs * 19,
        ),
        headline(
            "The same, with all the evidence that the case calls for",
            "",
            &format!("{complete} of {runs}"),
            true,
        ),
        headline(
            "Blame on a healthy job or a decoy (simulated GPU)",
            "none",
            &format!("{blamed} of {decoys}"),
            blamed == 0,
        ),
        headline(
            "Idle share, worst error (simulated GPU)",
            "3 points",
            &format!("{worst_idle_error:.1} points"),
            worst_idle_error <= 3.0,
        ),
    ];
    (runs > 0).then_some(Section { headlines, details })
}
