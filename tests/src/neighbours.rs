//! Processes outside the job that want what it wants.

use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};

use crate::{Rig, python, workload};

pub struct Neighbours(Vec<Child>);

impl Neighbours {
    /// Each repeats a shell command, and gives up by itself if the test dies without ending it.
    fn repeating(rig: &Rig, count: usize, command: &str) -> Self {
        let script = format!("while kill -0 $PPID; do {command}; done");
        let start = |_| {
            let mut shell = rig.command("sh");
            shell
                .args(["-c", &script])
                .stderr(Stdio::null())
                .process_group(0);
            shell.spawn().unwrap()
        };
        Self((0..count).map(start).collect())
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

impl Drop for Neighbours {
    fn drop(&mut self) {
        for neighbour in &mut self.0 {
            // SAFETY: `kill` takes no pointers, and the group is that of a child not yet reaped.
            unsafe { libc::kill(-(neighbour.id() as i32), libc::SIGKILL) };
            let _ = neighbour.wait();
        }
    }
}
