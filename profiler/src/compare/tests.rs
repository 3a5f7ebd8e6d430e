//! The gate on made-up reports.

use serde_json::{Value, json};

use super::Outcome::{CannotTell, Fail, Pass};
use super::*;
use crate::report::Report;

/// A step takes 100 ms. A key is a JSON pointer, into the GPU unless it starts with `/`.
fn run(changes: &Value) -> Report {
    let mut report = json!({
        "schema": 1,
        "job": {"attached": false, "duration_s": 12.0, "exit_status": 0, "failed": false, "stopped": false},
        "capture": {"mode": "ebpf", "lost_events": 0, "truncated": false, "warnings": []},
        "gpus": [{
            "method": "queue+nvml", "startup_s": 1.0, "window_s": 10.0, "unprobed_s": 0.0, "idle_s": 3.0, "launches": 1000,
            "processes": [], "collective_wait_s": 0.0, "stolen_s": 0.0, "calibration_s": 1e-4, "calibration_margin_s": 1e-6, "hang": null,
            "causes": [{"cause": "storage.disk", "seconds": 2.9}, {"cause": "unknown", "seconds": 0.1}],
            "steps": {
                "source": "optimizer", "count": 90, "mean_s": 0.1, "settled_mean_s": 0.1, "settled_margin_s": 0.001,
                "batches_per_step": 4, "samples_per_step": null, "copied_bytes_per_step": 8e6,
                "parts": [{"part": "data", "seconds": 0.03, "idle_s": 0.03}, {"part": "forward", "seconds": 0.07, "idle_s": 0.0}],
            },
            "stages": [{"stage": "eval", "seconds": 1.0, "idle_s": 0.0, "causes": {}}],
            "evaluations": {"count": 4, "batches": 20, "settled_mean_s": 0.25, "settled_margin_s": 0.01},
        }],
    });
    for (key, value) in changes.as_object().unwrap() {
        let within = if key.starts_with('/') { "" } else { "/gpus/0/" };
        *report.pointer_mut(&format!("{within}{key}")).unwrap() = value.clone();
    }
    Report::parse(report.to_string().as_bytes()).unwrap()
}

const STEP: &str = "steps/settled_mean_s";
const MARGIN: &str = "steps/settled_margin_s";
const BATCHES: &str = "steps/batches_per_step";
const SAMPLES: &str = "steps/samples_per_step";
const COPIED: &str = "steps/copied_bytes_per_step";
const EVALUATION: &str = "evaluations/settled_mean_s";
const UNKNOWN: &str = "causes/1/seconds";

#[track_caller]
fn assert_outcome(new: &Value, limits: &Limits, outcome: Outcome, words: &str) {
    let checks = check(&run(new), limits);
    let lines: Vec<_> = checks
        .iter()
        .map(|each| format!("{}: {}", each.name, each.message))
        .collect();
    assert!(
        checks[0].outcome == outcome
            && Outcome::of(&checks) == outcome
            && lines.join("\n").contains(words),
        "{new}: {:?} {lines:#?}",
        checks[0].outcome
    );
}

/// Each case is a baseline, a new run, the outcome at a limit of 5%, and some of its words.
#[track_caller]
fn assert_regressions(cases: &[(Value, Value, Outcome, &str)]) {
    for (base, new, outcome, words) in cases {
        let limits = Limits {
            regression: Some((run(base), 0.05)),
            ..Limits::default()
        };
        assert_outcome(new, &limits, *outcome, words);
    }
}

