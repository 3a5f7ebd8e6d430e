//! Neighbours that want every CPU.

use std::process::{Child, Command};

pub struct CpuHogs(Vec<Child>);

impl CpuHogs {
    pub fn per_cpu(count: usize) -> Self {
        let cpus = std::thread::available_parallelism().unwrap().get();
        // Each gives up by itself if the test dies without ending it.
        let spin = "while kill -0 $PPID; do i=0; while [ $i -lt 99999 ]; do i=$((i+1)); done; done";
        let start = |_| Command::new("sh").args(["-c", spin]).spawn().unwrap();
        Self((0..count * cpus).map(start).collect())
    }
}

impl Drop for CpuHogs {
    fn drop(&mut self) {
        for hog in &mut self.0 {
            let _ = hog.kill();
            let _ = hog.wait();
        }
    }
}
