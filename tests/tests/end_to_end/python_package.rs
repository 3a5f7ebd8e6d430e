//! `import whyidle`, from the checkout. `cargo xtask test` tries the wheel itself.

use std::process::Command;

use serde_json::Value;
use whyidle_tests::{Rig, must_run, project_file, python, workload};

fn with_package(mut command: Command) -> Command {
    let folders = [project_file("profiler/python"), workload("")];
    let path = format!(
        "{}:{}",
        Rig::program().parent().unwrap().display(),
        std::env::var("PATH").unwrap()
    );
    command
        .env("PYTHONPATH", std::env::join_paths(folders).unwrap())
        .env("PATH", path);
    command
}

#[test]
fn a_job_marks_its_own_steps_in_every_mode() {
    for mode in ["ebpf", "preload", "procfs"] {
        let rig = Rig::default();
        let mut run =
            with_package(rig.whyidle(&["run", "-o", "job.whyidle", "--mode", mode, "--"]));
        must_run(run.arg(python()).arg(workload("marked_steps.py")).arg("50"));
        let gpu = &rig.report()["gpus"][0];
        let steps = &gpu["steps"];
        assert!(
            steps["source"] == "mark" && steps["count"] == 50 && steps["samples_per_step"] == 32,
            "{mode}: {steps}"
        );
        let samples = steps["samples_per_s"].as_f64().unwrap() * steps["mean_s"].as_f64().unwrap();
        assert!((samples - 32.0).abs() < 0.01);
        // Sampling alone gives advice too.
        assert_eq!(
            gpu["advice"][0]["location"]["function"], "prepare_batch",
            "{mode}: {gpu}"
        );
    }
}

#[test]
fn a_cell_is_profiled_in_a_real_kernel_with_its_workers() {
    const CELLS: [&str; 5] = [
        "import whyidle, plain, marked_steps; gpu = plain.SimulatedGpu()",
        "%%whyidle\nplain.sys.argv = []\nplain.main()",
        "with whyidle.profile('kept.whyidle') as p:\n    marked_steps.train(gpu, 30)\np.report['gpus'][0]['steps']['count']",
        "%%whyidle\n1 / 0",
        "whyidle.load('kept.whyidle').report == p.report",
    ];
    let rig = Rig::default();
    let mut notebook = with_package(rig.command("setpriv"));
    notebook
        .args(["--bounding-set=-all", "--inh-caps=-all"])
        // The kernel is killed, so it cannot remove its temporary recordings.
        .env("TMPDIR", rig.path(""))
        .env("HOME", rig.path(""));
    let printed = must_run(
        notebook
            .arg(python())
            .arg(workload("notebook.py"))
            .args(CELLS),
    );
    let cells: Value = serde_json::from_str(&printed).unwrap();
    let text = |cell: usize, kind: &str| {
        cells[cell][kind]
            .as_str()
            .unwrap_or_else(|| panic!("{}", cells[cell]))
    };
    assert!(
        text(1, "text/plain").contains("augment_sample"),
        "{}",
        text(1, "text/plain")
    );
    assert!(
        text(1, "text/html").starts_with("<iframe")
            && text(1, "text/html").contains("augment_sample")
    );
    // The step that was under way when the recording began is not counted.
    assert_eq!(text(2, "text/plain"), "29");
    assert!(text(3, "error").starts_with("ZeroDivisionError"));
    assert_eq!(text(4, "text/plain"), "True");
}

#[test]
fn the_manuals_metrics_reach_tensorboard() {
    const READ_BACK: &str = "
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
events = EventAccumulator(writer.log_dir).Reload()
print(*(events.Scalars('whyidle/' + name)[0].value for name in ['idle_share', 'steps', 'cause/pipeline.preprocess']))
try:
    whyidle.load('missing.whyidle')
except whyidle.Error as error:
    assert 'cannot read' in str(error)
else:
    raise SystemExit('a missing file was read')";
    let rig = Rig::default();
    std::fs::copy(
        project_file("tests/recordings/faults/no_workers.whyidle"),
        rig.path("job.whyidle"),
    )
    .unwrap();
    let manual = std::fs::read_to_string(project_file("docs/python.md")).unwrap();
    let blocks = manual
        .split("```python")
        .filter_map(|rest| Some(rest.split_once("```")?.0));
    let example: String = blocks
        .filter(|code| code.contains("whyidle.load") || code.contains("SummaryWriter"))
        .collect();
    let printed =
        must_run(with_package(rig.command(python())).args(["-c", &(example + READ_BACK)]));
    let gpu = &rig.report()["gpus"][0];
    let number = |value: &Value| value.as_f64().unwrap();
    let share = |seconds| number(seconds) / number(&gpu["window_s"]);
    let expected = [
        share(&gpu["idle_s"]),
        number(&gpu["steps"]["count"]),
        share(&gpu["causes"][0]["seconds"]),
    ];
    let logged: Vec<f64> = printed
        .split_whitespace()
        .map(|word| word.parse().unwrap())
        .collect();
    assert!(
        logged.len() == 3
            && logged
                .iter()
                .zip(expected)
                .all(|(a, b)| (a - b).abs() < 1e-5),
        "{printed}"
    );
}
