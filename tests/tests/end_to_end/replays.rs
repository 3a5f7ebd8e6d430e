//! Recordings of the real training programs, held to the truth that was measured with them.
//! `cargo xtask bench training --only recordings` makes them anew.

use std::collections::HashMap;

use serde_json::{Value, json};
use whyidle::recording::{Batch, Chunks, Party, USUAL_EXCERPT_BYTES, Writer};
use whyidle_tests::faults::REAL;
use whyidle_tests::training::{Errors, PROGRAMS};
use whyidle_tests::{Rig, must_run, project_file, stderr_of, stdout_of};

fn kept(name: &str, extension: &str) -> Vec<u8> {
    std::fs::read(project_file(&format!(
        "tests/recordings/training/{name}.{extension}"
    )))
    .unwrap()
}

fn replay(name: &str) -> (Rig, Value) {
    let rig = Rig::default();
    std::fs::write(rig.path("job.whyidle"), kept(name, "whyidle")).unwrap();
    (rig, serde_json::from_slice(&kept(name, "json")).unwrap())
}

fn report_on(file: &[u8]) -> Value {
    whyidle::replay(file, USUAL_EXCERPT_BYTES).unwrap()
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
        ("decode", "trainer.sync"),
        ("mixed_precision", "pipeline.preprocess"),
        ("gan", "pipeline.preprocess"),
    ] {
        assert_eq!(
            report_on(&kept(name, "whyidle"))["gpus"][0]["verdict"],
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

fn thread_ids(chunk: &mut Batch) -> Vec<&mut u32> {
    let mut ids = Vec::new();
    for turn in &mut chunk.turns {
        let (waker, contender) = (turn.waker(), turn.contender());
        ids.extend([&mut turn.tid, &mut turn.pid]);
        ids.extend((waker == Party::Job).then_some(&mut turn.waker_id));
        ids.extend((contender == Party::Job).then_some(&mut turn.contender_id));
    }
    macro_rules! add {
        ($($records:ident: $($field:ident)*;)*) => {$(
            for record in &mut chunk.$records {
                ids.extend([$(&mut record.$field),*]);
            }
        )*};
    }
    add! {
        tasks: tid pid host_pid parent; cuda_calls: tid pid; marks: tid pid; cpu_samples: tid pid;
        python_samples: tid; affinities: tid; cuda_probes: pid; off_periods: pid; limits: pid; identities: pid;
    }
    ids.extend(chunk.gpus.iter_mut().flat_map(|gpu| &mut gpu.pids));
    ids
}

/// Leaves out the keys and the words that hold ids.
fn without_ids(value: &mut Value) {
    match value {
        Value::Object(members) => {
            members.retain(|key, _| !["pid", "tids"].contains(&key.as_str()));
            members.values_mut().for_each(without_ids);
        }
        Value::Array(items) => items.iter_mut().for_each(without_ids),
        Value::String(text) => {
            text.truncate(
                ["(thread ", "(process "]
                    .iter()
                    .find_map(|id| text.find(id))
                    .unwrap_or(text.len()),
            );
        }
        _ => {}
    }
}

#[test]
fn renumbering_threads_changes_nothing() {
    let mut random = fastrand::Rng::with_seed(0x1d1e);
    for program in PROGRAMS {
        let file = kept(program.name, "whyidle");
        let mut unused: Vec<u32> = (1..10_000).collect();
        random.shuffle(&mut unused);
        let (mut renumbered, mut numbers) = (Vec::new(), HashMap::from([(0, 0)]));
        let mut writer = Writer::new(&mut renumbered).unwrap();
        for mut chunk in Chunks::open(&file[..]).unwrap() {
            for id in thread_ids(&mut chunk) {
                *id = *numbers.entry(*id).or_insert_with(|| unused.pop().unwrap());
            }
            writer.append(chunk).unwrap();
        }
        let [mut before, mut after] = [file, renumbered].map(|file| report_on(&file));
        assert!(before != after, "no id was changed");
        without_ids(&mut before);
        without_ids(&mut after);
        assert!(before == after, "{}:\n{before}\n{after}", program.name);
    }
}

/// `cargo xtask bench accuracy --record` makes these anew.
#[test]
fn each_fault_gets_its_cause_its_line_and_its_advice() {
    let with_probes = REAL
        .iter()
        .filter(|fault| fault.is_kept)
        .map(|fault| (fault, fault.recording()));
    let unprivileged = REAL
        .iter()
        .filter_map(|fault| Some((fault, fault.unprivileged_recording()?)));
    for (fault, recording) in with_probes.chain(unprivileged) {
        let rig = Rig::default();
        std::fs::copy(recording, rig.path("job.whyidle")).unwrap();
        rig.assert_fits_schema();
        let gpu = &rig.report()["gpus"][0];
        assert_eq!(
            fault.mistake(gpu),
            None,
            "{}: {:#}",
            fault.name(),
            gpu["advice"]
        );
    }
}

/// Its rerun is over five times as fast, though the function has under two thirds of the window.
#[test]
fn a_forecast_counts_the_cpu_that_the_workers_give_back() {
    let fault = REAL
        .iter()
        .find(|fault| fault.name() == "environments")
        .unwrap();
    let report = report_on(&std::fs::read(fault.recording()).unwrap());
    let speedup = report["gpus"][0]["advice"][0]["speedup"].as_f64().unwrap();
    assert!((4.0..8.0).contains(&speedup), "{speedup}");
}

#[test]
fn loaders_are_told_apart_and_a_setting_is_in_its_librarys_words() {
    let report = |name| {
        let fault = REAL.iter().find(|fault| fault.name() == name).unwrap();
        report_on(&std::fs::read(fault.recording()).unwrap())
    };
    let lightning = report("frequent_validation");
    assert_eq!(
        lightning["job"]["frameworks"],
        json!(["lightning", "torch", "torchvision"])
    );
    let gpu = &lightning["gpus"][0];
    let loaders = gpu["loaders"].as_array().unwrap().iter();
    let counts: Value = loaders
        .map(|each| json!([each["stage"], each["workers"]]))
        .collect();
    assert_eq!(counts, json!([["train", 2], ["eval", 4]]));
    assert_eq!(
        gpu["advice"][0]["setting"],
        json!({"name": "persistent_workers", "from": false, "to": true})
    );
    assert_eq!(
        report("streaming")["gpus"][0]["loaders"][0]["setting"],
        "dataloader_num_workers"
    );
    let advice = report("small_shm")["gpus"][0]["advice"].take();
    assert!(
        advice
            .as_array()
            .unwrap()
            .iter()
            .all(|each| each["setting"].is_null()),
        "{advice:#}"
    );
}

#[test]
fn runs_on_different_numbers_of_gpus_are_not_compared() {
    let (rig, _) = replay("ddp");
    std::fs::write(rig.path("one.whyidle"), kept("resnet", "whyidle")).unwrap();
    let output = rig
        .whyidle(&["diff", "one.whyidle", "job.whyidle"])
        .output()
        .unwrap();
    let said = stdout_of(&output) + &stderr_of(&output);
    assert!(said.contains("Record both with the same number"), "{said}");
}
