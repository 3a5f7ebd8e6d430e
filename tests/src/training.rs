//! The real training programs of `tests/training`, on PyPI's CUDA build of `PyTorch`.

use std::ffi::OsString;
use std::path::PathBuf;

use serde_json::Value;

use crate::rig::{HOW_TO_RUN, build_folder};
use crate::{Rig, must_run, project_file};

/// `torchrun` listens on every address, so it gets a network with only loopback.
const ON_TWO_RANKS: &str =
    r#"ip link set lo up && exec "$0" -m torch.distributed.run --nproc-per-node 2 "$@""#;

#[derive(Clone, Copy)]
pub struct Program {
    /// Of its file, without `.py`.
    pub name: &'static str,
    /// What ends a step, for `timer.py`.
    step: &'static str,
    pub ranks: usize,
    /// Flags for a run of a few seconds. Without them it runs for about thirty.
    pub brief: &'static str,
}

const fn program(name: &'static str, step: &'static str, brief: &'static str) -> Program {
    Program {
        name,
        step,
        ranks: 1,
        brief,
    }
}

pub const PROGRAMS: [Program; 8] = [
    program("resnet", "optimizer", "--steps 80"),
    program(
        "trainer",
        "optimizer",
        "--steps 12 --accumulate 16 --eval-every 4",
    ),
    program("lightning_fit", "optimizer", "--batches 24"),
    program("decode", "item", "--prompts 16"),
    program("graphs", "replay", "--steps 120"),
    program("mixed_precision", "optimizer", "--steps 70"),
    program("gan", "second-optimizer", "--steps 50"),
    Program {
        ranks: 2,
        ..program("ddp", "optimizer", "--epochs 5 --split val")
    },
];

impl Program {
    pub fn named(name: &str) -> Self {
        *PROGRAMS.iter().find(|each| each.name == name).unwrap()
    }
}

/// A rig with the hollow runtime beside its driver.
pub struct Bed {
    pub rig: Rig,
    prefix: PathBuf,
}

impl Bed {
    pub fn with_gpus(count: usize) -> Self {
        let bed = Self {
            rig: Rig::with_driver(&format!("gpus={count}")),
            prefix: std::env::var_os("WHYIDLE_TEST_TRAINING")
                .expect(HOW_TO_RUN)
                .into(),
        };
        let runtime = build_folder().join("examples/libhollow.so");
        std::fs::copy(runtime, bed.rig.path("driver/libhollow.so")).expect(HOW_TO_RUN);
        bed.make_images("images", 500);
        bed
    }

    pub fn without_privileges(self) -> Self {
        Self {
            rig: self.rig.without_privileges(),
            ..self
        }
    }

    /// With flags for whyidle.
    pub fn with_flags(self, flags: &'static [&'static str]) -> Self {
        Self {
            rig: self.rig.with_flags(flags),
            ..self
        }
    }

    pub fn make_images(&self, folder: &str, width: u32) {
        let script = project_file("tests/training/make_images.py");
        let mut command = self.rig.command(self.prefix.join("bin/python"));
        must_run(command.arg(script).args([folder, &width.to_string()]));
    }

    /// The words that start this environment's Python, after those of any `wrapper`.
    pub fn python(&self, wrapper: &[&str]) -> Vec<OsString> {
        let mut libraries = OsString::from("LD_LIBRARY_PATH=");
        let folders = [self.rig.path("driver"), self.prefix.join("hollow")];
        libraries.push(std::env::join_paths(folders).unwrap());
        // The hollow cuDNN has only the older interface.
        let mut words = vec![
            "env".into(),
            libraries,
            "TORCH_CUDNN_V8_API_DISABLED=1".into(),
        ];
        words.extend(wrapper.iter().map(OsString::from));
        words.push(self.prefix.join("bin/python").into());
        words
    }

    /// The words that start a program under its timer.
    pub fn job(&self, program: Program, flags: &str) -> Vec<OsString> {
        let mut words = match program.ranks {
            1 => self.python(&[]),
            _ => self.python(&["unshare", "--net", "sh", "-c", ON_TWO_RANKS]),
        };
        let script = |name: &str| project_file(&format!("tests/training/{name}.py")).into();
        words.extend([script("timer"), program.step.into(), script(program.name)]);
        words.extend(flags.split_whitespace().map(OsString::from));
        words
    }

    /// Profiles a program into `job.whyidle`, and gives each rank's truth.
    pub fn profile(&self, program: Program, flags: &str) -> Value {
        for rank in 0..program.ranks {
            let _ = std::fs::remove_file(self.rig.path(&format!("driver/gpu{rank}.state")));
        }
        must_run(self.rig.run().args(self.job(program, flags)));
        (0..program.ranks).map(|rank| self.truth(rank)).collect()
    }

    pub fn truth(&self, rank: usize) -> Value {
        let text = std::fs::read(self.rig.path(&format!("truth-{rank}.json"))).unwrap();
        serde_json::from_slice(&text).unwrap()
    }
}

