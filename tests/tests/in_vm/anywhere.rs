//! What holds on every kernel and machine.

use crate::{rig, train};

#[test]
fn run_gives_the_cause_with_probes_if_they_load_and_with_the_library() {
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    for (flags, is_preloaded) in [
        (&[][..], release.starts_with("5.10")),
        (&["--mode=preload"], true),
    ] {
        let outcome = train(&rig().with_flags(flags), "--load compute:250 --seconds 8");
        assert_eq!(
            outcome.report["capture"]["preload"] == true,
            is_preloaded,
            "{}",
            outcome.text
        );
        outcome.assert_verdict("pipeline.preprocess");
        assert_eq!(
            outcome.evidence("pipeline.preprocess")["functions"][0]["function"],
            "compute"
        );
    }
}
