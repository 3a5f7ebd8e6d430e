//! A cgroup that lasts as long as a test, under either version of the hierarchy.

use std::path::{Path, PathBuf};
use std::time::Duration;

const ROOT: &str = "/sys/fs/cgroup";

pub struct Cgroup {
    pub path: PathBuf,
    is_v2: bool,
}

impl Cgroup {
    fn new(v1_controller: &str, v2_controller: &str, name: &str) -> Self {
        let memberships = std::fs::read_to_string("/proc/self/cgroup").unwrap();
        let own = memberships.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            controllers
                .split(',')
                .any(|each| each == v1_controller)
                .then_some(path)
        });
        let parent = if let Some(own) = own {
            Path::new(ROOT)
                .join(v1_controller)
                .join(own.trim_start_matches('/'))
        } else {
            // In version 2, a cgroup that has processes in it cannot give controllers to a child.
            let enable = format!("+{v2_controller}");
            std::fs::write(Path::new(ROOT).join("cgroup.subtree_control"), enable).unwrap();
            PathBuf::from(ROOT)
        };
        let path = parent.join(format!(
            "whyidle-test-{v2_controller}{name}-{}",
            std::process::id()
        ));
        std::fs::create_dir(&path).unwrap();
        Self {
            path,
            is_v2: own.is_none(),
        }
    }

    /// One whose processes can be held still. `name` tells several apart.
    pub fn freezable(name: &str) -> Self {
        Self::new("freezer", "pids", name)
    }

    pub fn freeze(&self, is_frozen: bool) {
        match (self.is_v2, is_frozen) {
            (true, true) => self.set("cgroup.freeze", "1"),
            (true, false) => self.set("cgroup.freeze", "0"),
            (false, true) => self.set("freezer.state", "FROZEN"),
            (false, false) => self.set("freezer.state", "THAWED"),
        }
    }

    pub fn members(&self) -> Vec<i32> {
        let listed = std::fs::read_to_string(self.path.join("cgroup.procs")).unwrap();
        listed.lines().map(|pid| pid.parse().unwrap()).collect()
    }

    fn set(&self, file: &str, value: &str) {
        std::fs::write(self.path.join(file), value).unwrap();
    }

    pub fn limiting_cpu(cpus: f64) -> Self {
        let cgroup = Self::new("cpu", "cpu", "");
        let file = if cgroup.is_v2 {
            "cpu.max"
        } else {
            "cpu.cfs_quota_us"
        };
        cgroup.set(file, &format!("{:.0}", cpus * 100_000.0));
        cgroup
    }

    /// Above this, the kernel reclaims. It needs version 2.
    pub fn limiting_memory(bytes: u64) -> Self {
        let cgroup = Self::new("memory", "memory", "");
        cgroup.set("memory.max", &bytes.to_string());
        cgroup
    }

    /// `device` is `MAJOR:MINOR`.
    pub fn limiting_reads(device: &str, bytes_per_second: u64) -> Self {
        let cgroup = Self::new("blkio", "io", "");
        if cgroup.is_v2 {
            cgroup.set("io.max", &format!("{device} rbps={bytes_per_second}"));
        } else {
            cgroup.set(
                "blkio.throttle.read_bps_device",
                &format!("{device} {bytes_per_second}"),
            );
        }
        cgroup
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        // A job's last helpers may take a moment to go.
        for _ in 0..100 {
            if std::fs::remove_dir(&self.path).is_ok() {
                return;
            }
            std::thread::sleep(Duration::from_millis(50));
        }
    }
}
