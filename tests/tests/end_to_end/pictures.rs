//! The HTML page, and the other formats, each read by something that is not whyidle.

use serde_json::Value;
use whyidle_tests::{Rig, Setting, generated, must_run, project_file, python};

const HOSTILE: &str = "a;`|<script>alert(1)<\u{1b}\"&";

const READ_TRACE: &str = "import collections, json
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent
trace = Trace.FromString(open('job.pftrace', 'rb').read())
tracks = {p.track_descriptor.uuid for p in trace.packet if p.HasField('track_descriptor')}
events = [(p.timestamp, p.track_event) for p in trace.packet if p.HasField('track_event')]
assert all(event.track_uuid in tracks for _, event in events)
seconds, begun = collections.Counter(), {}
for time, event in events:
    if event.type == TrackEvent.TYPE_SLICE_BEGIN:
        assert begun.setdefault(event.track_uuid, (time, event.name))[0] == time
    elif event.type == TrackEvent.TYPE_SLICE_END:
        start, name = begun.pop(event.track_uuid)
        seconds[name] += (time - start) / 1e9
starts = {flow for _, event in events for flow in event.flow_ids}
assert not begun and starts == {flow for _, event in events for flow in event.terminating_flow_ids}
print(json.dumps({**seconds, 'arrows': len(starts), 'steps': sum(event.name == 'step' for _, event in events)}))";

#[test]
fn every_format_shows_the_stall_and_keeps_names_as_text() {
    let rig = Rig::default();
    let (flags, _disk) = Setting::ThrottledDisk(10).build(&rig);
    let folder = rig.path("data").join(HOSTILE);
    std::fs::create_dir(&folder).unwrap();
    std::fs::rename(rig.path("data/shard-00"), folder.join("shard-00")).unwrap();
    must_run(
        rig.run()
            .args(Rig::light_job(&format!("--load read:1024 {flags} --data")))
            .arg(&folder),
    );
    let idle_s = rig.report()["gpus"][0]["idle_s"].as_f64().unwrap();
    let report = |flags: &[&str]| must_run(rig.whyidle(&["report", "job.whyidle"]).args(flags));

    std::fs::copy(rig.path("job.whyidle"), rig.path("hostile.whyidle")).unwrap();
    let mut sampled = rig.whyidle(&["run", "--mode=procfs", "-o", "procfs.whyidle", "--"]);
    must_run(sampled.args(Rig::light_job("--load sleep:60 --seconds 3")));
    let pages = project_file("tests/browser/test_page.py");
    must_run(rig.command(python()).arg(pages).arg(Rig::program()));

    report(&["-f", "perfetto", "-o", "job.pftrace"]);
    let trace: Value =
        serde_json::from_str(&must_run(rig.command(python()).args(["-c", READ_TRACE]))).unwrap();
    assert!(
        (trace["storage.disk"].as_f64().unwrap() / idle_s - 1.0).abs() < 0.1,
        "{trace}"
    );
    assert!(
        trace["waiting for storage"].as_f64() > Some(2.0) && trace["arrows"].as_u64() > Some(10),
        "{trace}"
    );

    let folded = report(&["-f", "folded"]);
    let microseconds: f64 = folded
        .lines()
        .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
        .sum();
    assert!(
        (microseconds / 1e6 - idle_s).abs() < 0.001
            && folded.contains("GPU 0;storage.disk;python;"),
        "{folded}"
    );

    let markdown = report(&["-f", "markdown"]);
    let row = markdown
        .lines()
        .find(|line| line.starts_with("| `storage.disk`"))
        .unwrap();
    assert!(
        row.contains("| `` /") && row.contains(r"`\|<script>") && !markdown.contains('\u{1b}'),
        "{row}"
    );
}

#[test]
fn perfetto_gets_each_step_and_part_once_however_the_recording_is_cut() {
    let rig = Rig::default();
    let long = rig.path("long.whyidle");
    generated::write(std::fs::File::create(&long).unwrap(), 100).unwrap();
    for recording in [
        project_file("tests/recordings/training/trainer.whyidle"),
        long,
    ] {
        std::fs::copy(recording, rig.path("job.whyidle")).unwrap();
        must_run(&mut rig.whyidle(&[
            "report",
            "job.whyidle",
            "-f",
            "perfetto",
            "-o",
            "job.pftrace",
        ]));
        let trace: Value =
            serde_json::from_str(&must_run(rig.command(python()).args(["-c", READ_TRACE])))
                .unwrap();
        let report = rig.report();
        let steps = || {
            report["gpus"]
                .as_array()
                .unwrap()
                .iter()
                .map(|gpu| &gpu["steps"])
        };
        let count: u64 = steps().map(|steps| steps["count"].as_u64().unwrap()).sum();
        assert_eq!(trace["steps"], count);
        for part in steps().flat_map(|steps| steps["parts"].as_array().unwrap()) {
            let drawn = trace[part["part"].as_str().unwrap()].as_f64().unwrap() / count as f64;
            assert!(
                (drawn / part["seconds"].as_f64().unwrap() - 1.0).abs() < 0.02,
                "{part}: {trace}"
            );
        }
    }
}

#[test]
fn completions_and_the_manual_know_the_commands() {
    let rig = Rig::default();
    let complete = "source <($0 completions Bash); COMP_WORDS=(whyidle c) COMP_CWORD=1; _whyidle whyidle c whyidle; echo ${COMPREPLY[*]}";
    assert_eq!(
        must_run(
            rig.command("bash")
                .args(["-c", complete])
                .arg(Rig::program())
        ),
        "check completions\n"
    );
    assert!(must_run(&mut rig.whyidle(&["man"])).contains(".TH whyidle 1"));
    must_run(&mut rig.whyidle(&["man", "pages"]));
    assert!(
        std::fs::read_to_string(rig.path("pages/whyidle-check.1"))
            .unwrap()
            .contains("regression")
    );
}