/// How far one GPU's report is from its timer's figures.
#[derive(Debug)]
pub struct Errors {
    /// The steps reported and the true number. Absent if none were reported.
    pub steps: Option<[u64; 2]>,
    /// As a share of the truth.
    pub mean_step: Option<f64>,
    /// These are differences of shares of the window.
    pub idle: f64,
    pub evaluation: f64,
    /// Of the idle time in the steps' `data` part.
    pub data_part: f64,
    /// Of that given to the loader's causes. A wait for a CPU may be the loader's or the trainer's.
    pub data_causes: f64,
}

impl Errors {
    #[track_caller]
    pub fn assert_on_target(&self) {
        let is_on_target = self.steps.is_none_or(|[count, truth]| count == truth)
            && self.mean_step.is_none_or(|error| error.abs() <= 0.02)
            && self.idle.abs().max(self.evaluation.abs()) <= 0.02
            && self.data_part.abs().max(self.data_causes.abs()) <= 0.05;
        assert!(is_on_target, "{self:?}");
    }

    pub fn of(gpu: &Value, truth: &Value) -> Self {
        let number = |value: &Value| value.as_f64().unwrap_or(0.0);
        let share = |seconds: f64| seconds / number(&gpu["window_s"]);
        let true_share = |key: &str| number(&truth[key]) / number(&truth["window_s"]);
        let sum = |list: &Value, key: &str, starts: &[&str], field: &str| -> f64 {
            let is_wanted = |each: &&Value| {
                starts
                    .iter()
                    .any(|start| each[key].as_str().unwrap().starts_with(start))
            };
            let wanted = list.as_array().into_iter().flatten().filter(is_wanted);
            wanted.map(|each| number(&each[field])).sum()
        };
        let of_causes = |starts: &[&str]| share(sum(&gpu["causes"], "cause", starts, "seconds"));
        let (steps, in_fetches) = (&gpu["steps"], true_share("idle_in_fetches_s"));
        let loading = of_causes(&["pipeline", "storage"]);
        Self {
            steps: steps["count"]
                .as_u64()
                .map(|count| [count, truth["steps"].as_u64().unwrap()]),
            mean_step: steps["mean_s"]
                .as_f64()
                .map(|mean| mean / number(&truth["mean_step_s"]) - 1.0),
            idle: share(number(&gpu["idle_s"])) - true_share("idle_s"),
            evaluation: share(sum(&gpu["stages"], "stage", &["eval"], "seconds"))
                - true_share("eval_s"),
            data_part: share(
                sum(&steps["parts"], "part", &["data"], "idle_s") * number(&steps["count"]),
            ) - true_share("idle_in_training_fetches_s"),
            data_causes: in_fetches.clamp(loading, loading + of_causes(&["cpu"])) - in_fetches,
        }
    }
}
