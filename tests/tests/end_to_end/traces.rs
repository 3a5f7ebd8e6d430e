//! Traces of PyTorch's profiler, alone and beside a recording.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};
use whyidle_tests::{Rig, generated_trace, must_run, python, stderr_of, stdout_of, workload};

fn gzipped(bytes: &[u8]) -> Vec<u8> {
    let mut packer = GzEncoder::new(Vec::new(), Compression::fast());
    packer.write_all(bytes).unwrap();
    packer.finish().unwrap()
}

/// Each step of 100 ms has a fetch of `fetch_ms`, and then kernels.
fn trace(rank: u32, fetch_ms: u64) -> String {
    let mut json = Vec::new();
    generated_trace::write(&mut json, rank, 10, fetch_ms).unwrap();
    String::from_utf8(json).unwrap()
}

fn report(rig: &Rig, files: &[&str]) -> Value {
    serde_json::from_str(&must_run(
        rig.whyidle(&["report", "--format=json"]).args(files),
    ))
    .unwrap()
}

#[track_caller]
fn assert_seconds(actual: &Value, expected: f64) {
    assert!(
        (actual.as_f64().unwrap() - expected).abs() < 0.001,
        "{actual} is not {expected}"
    );
}

#[test]
fn a_trace_gives_exact_gaps_in_old_and_new_words_plain_or_gzipped() {
    let (rig, new) = (Rig::default(), trace(0, 40));
    let renamed = [
        ("kernel", "Kernel"),
        ("cuda_runtime", "Runtime"),
        ("user_annotation", "Operator"),
        ("cpu_op", "Operator"),
    ];
    let old = renamed.iter().fold(
        new.replace(r#""tid":7"#, r#""tid":"stream 7""#),
        |json, (new, old)| json.replace(&format!(r#""cat":"{new}""#), &format!(r#""cat":"{old}""#)),
    );
    let files = [
        ("new.json", new.clone().into_bytes()),
        ("old", gzipped(old.as_bytes())),
        ("marked.JSON", format!("\u{feff}{new}").into_bytes()),
    ];
    for (name, bytes) in files {
        std::fs::write(rig.path(name), bytes).unwrap();
        let report = report(&rig, &[name]);
        let gpu = &report["gpus"][0];
        assert_eq!(
            [
                &report["capture"]["mode"],
                &gpu["method"],
                &gpu["family"],
                &gpu["name"]
            ],
            ["trace", "trace", "pipeline", "Imaginary GPU"]
        );
        assert_seconds(&gpu["idle_s"], 0.36);
        assert_seconds(&gpu["causes"][0]["seconds"], 0.36);
        assert_seconds(&gpu["steps"]["mean_s"], 0.1);
        let parts = gpu["steps"]["parts"].as_array().unwrap();
        assert_seconds(
            &parts.iter().find(|part| part["part"] == "data").unwrap()["idle_s"],
            0.04,
        );
        assert!(parts.iter().any(|part| part["part"] == "backward"));
        assert_eq!(gpu["advice"], json!([]));
    }
}

#[test]
fn ranks_the_gate_the_diff_and_the_page_take_traces() {
    let rig = Rig::default();
    std::fs::create_dir(rig.path("ranks")).unwrap();
    for (rank, fetch_ms) in [(0, 2), (1, 40)] {
        std::fs::write(
            rig.path(&format!("ranks/{rank}.json")),
            trace(rank, fetch_ms),
        )
        .unwrap();
    }
    let both = report(&rig, &["ranks"]);
    let ranks = both["gpus"].as_array().unwrap().iter();
    let ranks: Vec<_> = ranks
        .map(|gpu| json!([gpu["processes"][0]["rank"], gpu["family"]]))
        .collect();
    assert_eq!(ranks, [json!([0, "peer"]), json!([1, "pipeline"])]);
    for (arguments, status) in [
        ("0.json", 0),
        ("1.json", 1),
        ("1.json --max pipeline=5%", 1),
        ("1.json --max storage=5%", 3),
    ] {
        let output = rig
            .whyidle(&["check"])
            .args(format!("ranks/{arguments}").split(' '))
            .output()
            .unwrap();
        assert_eq!(
            output.status.code(),
            Some(status),
            "{arguments}: {}",
            stdout_of(&output)
        );
    }
    std::fs::write(rig.path("later.json"), trace(0, 40)).unwrap();
    assert!(
        must_run(&mut rig.whyidle(&["diff", "ranks/0.json", "later.json"]))
            .contains("pipeline.preprocess")
    );
    assert!(
        must_run(&mut rig.whyidle(&["report", "later.json", "--format=html"]))
            .contains("starved by the data pipeline")
    );
}

#[test]
fn a_trace_that_cannot_be_used_is_named_for_what_it_is() {
    let (rig, whole) = (Rig::default(), trace(0, 40));
    let packed = gzipped(whole.as_bytes());
    let of_chrome = r#"{"traceEvents": [{"ph": "X", "cat": "v8", "name": "run", "ts": 1, "dur": 2, "pid": 1, "tid": 1}]}"#;
    let on_cpu = whole.replace(r#""cat":"kernel""#, r#""cat":"other""#);
    for (bytes, said) in [
        (&whole.as_bytes()[..whole.len() / 2], "cut short"),
        (&packed[..packed.len() / 2], "cut short"),
        (on_cpu.as_bytes(), "no GPU work"),
        (of_chrome.as_bytes(), "not a trace of PyTorch's profiler"),
        (b"[1, 2]", "not a trace of PyTorch's profiler"),
        (br#"{"traceEvents": [}"#, "damaged"),
    ] {
        std::fs::write(rig.path("trace"), bytes).unwrap();
        let output = rig.whyidle(&["report", "trace"]).output().unwrap();
        assert_eq!(output.status.code(), Some(2));
        assert!(stderr_of(&output).contains(said), "{}", stderr_of(&output));
    }
}

#[test]
fn beside_a_recording_the_trace_gives_the_gaps_and_the_recording_their_cause() {
    let rig = Rig::default();
    must_run(rig.run().arg(python()).arg(workload("profiled.py")));
    let alone = &report(&rig, &["trace.json"])["gpus"][0];
    assert_eq!(alone["family"], "pipeline");
    assert!(
        alone["causes"][0]["evidence"][0]["summary"]
            .to_string()
            .contains("__getitem__ (profiled.py:"),
        "{alone}"
    );

    // With a wall clock that is of no use.
    let mut trace: Value =
        serde_json::from_slice(&std::fs::read(rig.path("trace.json")).unwrap()).unwrap();
    trace["baseTimeNanoseconds"] = 0.into();
    std::fs::write(rig.path("trace.json"), trace.to_string()).unwrap();
    let both = &report(&rig, &["trace.json", "job.whyidle"])["gpus"][0];
    assert_eq!(
        [&both["method"], &both["verdict"]],
        ["trace", "pipeline.wait"]
    );
    assert_seconds(&both["idle_s"], alone["idle_s"].as_f64().unwrap());
    assert!(both["advice"][0]["location"].is_object(), "{both}");

    std::fs::write(rig.path("other.json"), self::trace(0, 40)).unwrap();
    let refused = rig
        .whyidle(&["report", "other.json", "job.whyidle"])
        .output()
        .unwrap();
    assert!(stderr_of(&refused).contains("a trace of another run"));
}
