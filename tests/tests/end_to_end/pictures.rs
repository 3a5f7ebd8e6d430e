//! The HTML page, and the other formats, each read by something that is not whyidle.

use serde_json::{Value, json};
use whyidle_tests::{Rig, Setting, in_browser, must_run, python};

const HOSTILE: &str = "a;`|<script>errors.push(1)<\u{1b}\"&";

const DRIVE_PAGE: &str = r"
    const [canvas, range] = [byId('gpus'), () => byId('timeline').dataset.range.split(' ').map(Number)];
    const colours = () => new Set(new Uint32Array(canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height).data.buffer));
    const [before, light] = [range(), getComputedStyle(document.body).backgroundColor];
    const hasDiskColour = colours().has(0xfff09b4d);
    const [start, length] = data.gpus[0].slices.findLast((slice) => slice[1] > 20000);
    const box = canvas.getBoundingClientRect();
    const clientX = box.left + 190 + ((start + length / 2 - before[0]) / (before[1] - before[0])) * (box.width - 190);
    canvas.dispatchEvent(new MouseEvent('click', {clientX, clientY: box.top + 40}));
    const [chain, clicked] = [byId('chain').innerText, (start / 1e6).toFixed(3)];
    byId('zoom-in').click();
    const frames = () => [...byId('flame-graph').children];
    const flames = frames().map((frame) => frame.textContent);
    byId('theme').click();
    return {
        answer: document.querySelector('h1').innerText, advice: document.querySelector('.advice').innerText,
        hasDiskColour, chain, clicked, flames, zoom: (before[1] - before[0]) / (range()[1] - range()[0]),
        buckets: document.querySelectorAll('.buckets i').length, lanes: data.lanes.length,
        changesTheme: light !== getComputedStyle(document.body).backgroundColor,
        fetched: performance.getEntriesByType('resource').length,
    };";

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
print(json.dumps({**seconds, 'arrows': len(starts)}))";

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

    report(&["-o", "page.html"]);
    let seen = in_browser(&rig, "page.html", DRIVE_PAGE);
    let says = |key: &str, words: &str| seen[key].to_string().contains(words);
    assert!(
        says("answer", "starved by a disk") && says("advice", "Lift the limit"),
        "{seen}"
    );
    assert!(
        says("chain", seen["clicked"].as_str().unwrap()) && says("chain", "read (stages.py:"),
        "{seen}"
    );
    assert!(
        says("chain", "<script>errors.push(1)<") && says("flames", "storage.disk"),
        "{seen}"
    );
    assert_eq!((&seen["errors"], &seen["fetched"]), (&json!([]), &json!(0)));
    assert_eq!(
        (&seen["hasDiskColour"], &seen["changesTheme"]),
        (&json!(true), &json!(true))
    );
    assert!(
        seen["zoom"].as_f64() > Some(1.9)
            && seen["buckets"].as_u64() > Some(0)
            && seen["lanes"].as_u64() >= Some(2),
        "{seen}"
    );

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
