//! With no privileges, and so with the preloaded library, is the answer the same?

use whyidle_tests::cases::{CASES, Shows};
use whyidle_tests::faults::{Fault, REAL};
use whyidle_tests::keep_recording;
use whyidle_tests::training::Bed;

use crate::{Section, headline, real, table};

struct Run {
    name: String,
    truth: &'static str,
    said: String,
    /// Absent unless it is a decoy.
    blames_decoy: Option<bool>,
    /// What else it got wrong.
    mistake: Option<String>,
}

impl Run {
    fn is_right(&self) -> bool {
        self.said == self.truth
    }

    fn row(&self) -> [String; 3] {
        let fault = match &self.mistake {
            _ if !self.is_right() => format!("said `{}`", self.said),
            _ if self.blames_decoy == Some(true) => "blamed the decoy".to_owned(),
            mistake => mistake.clone().unwrap_or_default(),
        };
        [self.name.clone(), format!("`{}`", self.truth), fault]
    }
}

pub fn run(only: &str, keeps: bool) -> Option<Section> {
    let (planted, worst_idle_error) = planted(only);
    let real = real_programs(only, keeps);
    let all = || planted.iter().chain(&real);
    all().next()?;
    let share = |measure: &str, percent: usize, right: usize, runs: usize| {
        let (measure, target) = (
            format!("Without privileges: {measure}"),
            format!("{percent}%"),
        );
        headline(
            &measure,
            &target,
            &format!("{right} of {runs}"),
            right * 100 >= runs * percent,
        )
    };
    let right = |runs: &[Run]| runs.iter().filter(|run| run.is_right()).count();
    let family = |name: &str| name.split('.').next().map(str::to_owned);
    let in_family = all().filter(|run| family(&run.said) == family(run.truth));
    let decoys: Vec<_> = all().filter_map(|run| run.blames_decoy).collect();
    let blamed = decoys.iter().filter(|&&blames| blames).count();
    let flawless = real.iter().filter(|run| run.mistake.is_none()).count();
    let rows: Vec<_> = all()
        .map(Run::row)
        .filter(|row| !row[2].is_empty())
        .collect();
    Some(Section {
        headlines: vec![
            share(
                "right top cause in planted cases",
                90,
                right(&planted),
                planted.len(),
            ),
            share(
                "right top cause in real programs",
                90,
                right(&real),
                real.len(),
            ),
            share("right family in both", 98, in_family.count(), all().count()),
            headline(
                "Without privileges: right cause, line and words in real programs",
                "",
                &format!("{flawless} of {}", real.len()),
                true,
            ),
            headline(
                "Without privileges: blame on a healthy job or a decoy",
                "none",
                &format!("{blamed} of {}", decoys.len()),
                blamed == 0,
            ),
            headline(
                "Without privileges: idle share, worst error",
                "3 points",
                &format!("{worst_idle_error:.1} points"),
                worst_idle_error <= 3.0,
            ),
        ],
        details: format!(
            "### Misses without privileges\n\n{}",
            table(["Case", "Cause", "The report"], &rows)
        ),
    })
}

fn planted(only: &str) -> (Vec<Run>, f64) {
    let (mut runs, mut worst_idle_error) = (Vec::new(), 0.0_f64);
    for case in CASES.iter().filter(|case| case.name.contains(only)) {
        for (index, &(setting, flags)) in case.variants.iter().enumerate() {
            let rig = setting.rig().without_privileges();
            let outcome = setting.train_in(&rig, flags);
            assert_eq!(outcome.report["capture"]["preload"], true);
            rig.keep_as(&format!("{} {index}", case.name));
            let idle_error = 100.0 * (outcome.idle_share() - outcome.true_idle_share).abs();
            worst_idle_error = worst_idle_error.max(idle_error);
            let omissions = case.omissions(&outcome);
            let is_blamed = omissions
                .iter()
                .any(|shows| matches!(shows, Shows::NoBlameOn(_)));
            let run = Run {
                name: format!("{}, `{flags}`", case.name),
                truth: case.verdict,
                said: outcome.verdict().to_owned(),
                blames_decoy: case
                    .is_decoy()
                    .then_some(is_blamed || outcome.verdict() != case.verdict),
                mistake: None,
            };
            eprintln!("{}  idle off by {idle_error:.1}", run.row().join("  "));
            runs.push(run);
        }
    }
    (runs, worst_idle_error)
}

fn real_programs(only: &str, keeps: bool) -> Vec<Run> {
    let mut bed = None;
    let run = |&fault: &Fault| {
        let bed = bed.get_or_insert_with(|| Bed::with_gpus(1).without_privileges());
        let report = real::report_on(bed, fault);
        assert_eq!(report["capture"]["preload"], true);
        bed.rig.keep_as(fault.name());
        if let Some(path) = fault.unprivileged_recording().filter(|_| keeps) {
            keep_recording(&bed.rig, &path);
        }
        let gpu = &report["gpus"][0];
        let run = Run {
            name: format!("`{}`", fault.name()),
            truth: fault.verdict,
            said: gpu["verdict"].as_str().unwrap_or("no GPU").to_owned(),
            blames_decoy: (fault.verdict == "healthy").then_some(gpu["verdict"] != "healthy"),
            mistake: fault.mistake(gpu),
        };
        eprintln!("{}", run.row().join("  "));
        run
    };
    REAL.iter()
        .filter(|fault| fault.name().contains(only))
        .map(run)
        .collect()
}
