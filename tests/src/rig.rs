//! A scratch folder with a fresh simulated GPU, and the whyidle under test.

use std::ffi::OsStr;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::{Outcome, must_run};

const HOW_TO_RUN: &str = "run the tests with `cargo xtask test`";

pub struct Rig {
    folder: TempDir,
    traits: String,
}

/// `target/PROFILE`
fn build_folder() -> PathBuf {
    let own = std::env::current_exe().unwrap();
    let mut folders = own.ancestors().skip(1);
    let found = folders.find(|folder| folder.join("whyidle").is_file());
    found.expect(HOW_TO_RUN).to_owned()
}

pub fn python() -> PathBuf {
    std::env::var_os("WHYIDLE_TEST_PYTHON")
        .expect(HOW_TO_RUN)
        .into()
}

pub fn workload(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("workloads")
        .join(name)
}

impl Default for Rig {
    fn default() -> Self {
        Self::with_driver("")
    }
}

impl Rig {
    /// `traits` are the simulator's: see `simulator/cuda.rs` and `simulator/nvml.rs`.
    pub fn with_driver(traits: &str) -> Self {
        assert_eq!(
            Path::new("/proc/self").metadata().unwrap().uid(),
            0,
            "not root; {HOW_TO_RUN}"
        );
        crate::confine_to_two_cpus();
        let rig = Self {
            folder: TempDir::with_prefix("whyidle-test-").unwrap(),
            traits: traits.to_owned(),
        };
        std::fs::create_dir(rig.path("driver")).unwrap();
        // As in a real installation, the name that jobs ask for is a link.
        for (built, name) in [("cuda", "libcuda.so"), ("nvml", "libnvidia-ml.so")] {
            let built = build_folder().join(format!("examples/libsimulated_{built}.so"));
            std::fs::copy(built, rig.path(&format!("driver/{name}.0.0"))).expect(HOW_TO_RUN);
            std::os::unix::fs::symlink(
                format!("{name}.0.0"),
                rig.path(&format!("driver/{name}.1")),
            )
            .unwrap();
        }
        rig
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn program() -> PathBuf {
        build_folder().join("whyidle")
    }

    /// Opens the folder to every user, with a copy of whyidle in it.
    pub fn share(&self) {
        std::fs::copy(Self::program(), self.path("whyidle")).unwrap();
        for folder in ["", "driver"] {
            std::fs::set_permissions(self.path(folder), PermissionsExt::from_mode(0o777)).unwrap();
        }
    }

    /// Any program, in the folder and with the driver on its library path.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(self.folder.path())
            .env("LD_LIBRARY_PATH", self.path("driver"))
            .env("WHYIDLE_SIM", &self.traits)
            .env("PYTHONDONTWRITEBYTECODE", "1");
        for name in [
            "SUDO_UID",
            "SUDO_GID",
            "SUDO_COMMAND",
            "NO_COLOR",
            "CLICOLOR",
            "CLICOLOR_FORCE",
            "CUDA_VISIBLE_DEVICES",
        ] {
            command.env_remove(name);
        }
        command
    }

    pub fn whyidle(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(Self::program());
        command.args(arguments);
        command
    }

    /// `whyidle run`, into the recording that [`Self::report`] reads. Add the job.
    pub fn run(&self) -> Command {
        self.whyidle(&["run", "-o", "job.whyidle", "--"])
    }

    /// `whyidle run` on `workloads/train.py`.
    pub fn run_training(&self, flags: &str) -> Command {
        let mut command = self.run();
        command
            .arg(python())
            .arg(workload("train.py"))
            .args(flags.split_whitespace());
        command
    }

    pub fn train(&self, flags: &str) -> Outcome {
        must_run(&mut self.run_training(flags));
        self.outcome(0)
    }

    /// Profiles `workloads/plain.py`.
    pub fn train_without_torch(&self, python: &Path, flags: &[&str]) -> Outcome {
        must_run(self.run().arg(python).arg(workload("plain.py")).args(flags));
        self.outcome(0)
    }

    pub fn report(&self) -> Value {
        let json = must_run(&mut self.whyidle(&["report", "job.whyidle", "--format", "json"]));
        serde_json::from_str(&json).unwrap()
    }

    pub fn outcome(&self, gpu_index: usize) -> Outcome {
        let state = std::fs::read(self.path(&format!("driver/gpu{gpu_index}.state"))).unwrap();
        let (words, _) = state.as_chunks();
        let [first_start, last_end, busy] =
            [0, 1, 2].map(|index| u64::from_ne_bytes(words[index]) as f64);
        Outcome {
            report: self.report(),
            text: must_run(&mut self.whyidle(&["report", "job.whyidle"])),
            true_idle_share: 1.0 - busy / (last_end - first_start),
        }
    }
}
