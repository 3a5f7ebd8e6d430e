//! Reads a process's rank, its choice of GPUs and the job that it belongs to, and nothing else of its environment.

use std::sync::LazyLock;

use regex::Regex;

use crate::capture::selection::status_of;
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
const LONGEST_NAME: usize = 253;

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
    let cgroups = text_of(&std::fs::read(format!("/proc/{pid}/cgroup")).unwrap_or_default());
    let (slurm_job, pod_uid) = owners(&cgroups);
    let is_name = |text: &String| text.len() <= LONGEST_NAME;
    // Without its cgroup plugin, Slurm has only the variable.
    let slurm_job = slurm_job.or_else(|| variable("SLURM_JOB_ID").filter(is_name));
    let is_known = rank.is_some()
        || [&visible_devices, &slurm_job, &pod_uid]
            .iter()
            .any(|each| each.is_some());
    let uid = || {
        status_of(pid, "Uid")?
            .split_whitespace()
            .next()?
            .parse()
            .ok()
    };
    is_known.then(|| Identity {
        pid,
        time: now(),
        rank,
        visible_devices,
        slurm_job,
        pod: pod_uid
            .as_ref()
            .and_then(|_| variable("HOSTNAME").filter(is_name)),
        pod_uid,
        uid: uid().unwrap_or(u32::MAX),
    })
}

/// The Slurm job and the pod's UID, from the text of `/proc/PID/cgroup`.
fn owners(cgroups: &str) -> (Option<String>, Option<String>) {
    static PATTERNS: LazyLock<[Option<Regex>; 2]> = LazyLock::new(|| {
        [
            r"(?m)slurm.*?/job_([0-9]{1,12})(?:/|$)",
            r"[/-]pod([0-9a-f]{8}[-_][0-9a-f_-]{27})",
        ]
        .map(|pattern| Regex::new(pattern).ok())
    });
    let [job, pod] = PATTERNS.each_ref().map(|pattern| {
        // systemd's names have underscores in place of dashes.
        Some(pattern.as_ref()?.captures(cgroups)?[1].replace('_', "-"))
    });
    (job, pod)
}

#[cfg(test)]
mod tests {
    use super::owners;

    #[test]
    fn jobs_and_pods_are_found_in_either_version_and_under_either_driver() {
        const UID: &str = "0b7e5c1a-9f3d-4c2e-8a61-5d4f3b2a1c09";
        for slurm in [
            "4:cpuset:/slurm/uid_1000/job_4711/step_0\n",
            "0::/system.slice/slurmstepd.scope/job_4711/step_batch/user/task_0\n",
        ] {
            assert_eq!(owners(slurm), (Some("4711".to_owned()), None));
        }
        let of_systemd = format!(
            "0::/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{}.slice/cri-containerd-1f.scope",
            UID.replace('-', "_")
        );
        for pod in [format!("0::/kubepods/burstable/pod{UID}/1f"), of_systemd] {
            assert_eq!(owners(&pod), (None, Some(UID.to_owned())));
        }
        assert_eq!(owners("0::/user.slice/job_7/podman\n"), (None, None));
    }
}
