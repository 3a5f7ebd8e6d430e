//! The built binary, with real probes, on real jobs. They need root: run `cargo xtask test`.

mod commands;
mod driver;
mod gpu_check;
mod job;
mod privileges;
mod verdicts;
