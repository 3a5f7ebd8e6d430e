//! Recordings of the real training programs, held to the truth that was measured with them.
//! `cargo xtask bench training --only recordings` makes them anew.

use serde_json::Value;
use whyidle_tests::training::{Errors, PROGRAMS};
use whyidle_tests::{Rig, must_run, project_file};

fn replay(name: &str) -> (Rig, Value) {
    let (rig, kept) = (
        Rig::default(),
        project_file("tests/recordings/training").join(name),
    );
    std::fs::copy(kept.with_extension("whyidle"), rig.path("job.whyidle")).unwrap();
    let truth = std::fs::read(kept.with_extension("json")).unwrap();
    (rig, serde_json::from_slice(&truth).unwrap())
}

#[test]
fn steps_idle_time_and_the_loaders_share_are_true() {
    for program in PROGRAMS {
        let (rig, truth) = replay(program.name);
        rig.assert_fits_schema();
        let report = rig.report();
        for rank in 0..program.ranks {
            let gpu = &report["gpus"][rank];
            println!("{}", program.name);
            Errors::of(gpu, &truth[rank]).assert_on_target();
            let (source, batches) = match program.name {
                "decode" => (None, None),
                "graphs" => (Some("loader"), Some(1)),
                "trainer" => (Some("optimizer"), Some(16)),
                _ => (Some("optimizer"), Some(1)),
            };
            let steps = &gpu["steps"];
            assert_eq!(
                (steps["source"].as_str(), steps["batches_per_step"].as_u64()),
                (source, batches)
            );
            assert!(gpu["hang"].is_null() && report["job"]["failed"] == false);
        }
    }
}

#[test]
fn each_is_held_up_by_what_its_timer_shows() {
    for (name, verdict) in [
        ("trainer", "healthy"),
        ("decode", "trainer.launch"),
        ("mixed_precision", "pipeline.preprocess"),
        ("gan", "pipeline.preprocess"),
    ] {
        assert_eq!(
            replay(name).0.report()["gpus"][0]["verdict"],
            verdict,
            "{name}"
        );
    }
}

#[test]
fn the_text_shows_the_parts_and_report_takes_the_samples() {
    let (rig, truth) = replay("trainer");
    let text = must_run(&mut rig.whyidle(&["report", "job.whyidle", "--samples-per-step", "8x16"]));
    let rate = 128.0 / truth[0]["mean_step_s"].as_f64().unwrap();
    let said = text
        .split(" samples a second")
        .next()
        .unwrap()
        .rsplit(' ')
        .next()
        .unwrap();
    assert!(
        (said.parse::<f64>().unwrap() / rate - 1.0).abs() < 0.02,
        "{text}"
    );
    for words in [
        "12 optimizer steps of 16 batches",
        "Parts:    data ",
        "idle in data ",
        "in 3 evaluations",
        "before the first step",
    ] {
        assert!(text.contains(words), "{text}");
    }
}