#[test]
#[rustfmt::skip]
fn limits_hold_only_what_was_seen() {
    let stopped = "the collector stopped before the job did, so later events are missing";
    let hang = json!({"start_s": 4.0, "seconds": 6.0, "cause": "trainer.wait", "summary": "a lock", "chain": []});
    for (new, idle, cause, outcome, words) in [
        (json!({}), 0.3, None, Pass, "GPU 0 idle: idle 30% of 10.0 s, limit 30%"),
        (json!({}), 0.29, None, Fail, "Largest cause: storage.disk at 29%"),
        (json!({}), 1.0, Some(("storage", 0.3)), Pass, "GPU 0 storage: 29% of the window"),
        (json!({}), 1.0, Some(("storage.disk", 0.28)), Fail, "storage.disk at 29%"),
        (json!({}), 1.0, Some(("pipeline", 0.006)), Pass, "0% of the window"),
        (json!({}), 1.0, Some(("unknown", 0.011)), Pass, "1% of the window"),
        (json!({UNKNOWN: 2.0}), 1.0, Some(("pipeline", 0.05)), CannotTell, "another 20% is unknown"),
        (json!({UNKNOWN: 2.0}), 1.0, Some(("storage", 0.4)), CannotTell, "another 20% is unknown"),
        (json!({UNKNOWN: 2.0}), 0.1, Some(("pipeline", 0.05)), Fail, "Largest cause"),
        (json!({UNKNOWN: 2.0}), 1.0, None, Pass, "idle 30%"),
        (json!({UNKNOWN: 2.0, "/capture/lost_events": 9}), 1.0, None, CannotTell, "lost 9 events, leaving 20% unknown"),
        (json!({UNKNOWN: 0.9, "/capture/lost_events": 9}), 1.0, None, Pass, "idle 30%"),
        (json!({"/capture/mode": "procfs"}), 1.0, Some(("storage.fuse", 0.05)), CannotTell, "only the family"),
        (json!({"/capture/mode": "procfs"}), 1.0, Some(("storage.fuse", 0.35)), Pass, "0% of the window"),
        (json!({"/capture/mode": "procfs"}), 1.0, Some(("storage", 0.05)), Fail, "storage.disk at"),
        (json!({"/capture/mode": "trace"}), 1.0, Some(("cpu", 0.05)), CannotTell, "a trace does not show cpu"),
        (json!({"/capture/mode": "trace"}), 1.0, Some(("cpu", 0.35)), Pass, "0% of the window"),
        (json!({"collective_wait_s": 2.0}), 1.0, Some(("peer.wait", 0.15)), Fail, "spinning in collectives"),
        (json!({"collective_wait_s": 2.0}), 1.0, Some(("peer.wait", 0.25)), Pass, "20% of the window"),
        (json!({"/capture/truncated": true}), 1.0, None, CannotTell, "cut short or damaged"),
        (json!({"/capture/truncated": true, "/job/failed": true}), 0.1, None, CannotTell, "cut short or damaged"),
        (json!({"/capture/warnings": [stopped], "/job/failed": true}), 1.0, None, CannotTell, "collector stopped"),
        (json!({"/gpus": []}), 1.0, None, CannotTell, "no GPU work"),
        (json!({"/gpus": [], "/job/exit_status": 1}), 1.0, None, CannotTell, "exit status 1"),
        (json!({"idle_s": null}), 1.0, None, CannotTell, "no measure"),
        (json!({"window_s": 1.9}), 1.0, None, CannotTell, "too short"),
        (json!({"/job/exit_status": 1}), 1.0, None, CannotTell, "exit status 1"),
        (json!({"/job/exit_status": 1}), 0.1, None, Fail, "Largest cause"),
        (json!({"/job/stopped": true}), 1.0, None, CannotTell, "a signal stopped"),
        (json!({"/job/failed": true}), 1.0, None, CannotTell, "trainer failed"),
        (json!({"hang": hang}), 1.0, None, CannotTell, "for its last 6.0 s, on trainer.wait: a lock"),
        (json!({"/job/duration_s": 17.0}), 1.0, None, Pass, "idle 30%"),
        (json!({"/job/duration_s": 17.0, "stages": null}), 1.0, None, CannotTell, "ends with 6.0 s of no GPU work"),
        (json!({"/job/duration_s": 15.0, "stages": null}), 1.0, None, Pass, "idle 30%"),
        (json!({"/job/duration_s": 17.0, "stages": null, "/job/attached": true}), 1.0, None, Pass, "idle 30%"),
    ] {
        let named = |(name, limit)| (Selector::all().find(|each| each.name() == name).unwrap(), limit);
        let limits = Limits { idle: Some(idle), causes: Vec::from_iter(cause.map(named)), regression: None };
        assert_outcome(&new, &limits, outcome, words);
    }
}

