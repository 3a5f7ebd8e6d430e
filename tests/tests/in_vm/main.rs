//! What only a virtual machine can host. They change the whole machine: run `cargo xtask vm`.
//!
//! Emulation makes every instruction slow, so steps are long and few.

mod anywhere;
mod probes;
mod resources;
mod slurm;
mod soak;

use whyidle_tests::{Outcome, Rig, must_run};

const PACE: &str = "--step-ms 100 --kernels 5 --seconds 4";

fn rig() -> Rig {
    let is_guest = std::fs::exists("/modules/order").unwrap();
    assert!(is_guest, "run these with `cargo xtask vm`");
    // Placing the probes is slow too, and launches before that would count only in the truth.
    Rig::with_driver("blocking-waits,slow-start")
}

fn shell(rig: &Rig, script: &str) {
    must_run(rig.command("sh").args(["-ec", script]));
}

fn train(rig: &Rig, flags: &str) -> Outcome {
    rig.train_lightly(&format!("{PACE} {flags}"))
}
