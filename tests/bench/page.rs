//! Is the page of a long run small and quick? Run it with `cargo xtask bench page`.

use std::fs::File;

use serde_json::Value;
use whyidle_tests::{Rig, generated, machine, must_run, peak_megabytes, project_file, python};

fn main() {
    let rig = Rig::default();
    generated::write(File::create(rig.path("job.whyidle")).unwrap(), 3600).unwrap();
    must_run(&mut rig.whyidle(&["report", "job.whyidle", "-o", "page.html"]));
    let megabytes = |name| rig.path(name).metadata().unwrap().len() as f64 / 1e6;
    let timing = must_run(
        rig.command(python())
            .arg(project_file("tests/browser/chromium.py"))
            .arg("page.html"),
    );
    let timing: Value = serde_json::from_str(&timing).unwrap();
    let [opened, redrawn, steps] =
        ["opened", "redrawn", "steps"].map(|key| timing[key].as_f64().unwrap());
    let memory = peak_megabytes(&mut rig.whyidle(&["report", "job.whyidle", "-o", "job.perfetto"]));
    println!(
        "{}

| A generated hour of 8 GPUs and 64 workers, with {steps} steps | Target | Result |
|---|---|---|
| Size of the page | 20 MB | {:.1} MB |
| Opening it in headless Chromium | 2 s | {:.1} s |
| Redrawing the whole timeline | | {redrawn:.0} ms |
| Memory to write its Perfetto trace of {:.0} MB | | {memory:.0} MB |",
        machine(),
        megabytes("page.html"),
        opened / 1e3,
        megabytes("job.perfetto"),
    );
}
