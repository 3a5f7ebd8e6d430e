//! Shared by the unit tests.

use proptest::test_runner::{Config, RngSeed};

/// The same cases on every run, so that a failure can be repeated and a pass cannot flake.
pub fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(0x1d1e),
        failure_persistence: None,
        ..Config::default()
    }
}
