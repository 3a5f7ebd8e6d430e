//! The built binary, with real probes, on real jobs. They need root: run `cargo xtask test`.

mod attach;
mod big_node;
mod commands;
mod containers;
mod cost;
mod driver;
mod faults;
mod fuzz;
mod gate;
mod gpu_check;
mod job;
mod money;
mod parts;
mod pictures;
mod preload;
mod privileges;
mod python_package;
mod ranks;
mod real_driver;
mod replays;
mod shared_node;
mod traces;
mod training;
mod unprobed;
mod verdicts;
mod watch;
