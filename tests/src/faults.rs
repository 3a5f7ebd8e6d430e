//! Real programs that each have one fault, and what whyidle must say of them.

use std::path::PathBuf;

use serde_json::Value;

use crate::project_file;

#[derive(Clone, Copy)]
pub struct Fault {
    /// Under `tests/training`.
    pub program: &'static str,
    pub steps: u32,
    /// Or the start of it.
    pub verdict: &'static str,
    /// Parts of the lines that the first piece of advice may name. Empty if there must be none.
    pub lines: &'static [&'static str],
    /// Parts of the largest evidence or of the advice.
    pub says: &'static [&'static str],
    pub never_says: &'static [&'static str],
    pub needs: Needs,
    /// A recording of it is kept for the tests.
    pub is_kept: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Needs {
    Nothing,
    /// The arguments of `serve.py`.
    Server(&'static str, &'static str),
    NoGpu,
    SmallShm,
}

const fn fault(
    program: &'static str,
    steps: u32,
    verdict: &'static str,
    lines: &'static [&'static str],
    says: &'static [&'static str],
) -> Fault {
    Fault {
        program,
        steps,
        verdict,
        lines,
        says,
        never_says: &[],
        needs: Needs::Nothing,
        is_kept: false,
    }
}

const PREPROCESS: &str = "pipeline.preprocess";
const OBJECT: &str = "storage.object";
const SLOW_SERVER: Needs = Needs::Server("wait", "60");

#[rustfmt::skip]
pub const REAL: [Fault; 26] = [
    fault("faults/grad_norms", 200, "trainer.sync", &[".item() for p"], &["161 waits a step"]).kept(),
    fault("faults/no_workers", 60, PREPROCESS, &["DataLoader("], &["num_workers from 0 to 2"]).kept(),
    fault("faults/no_workers", 40, PREPROCESS, &["DataLoader("], &["Give /dev/shm 1", "in place of 67 MB"]).with(Needs::SmallShm).kept(),
    fault("faults/omp_transform", 100, PREPROCESS, &["DataLoader(", "randn_like"], &["num_workers from 0 to 2"]).never(&["More workers won't"]),
    fault("faults/two_loaders", 55, PREPROCESS, &["val_loader ="], &["validation loader's num_workers from 0 to"]),
    fault("faults/frequent_validation", 100, "pipeline.restart", &["val_loader ="], &["persistent_workers=True on the validation loader"]).kept(),
    fault("faults/callback_program", 60, "trainer.wait", &["check_output"], &["the program du"]).kept(),
    fault("faults/streaming", 40, OBJECT, &["TrainingArguments("], &["127.0.0.1:"]).with(SLOW_SERVER).kept(),
    fault("faults/async_downloads", 70, OBJECT, &["DataLoader(", "asyncio.run"], &["127.0.0.1:"]).with(SLOW_SERVER),
    fault("faults/recompiles", 48, "trainer.compile", &["compiled(tokens)"], &["compiles of"]).kept(),
    fault("faults/tokenising", 50, "trainer.compute", &["tokenizer(list(batch)"], &["Dataset.map"]).kept(),
    fault("faults/iloc", 40, PREPROCESS, &[".iloc["], &["__getitem__"]),
    fault("faults/two_functions", 40, PREPROCESS, &["GaussianBlur"], &["of denoise", "of brightest"]).kept(),
    fault("faults/png_output", 80, "trainer.output", &[".save("], &["/results"]).kept(),
    fault("faults/environments", 300, PREPROCESS, &["speed -=", "angle +=", "for _ in range(100"], &["Pendulums.step"]).never(&["num_workers from"]).kept(),
    fault("faults/jax_grain", 100, PREPROCESS, &["total +=", "for number in"], &["featurise"]).with(Needs::NoGpu).kept(),
    fault("faults/large_tensors", 40, "pipeline.handoff", &["DataLoader("], &["uint8"]).never(&["stack them"]),
    fault("faults/late_scan", 100, "healthy", &[], &[]),
    fault("faults/compiled_once", 60, "healthy", &[], &[]).kept(),
    fault("faults/local_server", 60, OBJECT, &["urlopen(f", "DataLoader("], &["127.0.0.1:"]).with(Needs::Server("work", "4")).never(&["serve.py"]),
    fault("faults/pickled", 50, "trainer.compute", &["pickle.dumps"], &[]).never(&["checkpoint"]),
    fault("faults/spinning_server", 40, "demand.wait", &[], &["a request"]).kept(),
    fault("faults/trainer_workers", 30, "pipeline.wait", &["TrainingArguments(", "time.sleep"], &["dataloader_num_workers from 0 to"]),
    fault("faults/lock_holder", 25, "trainer.wait", &["zlib.compress"], &["on reporter", "holding a lock"]).kept(),
    fault("faults/polling", 60, "trainer.wait", &["GaussianBlur"], &["on prefetcher", "polls"]).kept(),
    fault("faults/web_dataset", 55, PREPROCESS, &["StatefulDataLoader("], &["only its own shard"]),
];