#[test]
#[rustfmt::skip]
fn noise_decides_nothing() {
    let slower = json!({"steps": null, "idle_s": 4.0, "causes/0/seconds": 3.9});
    assert_regressions(&[
        (json!({}), json!({STEP: 0.108, MARGIN: 0.01}), CannotTell, "within the noise; runs of about 169 s"),
        (json!({}), json!({STEP: 0.104, MARGIN: 0.004}), Pass, "+4.0% ± 4.1"),
        (json!({}), json!({STEP: 0.104, MARGIN: 0.007}), CannotTell, "+4.0% ± 7.1"),
        (json!({}), json!({STEP: 0.106}), CannotTell, "+6.0% ± 1.4"),
        (json!({}), json!({STEP: 0.107}), Fail, "+7.0% ± 1.4"),
        (json!({}), json!({STEP: 0.13, MARGIN: 0.01}), Fail, "+30.0%"),
        (json!({}), json!({MARGIN: null}), CannotTell, "too few steps"),
        (json!({"steps": null}), slower, Fail, "storage.disk grew most, 29% → 39%"),
        (json!({}), json!({STEP: 0.12, "steps/parts/0/seconds": 0.05}), Fail, "data went 30 ms → 50 ms. The device's own work grew most, 67 ms → 80 ms"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_slower_machine_is_not_a_slower_job() {
    let robbed = || json!({STEP: 0.11, "stolen_s": 1.0});
    let on = |cause: &str, step_s: f64, idle_s: f64, slowness: f64| {
        json!({STEP: step_s, "idle_s": idle_s, "causes/0/cause": cause, "causes/0/seconds": idle_s - 0.1, "calibration_s": slowness * 1e-4})
    };
    let computes = |step_s, idle_s, slowness| on("pipeline.preprocess", step_s, idle_s, slowness);
    let (usual, slow_machine) = (|| computes(0.1, 3.0, 1.0), || computes(0.12, 4.2, 1.2));
    let stepless = |mut changes: Value| {
        changes.as_object_mut().unwrap().remove(STEP);
        changes["steps"] = Value::Null;
        changes
    };
    let evaluates = |seconds: f64, slowness: f64| {
        json!({EVALUATION: seconds, "stages/0/causes": {"trainer.compute": 0.5}, "calibration_s": slowness * 1e-4})
    };
    assert_regressions(&[
        (json!({}), robbed(), CannotTell, "baseline 0% and this run 10%"),
        (robbed(), json!({STEP: 0.11}), CannotTell, "baseline 10% and this run 0%"),
        (robbed(), robbed(), Pass, "+0.0%"),
        (json!({}), json!({STEP: 0.12, "stolen_s": 1.0}), Fail, "+20.0%"),
        (stepless(json!({})), stepless(json!({"idle_s": 4.0, "causes/0/seconds": 3.9, "stolen_s": 0.8})), CannotTell, "this run 8%"),
        (stepless(robbed()), stepless(json!({})), CannotTell, "baseline 10% and this run 0%"),
        (stepless(robbed()), stepless(robbed()), Pass, "idle 30% → 30%"),
        (stepless(usual()), stepless(slow_machine()), CannotTell, "20% slower in this run"),
        (stepless(usual()), stepless(computes(0.1, 4.6, 1.2)), Fail, "pipeline.preprocess grew most"),
        (usual(), slow_machine(), CannotTell, "20% slower in this run"),
        (json!({"method": "cpu"}), json!({"method": "cpu", STEP: 0.12, "calibration_s": 1.2e-4, "calibration_margin_s": 3e-5}), Fail, "+20.0%"),
        (usual(), computes(0.127, 4.5, 1.2), CannotTell, "20% slower in this run"),
        (usual(), computes(0.13, 4.6, 1.2), Fail, "pipeline.preprocess grew most"),
        (usual(), computes(0.107, 3.5, 1.02), Fail, "+7.0%"),
        (json!({}), on("storage.disk", 0.12, 4.2, 1.2), Fail, "storage.disk grew most"),
        (slow_machine(), computes(0.12, 4.2, 1.0), CannotTell, "20% slower in the baseline"),
        (slow_machine(), usual(), Pass, "-16.7%"),
        (json!({"method": "cpu"}), json!({"method": "cpu", STEP: 0.12, "calibration_s": 1.2e-4}), CannotTell, "20% slower"),
        (evaluates(0.25, 1.0), evaluates(0.35, 1.4), CannotTell, "40% slower in this run"),
        (evaluates(0.25, 1.0), evaluates(0.35, 1.1), Fail, "GPU 0 evaluation"),
        (json!({}), json!({EVALUATION: 0.35, "stages/0/seconds": 2.0, "stages/0/causes": {"trainer.compute": 0.3}, "calibration_s": 1.4e-4}), Fail, "+40.0%"),
    ]);
    for (base, new) in [(usual(), slow_machine()), (slow_machine(), usual())] {
        assert!(compare(&run(&base), &run(&new)).unwrap().gpus[0].verdict == Direction::Unknown);
    }
}

#[test]
#[rustfmt::skip]
fn only_like_work_is_compared() {
    let regrouped = |samples: Option<u64>| json!({STEP: 0.03, BATCHES: 1, SAMPLES: samples});
    let stepless = || json!({"steps": null});
    let of_launches = |launches: u64, step_s: f64| {
        json!({"steps/source": "launches", "launches": launches, STEP: step_s, "steps/mean_s": step_s, "steps/count": (9.0 / step_s) as u64})
    };
    let mut half_as_busy = of_launches(1000, 0.2);
    half_as_busy["idle_s"] = json!(6.5);
    half_as_busy["causes/0/seconds"] = json!(6.4);
    let old = |unprobed_s: f64| json!({"stages": null, "steps/source": "launches", "unprobed_s": unprobed_s});
    assert_regressions(&[
        (json!({}), regrouped(None), CannotTell, "from 4 to 1"),
        (json!({}), regrouped(Some(8)), CannotTell, "--samples-per-step"),
        (json!({SAMPLES: 32}), regrouped(Some(8)), Fail, "320 → 267 samples a second"),
        (json!({SAMPLES: 32}), regrouped(Some(16)), Pass, "320 → 533 samples a second"),
        (json!({SAMPLES: 32}), json!({SAMPLES: 32, COPIED: 4e6}), Pass, "320 → 320"),
        (json!({}), json!({STEP: 0.07, COPIED: 4e6}), CannotTell, "batches may be smaller"),
        (json!({COPIED: 800.0}), json!({COPIED: 400.0}), Pass, "+0.0%"),
        (json!({}), json!({STEP: 0.17, COPIED: 16e6}), CannotTell, "2.0 times as much"),
        (json!({}), json!({STEP: 0.21, COPIED: 16e6}), Fail, "+110.0%"),
        (json!({}), json!({STEP: 0.12, COPIED: 10e6}), Fail, "+20.0%"),
        (json!({}), json!({"steps/source": "loader"}), CannotTell, "counts optimizer steps and this run batches"),
        (json!({}), stepless(), CannotTell, "no steps were found in this run"),
        (stepless(), json!({}), CannotTell, "no steps were found in the baseline"),
        (stepless(), stepless(), Pass, "no like steps; idle 30% → 30%"),
        (stepless(), json!({"steps": null, "window_s": 12.0}), CannotTell, "longer by 20%"),
        (stepless(), json!({"steps": null, "launches": 800}), CannotTell, "less often by 25%"),
        (stepless(), json!({"steps": null, "launches": 500, "unprobed_s": 5.0}), Pass, "idle 30%"),
        (stepless(), json!({"steps": null, "idle_s": 3.4, UNKNOWN: 0.5}), CannotTell, "take longer by 6.1%"),
        (json!({}), json!({"window_s": 11.5}), CannotTell, "1.5 s more of the window is in no step"),
        (json!({}), json!({"window_s": 10.9}), Pass, "+0.0%"),
        (json!({}), json!({"steps/count": 10}), CannotTell, "80% of this run's window"),
        (json!({"steps/count": 10}), json!({}), CannotTell, "80% of the baseline's window"),
        (of_launches(1000, 0.1), of_launches(1000, 0.2), CannotTell, "holds several of the other's"),
        (of_launches(1000, 0.2), of_launches(1000, 0.1), CannotTell, "holds several of the other's"),
        (of_launches(1000, 0.1), of_launches(500, 0.2), Fail, "+100.0%"),
        (of_launches(1000, 0.1), half_as_busy, Fail, "+100.0%"),
        (old(0.0), old(0.0), Pass, "+0.0%"),
        (old(0.0), json!({}), CannotTell, "baseline is from a whyidle that guessed"),
        (old(5.0), old(0.0), CannotTell, "baseline is from a whyidle that guessed"),
        (old(0.0), old(5.0), CannotTell, "this report is from a whyidle that guessed"),
        (json!({"/job/exit_status": 1}), json!({}), CannotTell, "the baseline is of a job that failed"),
        (json!({"method": "cpu"}), json!({}), CannotTell, "only one of the two"),
    ]);
}

#[test]
#[rustfmt::skip]
fn evaluations_are_compared_apart_from_the_steps() {
    let batches = "evaluations/batches";
    let starved = json!({EVALUATION: 0.5, "stages/0/causes": {"storage.disk": 0.4}});
    let reads = |mean_s: f64, idle_s: f64| json!({EVALUATION: mean_s, "stages/0/seconds": 2.0, "stages/0/causes": {"storage.disk": idle_s}});
    let unrepeated = |count: u64| json!({EVALUATION: 0.5, "evaluations/count": count, "evaluations/settled_margin_s": null});
    assert_regressions(&[
        (reads(0.25, 0.4), reads(0.5, 0.6), Fail, "The device's own work grew most"),
        (reads(0.25, 0.4), reads(0.5, 0.8), Fail, "storage.disk grew most"),
        (json!({}), unrepeated(1), Fail, "± 50.2"),
        (json!({}), unrepeated(3), Fail, "± 50.2"),
        (json!({}), unrepeated(4), CannotTell, "record more evaluations"),
        (json!({}), json!({EVALUATION: 0.5}), Fail, "250 ms → 500 ms, +100.0% ± 5.7, limit 5%; 10% → 10% of the window. The device's own work grew most"),
        (json!({}), starved, Fail, "storage.disk grew most"),
        (json!({}), json!({EVALUATION: 0.275}), Pass, "+10.0%"),
        (json!({}), json!({EVALUATION: 0.3}), Fail, "+20.0%"),
        (json!({}), json!({EVALUATION: 0.3, "evaluations/settled_margin_s": 0.04}), CannotTell, "record more evaluations"),
        (json!({}), json!({EVALUATION: 0.5, batches: 40}), Pass, "from 20 to 40"),
        (json!({}), json!({EVALUATION: 0.5, batches: 30}), CannotTell, "may be other work"),
        (json!({}), json!({EVALUATION: 0.5, batches: 80}), CannotTell, "may be other work"),
        (json!({"evaluations": null}), json!({}), Pass, "only this run evaluates, for 1.0 s"),
    ]);
}

#[test]
#[rustfmt::skip]
fn diff_keeps_no_change_apart_from_not_knowing() {
    for (new, direction, why) in [
        (json!({}), Direction::Same, None),
        (json!({STEP: 0.101}), Direction::Same, None),
        (json!({STEP: 0.102}), Direction::Worse, None),
        (json!({STEP: 0.098}), Direction::Better, None),
        (json!({STEP: 0.103, MARGIN: 0.003}), Direction::Unknown, Some("runs of about 17.0 s each")),
        (json!({MARGIN: 0.01}), Direction::Unknown, Some("runs of about 61.0 s each would decide")),
        (json!({BATCHES: 1}), Direction::Unknown, Some("from 4 to 1")),
        (json!({STEP: 0.07, COPIED: 4e6}), Direction::Unknown, Some("may be smaller")),
        (json!({"/job/exit_status": 1}), Direction::Unknown, Some("the new run is of a job that failed")),
    ] {
        let change = compare(&run(&json!({})), &run(&new)).unwrap().gpus.remove(0);
        assert!(change.verdict == direction, "{new}");
        assert!(why.is_none_or(|why| change.why.as_ref().unwrap().contains(why)), "{new}: {:?}", change.why);
    }
}

#[test]
#[rustfmt::skip]
fn parts_causes_and_functions_are_compared_for_as_many_samples() {
    let with_functions = |mut changes: Value, functions: &[(&str, &str, f64)]| {
        let listed = |&(function, file, seconds): &(&str, &str, f64)| json!({"function": function, "file": file, "line": 7, "seconds": seconds, "stack": []});
        let evidence = json!({"summary": "decoding", "seconds": 2.7, "kind": "peer", "address": "", "functions": functions.iter().map(listed).collect::<Vec<_>>()});
        changes["causes"] = json!([{"cause": "storage.object", "seconds": 2.7, "evidence": [evidence]}, {"cause": "unknown", "seconds": 0.009}]);
        changes["idle_s"] = json!(2.709);
        run(&changes)
    };
    let base = with_functions(json!({SAMPLES: 32}), &[("decode", "/old/data.py", 1.8), ("log", "/old/train.py", 0.45)]);
    let new = with_functions(
        json!({
            SAMPLES: 16, STEP: 0.06, MARGIN: 0.002, "steps/count": 150, "stages/0/causes": {"storage.object": 0.9},
            "steps/parts": [{"part": "data", "seconds": 0.025, "idle_s": 0.02}, {"part": "forward", "seconds": 0.035, "idle_s": 0.0}],
        }),
        &[("decode", "/new/data.py", 1.25), ("decode", "/new/data.py", 1.0), ("log", "/new/train.py", 0.45)],
    );
    let change = compare(&base, &new).unwrap().gpus.remove(0);
    let both = |name: &str, before, after| format!("{name} {} → {}", change.amount(before), change.amount(after));

    assert_eq!(change.headline(), "320 → 267 samples a second, time for a sample +20.0% ± 4.1");
    let parts = change.parts.iter().map(|each| both(each.part.name(), each.before, each.after));
    assert_eq!(parts.collect::<Vec<_>>(), ["data 30 ms → 50 ms", "forward 70 ms → 70 ms"]);
    assert_eq!(change.parts[0].idle.map(|seconds| change.amount(seconds)), ["30 ms", "40 ms"]);
    let causes = change.notable_causes().map(|each| (both(&each.cause, each.before, each.after), each.evidence.as_deref()));
    assert_eq!(
        causes.collect::<Vec<_>>(),
        [("busy 70 ms → 96 ms".to_owned(), None), ("storage.object 30 ms → 24 ms".to_owned(), Some("decoding"))]
    );
    let functions = change.notable_functions().map(|each| format!("{} {}", each.file, change.signed(each.growth())));
    assert_eq!(functions.collect::<Vec<_>>(), ["/new/data.py +10 ms"]);
}

#[test]
#[rustfmt::skip]
fn ranks_are_paired_by_rank_and_not_by_gpu() {
    let ranks = |ranks: &[(u32, f64)]| {
        let mut report = run(&json!({"/gpus": []}));
        for &(rank, step_s) in ranks {
            report.gpus.extend(run(&json!({STEP: step_s, "processes": [{"pid": 1, "name": "python", "rank": rank}]})).gpus);
        }
        report
    };
    let (one, two) = (ranks(&[(0, 0.1)]), ranks(&[(0, 0.1), (1, 0.2)]));
    let change = compare(&two, &ranks(&[(1, 0.2), (0, 0.1)])).unwrap();
    let verdicts = change.gpus.iter().map(|gpu| (gpu.label.as_str(), gpu.verdict == Direction::Same));
    assert_eq!(verdicts.collect::<Vec<_>>(), [("Rank 0", true), ("Rank 1", true)]);
    assert_eq!(compare(&one, &one).unwrap().gpus[0].label, "GPU 0");
    assert!(compare(&one, &two).is_err_and(|why| why.contains("used 1 GPUs and the new run 2")));
}
