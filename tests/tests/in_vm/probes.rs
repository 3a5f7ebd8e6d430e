//! The probes, on every kernel and machine that can load them.

use whyidle_tests::must_run;

use crate::{PACE, rig};

#[test]
fn attaching_to_a_loader_that_waits_and_computes() {
    let rig = rig();
    let _job = rig.start_job(&format!(
        "{PACE} --seconds 120 --load sleep:120,compute:180"
    ));
    must_run(&mut rig.attach(&["-d", "12s"]));
    let outcome = rig.outcome(0);
    outcome.assert_verdict("pipeline.preprocess");
    assert!((outcome.share("pipeline.wait") - 0.4).abs() < 0.15);
    assert_eq!(
        outcome.evidence("pipeline.preprocess")["functions"][0]["function"],
        "compute"
    );
    assert_eq!(outcome.report["capture"]["warnings"], serde_json::json!([]));
}