/// Rebuilt from public reports, which each program names.
#[rustfmt::skip]
pub const REPORTED: [Fault; 10] = [
    fault("reported/collect_garbage", 30, "trainer.gc", &["gc.collect()"], &["Drop the gc.collect()"]),
    // The hollow runtime frees memory at no cost, so the idle time is Trainer's own, and no edit removes it.
    fault("reported/empty_cache", 80, "trainer.", &[], &[]),
    fault("reported/matcher", 50, "trainer.compute", &["linear_sum_assignment(PRIOR"], &[]),
    fault("reported/histograms", 60, "trainer.output", &["add_histogram"], &[]).never(&["/driver"]),
    fault("reported/epoch_start", 100, "pipeline.restart", &["DataLoader("], &["persistent_workers=True"]),
    fault("reported/heatmaps", 30, PREPROCESS, &["numpy.exp"], &["draw_targets"]),
    fault("reported/collater", 80, PREPROCESS, &["padded[number", "DataLoader("], &["collater"]),
    fault("reported/own_generator", 50, "trainer.compute", &["resize((416"], &[]),
    fault("reported/attention_plots", 50, "trainer.output", &["savefig"], &["/plots"]),
    fault("reported/timm_testing", 50, PREPROCESS, &["num_workers=1"], &["from 1 to 2"]),
];

impl Fault {
    const fn with(self, needs: Needs) -> Self {
        Self { needs, ..self }
    }

    const fn never(self, never_says: &'static [&'static str]) -> Self {
        Self { never_says, ..self }
    }

    const fn kept(self) -> Self {
        Self {
            is_kept: true,
            ..self
        }
    }

    pub fn name(&self) -> &'static str {
        match self.needs {
            Needs::SmallShm => "small_shm",
            _ => self.program.rsplit('/').next().unwrap(),
        }
    }

    pub fn source(&self) -> PathBuf {
        project_file(&format!("tests/training/{}.py", self.program))
    }

    pub fn recording(&self) -> PathBuf {
        project_file(&format!("tests/recordings/faults/{}.whyidle", self.name()))
    }

    /// For those in which only the sampled waits tell a pool, a lock or polling from the interpreter lock.
    pub fn unprivileged_recording(&self) -> Option<PathBuf> {
        let is_kept = ["tokenising", "lock_holder", "polling"].contains(&self.name());
        is_kept.then(|| project_file(&format!("tests/recordings/preload/{}.whyidle", self.name())))
    }

    /// What is wrong with one GPU's report, if anything.
    pub fn mistake(&self, gpu: &Value) -> Option<String> {
        if !gpu["verdict"]
            .as_str()
            .is_some_and(|said| said.starts_with(self.verdict))
        {
            return Some(format!("said {}", gpu["verdict"]));
        }
        let advice = gpu["advice"].as_array().unwrap();
        let (futile, helpful): (Vec<_>, Vec<_>) =
            advice.iter().partition(|each| each["wont_help"] == true);
        if helpful.len() > 3 || futile.len() > 1 || helpful.is_empty() != self.lines.is_empty() {
            return Some(format!("{} pieces of advice", advice.len()));
        }
        if let Some(first) = helpful.first() {
            let (location, source) = (
                &first["location"],
                std::fs::read_to_string(self.source()).unwrap(),
            );
            let is_in_program = location["file"].as_str().is_some_and(|file| {
                file.ends_with(self.source().file_name().unwrap().to_str().unwrap())
            });
            let line = location["line"]
                .as_u64()
                .filter(|_| is_in_program)
                .and_then(|line| source.lines().nth(line as usize - 1));
            if !line.is_some_and(|line| self.lines.iter().any(|part| line.contains(part))) {
                return Some(format!("named line {}", location["line"]));
            }
        }
        let texts = advice.iter().map(|each| each["text"].to_string());
        let said =
            gpu["causes"][0]["evidence"][0]["summary"].to_string() + &texts.collect::<String>();
        let missing = self.says.iter().find(|part| !said.contains(**part));
        let unwanted = self.never_says.iter().find(|part| said.contains(**part));
        missing
            .map(|part| format!("did not say `{part}`"))
            .or(unwanted.map(|part| format!("said `{part}`")))
    }
}
