//! Steps, idle time and the gate on real training programs. Run it with `cargo xtask bench training`.

use std::fmt::Write;

use clap::Parser;
use serde_json::Value;
use whyidle_tests::training::{Bed, Errors, PROGRAMS, Program};
use whyidle_tests::{Headline, headline, keep_recording, machine, project_file, stdout_of};

/// A program and its slowdowns, each with the flags that make it.
type Baseline = (&'static str, &'static [(&'static str, &'static str)]);

const BASELINES: [Baseline; 3] = [
    (
        "resnet",
        &[
            ("One worker in place of two", "--workers 1"),
            ("A further augmentation", "--color-jitter"),
            ("Larger image files", "--data larger"),
            ("Frequent checkpoints", "--save-every 10"),
            ("A heavier model", "--arch resnet152"),
        ],
    ),
    (
        "trainer",
        &[
            ("Gradient checkpointing", "--gradient-checkpointing"),
            ("Longer sequences", "--length 600"),
            ("A logging callback that syncs", "--log-norms"),
        ],
    ),
    (
        "lightning_fit",
        &[
            ("Gradients copied to the host", "--log-gradients"),
            ("Loading on the trainer's thread", "--workers 0"),
        ],
    ),
];

#[derive(Parser)]
struct Arguments {
    #[arg(long)]
    only: Option<String>,
}

fn main() {
    let only = Arguments::parse().only;
    if only.as_deref() == Some("recordings") {
        return keep_recordings();
    }
    let (mut headlines, mut details) = (Vec::new(), String::new());
    for (name, section) in [
        (
            "steps",
            (|details| steps(details, "", &[])) as fn(&mut String) -> Vec<Headline>,
        ),
        ("preload", |details| {
            steps(
                details,
                ", with the preloaded library",
                &["--mode", "preload"],
            )
        }),
        ("gate", gate),
    ] {
        if only.as_deref().is_none_or(|only| only == name) {
            headlines.extend(section(&mut details));
        }
    }
    println!(
        "{} The GPU is simulated.\n\n| Measure | Target | Result |\n|---|---|---|",
        machine()
    );
    for row in headlines {
        println!("| {} |", row.join(" | "));
    }
    print!("{details}");
}

/// For the tests that replay them.
fn keep_recordings() {
    for program in PROGRAMS {
        let bed = Bed::with_gpus(program.ranks);
        let truth = bed.profile(program, program.brief);
        let kept = project_file("tests/recordings/training").join(program.name);
        keep_recording(&bed.rig, &kept.with_extension("whyidle"));
        std::fs::write(kept.with_extension("json"), format!("{truth:#}\n")).unwrap();
    }
}

/// `how` tells its figures from those of other flags.
fn steps(details: &mut String, how: &str, flags: &'static [&'static str]) -> Vec<Headline> {
    writeln!(details, "\n### Steps and idle time{how}").unwrap();
    *details += "
Each figure is the report's less the timer's: for the mean step in percent, and otherwise in points of the window.

| Program | Verdict | Launches watched | Steps | Mean step | Idle | Idle in `data` | The loader's causes | Evaluation |
|---|---|---|---|---|---|---|---|---|\n";
    let mut all = Vec::new();
    for program in PROGRAMS {
        let bed = Bed::with_gpus(program.ranks).with_flags(flags);
        let truth = bed.profile(program, "");
        let report = bed.rig.report();
        for rank in 0..program.ranks {
            let gpu = &report["gpus"][rank];
            let errors = Errors::of(gpu, &truth[rank]);
            let signed = |error: f64| format!("{:+.1}", 100.0 * error);
            let number = |key: &str| gpu[key].as_f64().unwrap();
            let cells = [
                format!(
                    "`{}.py`{}",
                    program.name,
                    if program.ranks > 1 {
                        format!(", rank {rank}")
                    } else {
                        String::new()
                    }
                ),
                format!("`{}`", gpu["verdict"].as_str().unwrap()),
                format!(
                    "{:.0}%",
                    100.0 * (1.0 - number("unprobed_s") / number("window_s"))
                ),
                errors
                    .steps
                    .map_or("none given".to_owned(), |[count, truth]| {
                        format!("{count} of {truth}")
                    }),
                errors.mean_step.map(signed).unwrap_or_default(),
                signed(errors.idle),
                signed(errors.data_part),
                signed(errors.data_causes),
                signed(errors.evaluation),
            ];
            eprintln!("{}", cells.join(" | "));
            writeln!(details, "| {} |", cells.join(" | ")).unwrap();
            all.push(errors);
        }
    }
    let worst = |error: fn(&Errors) -> f64| {
        100.0 * all.iter().map(|each| error(each).abs()).fold(0.0, f64::max)
    };
    let counts: Vec<_> = all.iter().filter_map(|each| each.steps).collect();
    let exact = counts
        .iter()
        .filter(|[count, truth]| count == truth)
        .count();
    let (mean, idle) = (
        worst(|each| each.mean_step.unwrap_or(0.0)),
        worst(|each| each.idle),
    );
    let data = worst(|each| each.data_part).max(worst(|each| each.data_causes));
    let counted = format!(
        "{exact} of {} GPUs; no steps given for {}",
        all.len(),
        all.len() - counts.len()
    );
    let headline = |measure, target, result: &str, met| {
        headline(&format!("{measure}{how}"), target, result, met)
    };
    vec![
        headline("Step count", "Exact", &counted, exact == all.len()),
        headline(
            "Mean step time, at worst",
            "Within 2%",
            &format!("{mean:.1}%"),
            mean <= 2.0,
        ),
        headline(
            "Idle share, at worst",
            "Within 2 points",
            &format!("{idle:.1}"),
            idle <= 2.0,
        ),
        headline(
            "Idle time given to data, at worst",
            "Within 5 points",
            &format!("{data:.1}"),
            data <= 5.0,
        ),
    ]
}

