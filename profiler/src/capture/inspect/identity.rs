//! Reads a process's rank and its choice of GPUs, and nothing else, from its environment.

use crate::capture::{now, text_of};
use crate::recording::Identity;

/// Of torchrun, Open MPI, other MPIs and Slurm. An inner launcher inherits an outer one's.
const RANK_VARIABLES: [&str; 5] = [
    "RANK",
    "OMPI_COMM_WORLD_RANK",
    "PMIX_RANK",
    "PMI_RANK",
    "SLURM_PROCID",
];
const LONGEST_DEVICE_LIST: usize = 2048;

pub fn rank_in(variable: impl Fn(&str) -> Option<String>) -> Option<u32> {
    RANK_VARIABLES
        .iter()
        .find_map(|name| variable(name)?.parse().ok())
}

/// Gives nothing if there is nothing to say.
pub fn of(pid: u32) -> Option<Identity> {
    let environment = std::fs::read(format!("/proc/{pid}/environ")).ok()?;
    let variable = |name: &str| {
        let mut settings = environment.split(|&byte| byte == 0);
        settings
            .find_map(|setting| setting.strip_prefix(name.as_bytes())?.strip_prefix(b"="))
            .map(text_of)
    };
    let rank = rank_in(variable);
    let visible_devices =
        variable("CUDA_VISIBLE_DEVICES").filter(|list| list.len() < LONGEST_DEVICE_LIST);
    (rank.is_some() || visible_devices.is_some()).then(|| Identity {
        pid,
        time: now(),
        rank,
        visible_devices,
    })
}
