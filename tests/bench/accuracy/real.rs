//! On real programs: is the cause right, is the line right, and does the first advice pay as forecast?

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;

use serde_json::Value;
use whyidle_tests::faults::{Fault, Needs};
use whyidle_tests::training::Bed;
use whyidle_tests::{Background, Headline, keep_recording, project_file, stdout_of};

use crate::{Section, headline, table};

const IN_SMALL_SHM: &str = "mount -t tmpfs -o size=64m shm /dev/shm && exec \"$0\" \"$@\"";

struct Trial {
    fault: Fault,
    mistake: Option<String>,
    /// Absent without advice.
    applied: Option<Applied>,
}

struct Applied {
    how: String,
    forecast: f64,
    /// Absent if the job then failed.
    speedup: Option<f64>,
}

pub fn run(title: &str, faults: &[Fault], only: &str, keeps: bool) -> Option<Section> {
    let chosen: Vec<_> = faults
        .iter()
        .filter(|fault| fault.name().contains(only))
        .collect();
    let bed = (!chosen.is_empty()).then(|| Bed::with_gpus(1))?;
    let trials: Vec<_> = chosen
        .into_iter()
        .map(|&fault| try_out(&bed, fault, keeps))
        .collect();
    let rows: Vec<_> = trials.iter().map(row).collect();
    let heading = [
        "Program",
        "Cause",
        "Cause and line",
        "First advice",
        "Forecast",
        "Rerun",
    ];
    Some(Section {
        headlines: headlines(title, &trials),
        details: format!("### {title}\n\n{}", table(heading, &rows)),
    })
}

fn row(trial: &Trial) -> [String; 6] {
    let applied = trial.applied.as_ref();
    let factor =
        |value: Option<f64>| value.map_or("failed".to_owned(), |value| format!("{value:.2}x"));
    [
        format!("`{}`", trial.fault.name()),
        format!("`{}`", trial.fault.verdict),
        trial
            .mistake
            .as_ref()
            .map_or("right".to_owned(), |mistake| format!("**{mistake}**")),
        applied.map_or("none".to_owned(), |it| it.how.clone()),
        applied
            .map(|it| factor(Some(it.forecast)))
            .unwrap_or_default(),
        applied.map(|it| factor(it.speedup)).unwrap_or_default(),
    ]
}

fn headlines(title: &str, trials: &[Trial]) -> Vec<Headline> {
    let right = trials
        .iter()
        .filter(|trial| trial.mistake.is_none())
        .count();
    let applied: Vec<_> = trials
        .iter()
        .filter_map(|trial| trial.applied.as_ref())
        .collect();
    let faster = applied.iter().filter(|it| it.speedup >= Some(1.1)).count();
    let harmed = applied.iter().filter(|it| it.speedup < Some(1.0)).count();
    let mut errors: Vec<_> = applied
        .iter()
        .filter_map(|it| Some(100.0 * (it.forecast / it.speedup? - 1.0).abs()))
        .collect();
    errors.sort_by(f64::total_cmp);
    let [median, worst] =
        [errors.get(errors.len() / 2), errors.last()].map(|error| error.copied().unwrap_or(0.0));
    let healthy: Vec<_> = trials
        .iter()
        .filter(|trial| trial.fault.verdict == "healthy")
        .collect();
    let advised = healthy
        .iter()
        .filter(|trial| trial.applied.is_some())
        .count();
    let line = |measure, target, result: String, met| {
        headline(&format!("{title}: {measure}"), target, &result, met)
    };
    vec![
        line(
            "right cause and line",
            "all",
            format!("{right} of {}", trials.len()),
            right == trials.len(),
        ),
        line(
            "the first advice gains 10%",
            "9 in 10; none slower or failed",
            format!("{faster} of {}; {harmed} slower or failed", applied.len()),
            faster * 10 >= applied.len() * 9 && harmed == 0,
        ),
        line(
            "error of its forecast",
            "median 7%, worst 20%",
            format!("median {median:.1}%, worst {worst:.0}%"),
            median <= 7.0 && worst <= 20.0,
        ),
        line(
            "advice to a healthy job",
            "none",
            format!("{advised} of {}", healthy.len()),
            advised == 0,
        ),
    ]
}

/// The report on a program as it is.
pub fn report_on(bed: &Bed, fault: Fault) -> Value {
    let server = server_for(bed, fault);
    let url: Vec<_> = server.iter().flat_map(|(_, url)| ["--url", url]).collect();
    profile(bed, fault, &fault.source(), &url).expect(fault.program);
    bed.rig.report()
}

