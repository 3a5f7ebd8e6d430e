//! Processes outside the job that want what it wants.

use std::process::Stdio;

use crate::{Background, Rig, python, workload};

pub struct Neighbours {
    _running: Vec<Background>,
}

impl Neighbours {
    /// Each repeats a shell command, and gives up by itself if the test dies without ending it.
    fn repeating(rig: &Rig, count: usize, command: &str) -> Self {
        let script = format!("while kill -0 $PPID; do {command}; done");
        let start = |_| {
            Background::start(
                rig.command("sh")
                    .args(["-c", &script])
                    .stderr(Stdio::null()),
            )
        };
        Self {
            _running: (0..count).map(start).collect(),
        }
    }

    pub fn cpu_hogs(rig: &Rig, per_cpu: usize) -> Self {
        let cpus = std::thread::available_parallelism().unwrap().get();
        Self::repeating(
            rig,
            per_cpu * cpus,
            "i=0; while [ $i -lt 99999 ]; do i=$((i+1)); done",
        )
    }

    /// Keeps the disk under `data` busy with large synchronous writes.
    pub fn disk_hogs(rig: &Rig, count: usize) -> Self {
        Self::repeating(
            rig,
            count,
            "dd if=/dev/zero of=data/hog-$$ bs=16M count=4 oflag=direct,sync conv=notrunc",
        )
    }

    pub fn starved_job_on_gpu_1(rig: &Rig) -> Self {
        let job = format!(
            "CUDA_VISIBLE_DEVICES=1 {} {} --load sleep:100 --seconds 20",
            python().display(),
            workload("train.py").display()
        );
        Self::repeating(rig, 1, &job)
    }
}
