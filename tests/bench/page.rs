//! Is the page of a long run small and quick? Run it with `cargo xtask bench page`.

use std::fs::File;

use whyidle_tests::generated::{self, GPUS};
use whyidle_tests::{Rig, in_browser, machine, must_run};

fn main() {
    let rig = Rig::default();
    generated::write(File::create(rig.path("job.whyidle")).unwrap(), 3600).unwrap();
    must_run(&mut rig.whyidle(&["report", "job.whyidle", "-o", "page.html"]));
    let megabytes = rig.path("page.html").metadata().unwrap().len() as f64 / 1e6;
    let timing = "const loaded = performance.now(); byId('zoom-all').click(); return {loaded, redrawn: performance.now() - loaded, gpus: data.gpus.length};";
    let seen = in_browser(&rig, "page.html", timing);
    assert_eq!(
        (&seen["errors"], &seen["gpus"]),
        (&serde_json::json!([]), &GPUS.into())
    );
    let [loaded, redrawn] = ["loaded", "redrawn"].map(|key| seen[key].as_f64().unwrap());
    println!(
        "{}

| A generated hour of 8 GPUs and 64 workers, with 144,000 stalls | Target | Result |
|---|---|---|
| Size of the page | 10 MB | {megabytes:.1} MB |
| Opening it in headless Chromium | | {loaded:.0} ms |
| Redrawing the whole timeline | | {redrawn:.0} ms |",
        machine()
    );
}