fn try_out(bed: &Bed, fault: Fault, keeps: bool) -> Trial {
    let server = server_for(bed, fault);
    let url: Vec<_> = server.iter().flat_map(|(_, url)| ["--url", url]).collect();
    let before = profile(bed, fault, &fault.source(), &url).expect(fault.program);
    if keeps && fault.is_kept {
        keep_recording(&bed.rig, &fault.recording());
    }
    let gpu = bed.rig.report()["gpus"][0].take();
    let first = Some(&gpu["advice"][0]).filter(|advice| advice["wont_help"] == false);
    let applied = first.map(|advice| {
        let (how, after) = apply(bed, fault, advice, &url);
        // The README and the tests of `diff` show this one's cure.
        if keeps && fault.name() == "no_workers" {
            keep_recording(
                &bed.rig,
                &project_file("tests/recordings/no_workers_cured.whyidle"),
            );
        }
        Applied {
            how,
            forecast: advice["speedup"].as_f64().unwrap(),
            speedup: after.map(|after| before / after),
        }
    });
    let trial = Trial {
        fault,
        mistake: fault.mistake(&gpu),
        applied,
    };
    eprintln!("{}", row(&trial).join("  "));
    trial
}

/// A setting is written into the program at the line that the advice names. For other advice, the
/// program has the change under `--cured`.
fn apply(bed: &Bed, fault: Fault, advice: &Value, url: &[&str]) -> (String, Option<f64>) {
    let roomy = Fault {
        needs: Needs::Nothing,
        ..fault
    };
    let workers = advice["fix"].as_str().unwrap().strip_prefix("workers:");
    let (fault, name, value) = match (advice["setting"]["name"].as_str(), workers) {
        (Some(name), _) => (
            fault,
            name,
            advice["setting"]["to"].to_string().replace("true", "True"),
        ),
        (None, Some(count)) => (roomy, "num_workers", count.to_owned()),
        (None, None) => {
            let after = profile(bed, fault, &fault.source(), &[url, &["--cured"]].concat());
            return ("its code".to_owned(), after);
        }
    };
    let edited = bed.rig.path("edited.py");
    let edit = bed
        .rig
        .command(whyidle_tests::python())
        .args([
            project_file("tests/training/set_keyword.py"),
            fault.source(),
            edited.clone(),
        ])
        .args([&advice["location"]["line"].to_string(), name, &value])
        .status();
    let after = edit
        .unwrap()
        .success()
        .then(|| profile(bed, fault, &edited, url));
    (format!("`{name}={value}`"), after.flatten())
}

/// Gives the seconds of a step, by the program's own clock.
fn profile(bed: &Bed, fault: Fault, source: &Path, flags: &[&str]) -> Option<f64> {
    let _ = std::fs::remove_file(bed.rig.path("driver/gpu0.state"));
    let (device, wrapper): (&[&str], &[&str]) = match fault.needs {
        Needs::NoGpu => (&["--device", "cpu"], &[]),
        Needs::SmallShm => (&[], &["unshare", "--mount", "sh", "-c", IN_SMALL_SHM]),
        _ => (&[], &[]),
    };
    let mut command = bed
        .rig
        .whyidle_under(wrapper, &["run", "-o", "job.whyidle"]);
    command
        .args(device)
        .arg("--")
        .args(bed.python(&[]))
        .arg(source);
    command
        .args(["--steps", &fault.steps.to_string()])
        .args(flags)
        .env("PYTHONPATH", project_file("tests/training/faults"))
        .env("HF_HOME", bed.rig.path("hub"))
        .env("HF_HUB_OFFLINE", "1");
    let output = command.output().unwrap();
    let printed = output.status.success().then(|| stdout_of(&output))?;
    printed
        .lines()
        .find_map(|line| line.strip_prefix("seconds a step: ")?.parse().ok())
}

fn server_for(bed: &Bed, fault: Fault) -> Option<(Background, String)> {
    let Needs::Server(manner, delay) = fault.needs else {
        return None;
    };
    let mut command = bed.rig.command(whyidle_tests::python());
    command
        .arg(project_file("tests/training/faults/serve.py"))
        .args(["images", manner, delay]);
    let mut server = Background::start(command.stdout(Stdio::piped()).stderr(Stdio::null()));
    let mut lines = BufReader::new(server.0.stdout.take().unwrap()).lines();
    Some((server, lines.next().unwrap().unwrap()))
}
