//! A scratch folder with a fresh simulated GPU, and the whyidle under test.

use std::ffi::{OsStr, OsString};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;

use crate::recording::{Batch, Chunks};
use crate::{Background, Outcome, must_run, peak_megabytes, project_file, wait_for};

pub(crate) const HOW_TO_RUN: &str = "run the tests with `cargo xtask test`";

pub struct Rig {
    folder: TempDir,
    traits: String,
    /// For `whyidle run`.
    flags: &'static [&'static str],
    is_privileged: bool,
}

/// `target/PROFILE`
pub(crate) fn build_folder() -> PathBuf {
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

/// The folder of NVIDIA's own libraries.
pub fn nvidia() -> PathBuf {
    std::env::var_os("WHYIDLE_TEST_NVIDIA")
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
    /// `traits` are the simulator's: see `cuda.rs` and `nvml.rs` in `profiler/simulator`.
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
            flags: &[],
            is_privileged: true,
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

    /// With another of the tests' libraries.
    pub fn replace_driver(&self, example: &str) {
        let built = build_folder().join(format!("examples/lib{example}.so"));
        std::fs::copy(built, self.path("driver/libcuda.so.0.0")).expect(HOW_TO_RUN);
    }

    /// With NVIDIA's own, which fails every call for want of a GPU.
    pub fn use_real_driver(&self, version: &str) {
        let link = self.path("driver/libcuda.so.1");
        std::fs::remove_file(&link).unwrap();
        let library = nvidia().join(format!("{version}/cuda-compat/libcuda.so.1"));
        std::os::unix::fs::symlink(library, link).unwrap();
    }

    /// One of the counters with which a simulated GPU's file starts.
    pub fn counter(&self, gpu_index: usize, word: usize) -> u64 {
        let state =
            std::fs::read(self.path(&format!("driver/gpu{gpu_index}.state"))).unwrap_or_default();
        state
            .as_chunks()
            .0
            .get(word)
            .copied()
            .map_or(0, u64::from_ne_bytes)
    }

    pub fn with_flags(self, flags: &'static [&'static str]) -> Self {
        Self { flags, ..self }
    }

    /// whyidle and its job get no capability, so eBPF is refused. They still own the tests' files.
    pub fn without_privileges(self) -> Self {
        Self {
            is_privileged: false,
            ..self
        }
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
            std::fs::set_permissions(self.path(folder), PermissionsExt::from_mode(0o1777)).unwrap();
        }
    }

    /// Any program, in the folder and with the driver on its library path.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(self.folder.path())
            .env("LD_LIBRARY_PATH", self.path("driver"))
            .env("WHYIDLE_SIM", &self.traits)
            .env("XDG_CACHE_HOME", self.path("cache"))
            .env("PYTHONDONTWRITEBYTECODE", "1");
        for name in [
            "SUDO_UID",
            "SUDO_GID",
            "SUDO_COMMAND",
            "NO_COLOR",
            "CLICOLOR",
            "CLICOLOR_FORCE",
            "CUDA_VISIBLE_DEVICES",
            "RANK",
            "LOCAL_RANK",
        ] {
            command.env_remove(name);
        }
        command
    }

    pub fn whyidle(&self, arguments: &[&str]) -> Command {
        self.whyidle_under(&[], arguments)
    }

    /// The wrapper keeps its privileges.
    pub fn whyidle_under(&self, wrapper: &[&str], arguments: &[&str]) -> Command {
        let confined = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"];
        let confined = confined.iter().filter(|_| !self.is_privileged);
        let before = wrapper.iter().chain(confined).map(OsString::from);
        let words: Vec<_> = before.chain([Self::program().into()]).collect();
        let mut command = self.command(&words[0]);
        command.args(&words[1..]).args(arguments);
        command
    }

    /// Keeps the recording beside the build, for a look at a benchmark's misses.
    pub fn keep_as(&self, name: &str) {
        let folder = build_folder().join("recordings");
        std::fs::create_dir_all(&folder).unwrap();
        std::fs::copy(
            self.path("job.whyidle"),
            folder.join(format!("{name}.whyidle")),
        )
        .unwrap();
    }

    /// `whyidle run`, into the recording that [`Self::report`] reads. Add the job.
    pub fn run(&self) -> Command {
        self.whyidle(&[&["run", "-o", "job.whyidle"], self.flags, &["--"]].concat())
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

    /// The words that start `workloads/light.py`.
    pub fn light_job(flags: &str) -> Vec<OsString> {
        let job = [python(), workload("light.py")].map(OsString::from);
        job.into_iter()
            .chain(flags.split_whitespace().map(OsString::from))
            .collect()
    }

    pub fn train_lightly(&self, flags: &str) -> Outcome {
        must_run(self.run().args(Self::light_job(flags)));
        self.outcome(0)
    }

    /// Starts `workloads/light.py` without whyidle, and waits for its first step.
    pub fn start_job(&self, flags: &str) -> Background {
        let job = Background::start(
            self.command("env")
                .args(Self::light_job(&format!("--seconds 60 {flags}"))),
        );
        self.wait_for_training(0);
        job
    }

    /// Gives the rank's process id, as it sees it.
    pub fn wait_for_training(&self, rank: usize) -> i32 {
        let pid = || {
            std::fs::read_to_string(self.path(&format!("training-{rank}")))
                .ok()?
                .parse()
                .ok()
        };
        wait_for("the job's first step", || pid().is_some());
        pid().unwrap()
    }

    pub fn wait_for_recorded_work(&self) {
        wait_for("two seconds of GPU work in the recording", || {
            let output = self
                .whyidle(&["report", "job.whyidle", "--format=json"])
                .output()
                .unwrap();
            let report: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
            std::thread::sleep(Duration::from_millis(500));
            report["gpus"][0]["window_s"].as_f64() > Some(2.0)
        });
    }

    /// `whyidle attach`, into the recording that [`Self::report`] reads.
    pub fn attach(&self, arguments: &[&str]) -> Command {
        self.whyidle(&[&["attach", "-o", "job.whyidle"], self.flags, arguments].concat())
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

    /// The report that ends `run`, and the most megabytes that making it took.
    pub fn closing_report(&self) -> (Value, f64) {
        let mut closing = self.command("sh");
        closing
            .args(["-c", "exec $0 closing-report <job.whyidle >report.json"])
            .arg(Self::program());
        let megabytes = peak_megabytes(&mut closing);
        (
            serde_json::from_slice(&std::fs::read(self.path("report.json")).unwrap()).unwrap(),
            megabytes,
        )
    }

    pub fn records(&self) -> Batch {
        let file = std::fs::File::open(self.path("job.whyidle")).unwrap();
        let mut all = Batch::default();
        for chunk in Chunks::open(file).unwrap() {
            all.append(chunk);
        }
        all
    }

    /// Of each probed function.
    pub fn hits(&self) -> Vec<(String, u64)> {
        let report = self.report();
        let probes = report["capture"]["probes"].as_array().unwrap().iter();
        let hits = |probe: &Value| {
            Some((
                probe["symbol"].as_str()?.to_owned(),
                probe["hits"].as_u64()?,
            ))
        };
        probes.filter_map(hits).collect()
    }

    /// Holds the report to the published JSON Schema.
    pub fn assert_fits_schema(&self) {
        const CHECK: &str = "import fastjsonschema, json, sys; fastjsonschema.validate(*(json.load(open(path)) for path in sys.argv[1:]))";
        std::fs::write(self.path("report.json"), self.report().to_string()).unwrap();
        must_run(
            self.command(python())
                .args(["-c", CHECK])
                .arg(project_file("docs/report.schema.json"))
                .arg("report.json"),
        );
    }

    /// A window opens with the first step, which may work on the host before it launches anything.
    fn first_step_start(&self, report: &Value) -> Option<f64> {
        let gpu = report["gpus"]
            .as_array()
            .filter(|gpus| gpus.len() == 1)?
            .first()?;
        let startup = Some(&gpu["stages"][0]).filter(|first| first["stage"] == "startup")?;
        let file = std::fs::File::open(self.path("job.whyidle")).ok()?;
        let first_chunk = Chunks::open(file).ok()?.next()?;
        Some(first_chunk.starts.first()?.time as f64 + startup["seconds"].as_f64()? * 1e9)
    }

    pub fn outcome(&self, gpu_index: usize) -> Outcome {
        let [first_start, last_end, busy, spinning] =
            [0, 1, 2, 3].map(|word| self.counter(gpu_index, word) as f64);
        let report = self.report();
        let first_start = self
            .first_step_start(&report)
            .map_or(first_start, |start| start.min(first_start));
        let suffix = format!("{:012}", gpu_index + 1);
        let gpus = report["gpus"].as_array().unwrap();
        Outcome {
            position: gpus
                .iter()
                .position(|gpu| gpu["uuid"].as_str().unwrap().ends_with(&suffix))
                .unwrap_or(0),
            report,
            true_spinning_share: spinning / (last_end - first_start),
            text: must_run(&mut self.whyidle(&["report", "job.whyidle"])),
            true_idle_share: 1.0 - busy / (last_end - first_start),
        }
    }
}