/// Each slowdown is paired with a rerun.
fn gate(details: &mut String) -> Vec<Headline> {
    *details += "\n### The gate\n
| Program | Change | A step, by the timer | `check` | It names | The rerun before it, by the timer | Its `calibration_s` | `check` |
|---|---|---|---|---|---|---|---|\n";
    let (mut slowdowns, mut reruns) = (Vec::new(), Vec::new());
    let bed = Bed::with_gpus(1);
    bed.make_images("larger", 700);
    for (name, changes) in BASELINES {
        let step_s = |flags: &str| {
            let truth: Value = bed.profile(Program::named(name), flags);
            truth[0]["mean_step_s"].as_f64().unwrap()
        };
        let calibration_s = || {
            bed.rig.report()["gpus"][0]["calibration_s"]
                .as_f64()
                .unwrap()
        };
        let (base_s, base_calibration_s) = (step_s(""), calibration_s());
        std::fs::rename(bed.rig.path("job.whyidle"), bed.rig.path("base.whyidle")).unwrap();
        let check = |flags: &str| {
            let change = format!("{:+.1}%", 100.0 * (step_s(flags) / base_s - 1.0));
            let line = "check job.whyidle --baseline base.whyidle --max-regression 5%";
            let output = bed.rig.whyidle(&[]).args(line.split(' ')).output().unwrap();
            eprint!("{name} {flags}: {change}\n{}", stdout_of(&output));
            let outcome = match output.status.code() {
                Some(0) => "pass",
                Some(1) => "fail",
                _ => "can't tell",
            };
            (change, outcome, stdout_of(&output))
        };
        for (change, flags) in changes {
            let (drift, rerun, _) = check("");
            let machine = 100.0 * (calibration_s() / base_calibration_s - 1.0);
            let (slowdown, outcome, said) = check(flags);
            let between = |before: &str, after: &str| {
                let until = said.split_once(after).map_or("", |(until, _)| until);
                until.rsplit(before).next().unwrap_or_default().to_owned()
            };
            let named = format!(
                "{}; {}",
                between("Of the step, ", " went"),
                between(". ", " grew most")
            );
            writeln!(
                details,
                "| `{name}.py` | {change} | {slowdown} | {outcome} | {named} | {drift} | {machine:+.1}% | {rerun} |"
            )
            .unwrap();
            slowdowns.push(outcome);
            reruns.push(rerun);
        }
    }
    let summary = |measure, target, outcomes: &[&str], [right, wrong]: [&str; 2]| {
        let count = |word| outcomes.iter().filter(|&&each| each == word).count();
        let result = format!(
            "{} {right}, {} {wrong}, {} can't tell",
            count(right),
            count(wrong),
            count("can't tell")
        );
        headline(
            measure,
            target,
            &result,
            count(right) >= 9 && count(wrong) == 0,
        )
    };
    vec![
        summary(
            "Ten kinds of slowdown, at `--max-regression 5%`",
            "At least 9 fail; none passes",
            &slowdowns,
            ["fail", "pass"],
        ),
        summary(
            "Ten unchanged reruns",
            "At least 9 pass; none fails",
            &reruns,
            ["pass", "fail"],
        ),
    ]
}
