//! `check` and `diff`.

use serde_json::{Value, json};
use whyidle_tests::{Rig, must_run, python, stderr_of, stdout_of};

/// The exit status, and all that was printed.
fn check(rig: &Rig, line: &str) -> (i32, String) {
    let output = rig
        .whyidle(&["check"])
        .args(line.split(' '))
        .output()
        .unwrap();
    (
        output.status.code().unwrap(),
        stdout_of(&output) + &stderr_of(&output),
    )
}

#[track_caller]
fn assert_checks(rig: &Rig, expected: &[(&str, i32, &str)]) {
    for &(line, status, words) in expected {
        let said = check(rig, line);
        assert!(
            said.0 == status && said.1.contains(words),
            "{line}: {said:?}"
        );
    }
}

#[test]
fn limits_and_regressions_on_real_runs() {
    let rig = Rig::default();
    for (name, flags) in [
        ("base", "--load sleep:50"),
        ("same", "--load sleep:50"),
        ("slower", "--load sleep:50,spin:20"),
        ("short", "--seconds 0.5"),
    ] {
        rig.train_lightly(flags);
        std::fs::rename(rig.path("job.whyidle"), rig.path(name)).unwrap();
    }
    must_run(rig.run().arg("true"));
    must_run(&mut rig.whyidle(&["report", "base", "-o", "base.json"]));
    assert_checks(
        &rig,
        &[
            ("base", 1, "Largest cause: pipeline.wait"),
            ("base --max-idle 70%", 0, "PASS  GPU 0 idle"),
            ("base --max Storage=1% --max pipeline=70", 0, "PASS"),
            (
                "base --max storage=1% --max pipeline.wait=20%",
                1,
                "FAIL  GPU 0 pipeline.wait",
            ),
            ("same --baseline base --max-regression 20%", 0, "PASS"),
            ("base --baseline slower", 0, "PASS"),
            (
                "slower --baseline base.json --max-regression 20% --junit out.xml --markdown out.md",
                1,
                "pipeline.preprocess grew most",
            ),
            ("short", 3, "too short"),
            ("job.whyidle", 3, "no GPU work"),
            ("base --baseline short", 3, "the baseline is too short"),
            (
                "base --max storage.dsk=5%",
                2,
                "Did you mean `storage.disk`?",
            ),
            (
                "base --max preprocess=5%",
                2,
                "Did you mean `pipeline.preprocess`?",
            ),
            ("base --max-idle 0.1", 2, "add the % sign"),
            ("base --max-regression 5%", 2, "--baseline"),
            (
                "base --baseline base.json --junit base.json",
                2,
                "left alone",
            ),
            ("out.md", 2, "not a whyidle recording"),
        ],
    );
    let read_junit = "import xml.etree.ElementTree as tree; print(tree.parse('out.xml').find('testsuite/testcase/failure').get('message'))";
    assert!(must_run(rig.command(python()).args(["-c", read_junit])).contains("grew most"));
    let markdown = std::fs::read_to_string(rig.path("out.md")).unwrap();
    assert!(
        markdown.starts_with("## whyidle check: FAIL")
            && markdown.contains("| `pipeline.preprocess` |")
    );

    let text = must_run(&mut rig.whyidle(&["diff", "base.json", "slower"]));
    assert!(text.lines().next().unwrap().ends_with("worse"), "{text}");
    let change: Value = serde_json::from_str(&must_run(
        &mut rig.whyidle(&["diff", "base", "slower", "-f", "json"]),
    ))
    .unwrap();
    assert_eq!(
        change["gpus"][0]["causes"][0]["cause"],
        "pipeline.preprocess"
    );
    assert!((change["gpus"][0]["step"]["change"].as_f64().unwrap() - 0.4).abs() < 0.15);
}

#[test]
fn where_the_data_cannot_decide_neither_does_the_gate() {
    let rig = Rig::default();
    let save = |name: &str, changes: &[(&str, Value)]| {
        let mut report = json!({
            "schema": 1,
            "capture": {"mode": "ebpf", "lost_events": 0, "truncated": false},
            "gpus": [{
                "window_s": 10.0, "idle_s": 3.0, "launches": 1000, "stolen_s": 0.0,
                "causes": [{"cause": "storage.disk", "seconds": 2.9}, {"cause": "unknown", "seconds": 0.1}],
                "steps": {"mean_s": 0.1, "settled_mean_s": 0.1, "settled_margin_s": 0.001},
            }],
        });
        for (pointer, value) in changes {
            *report.pointer_mut(pointer).unwrap() = value.clone();
        }
        std::fs::write(rig.path(name), format!("\u{feff}{report}\r\n")).unwrap();
    };
    let (mean, margin, unknown) = (
        "/gpus/0/steps/settled_mean_s",
        "/gpus/0/steps/settled_margin_s",
        "/gpus/0/causes/1/seconds",
    );
    save("base", &[]);
    save("noisy", &[(mean, json!(0.108)), (margin, json!(0.01))]);
    save(
        "noisy-and-slow",
        &[(mean, json!(0.13)), (margin, json!(0.01))],
    );
    save(
        "stepless",
        &[
            ("/gpus/0/steps", Value::Null),
            ("/gpus/0/idle_s", json!(4.0)),
            ("/gpus/0/causes/0/seconds", json!(3.9)),
        ],
    );
    save(
        "robbed",
        &[(mean, json!(0.11)), ("/gpus/0/stolen_s", json!(1.0))],
    );
    save("slow", &[(mean, json!(0.11))]);
    save("vague", &[(unknown, json!(2.0))]);
    save(
        "lossy",
        &[(unknown, json!(2.0)), ("/capture/lost_events", json!(9))],
    );
    save("cut", &[("/capture/truncated", json!(true))]);
    save("sampled", &[("/capture/mode", json!("procfs"))]);
    assert_checks(
        &rig,
        &[
            ("noisy --baseline base", 3, "within the noise"),
            ("noisy-and-slow --baseline base", 1, "+30.0%"),
            (
                "stepless --baseline base",
                1,
                "storage.disk grew most, 29% → 39%",
            ),
            ("robbed --baseline base", 3, "baseline 0% and this run 10%"),
            ("slow --baseline robbed", 3, "baseline 10% and this run 0%"),
            ("robbed --baseline robbed", 0, "PASS"),
            ("robbed --baseline base --max-regression 15%", 0, "PASS"),
            ("vague --max pipeline=5%", 3, "another 20% is unknown"),
            ("vague --max pipeline=5% --max storage=5%", 1, "FAIL"),
            ("lossy --max-idle 90%", 3, "lost 9 events"),
            ("cut --max-idle 90%", 3, "cut short"),
            ("sampled --max storage.fuse=5%", 3, "only the family"),
            ("sampled --max storage=5%", 1, "FAIL"),
        ],
    );
}
