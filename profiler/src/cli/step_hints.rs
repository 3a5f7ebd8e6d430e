//! The flags that say what a job's step is.

use crate::recording::{Mark, StepHints};
use crate::units::parse_count;

#[derive(clap::Args)]
#[group(id = "steps")]
pub struct Flags {
    /// Take the job's own `torch.profiler.record_function("NAME")` range as the step
    #[arg(long, value_name = "NAME", value_parser = parse_name)]
    step: Option<String>,
    /// The samples in one step on one GPU, for a figure of samples a second
    #[arg(long, value_name = "N", value_parser = parse_count)]
    samples_per_step: Option<u64>,
}

impl Flags {
    pub fn hints(&self) -> StepHints {
        StepHints {
            name: self.step.clone(),
            samples: self.samples_per_step,
        }
    }
}

pub fn parse_name(text: &str) -> Result<String, String> {
    if text.trim().is_empty() || text.len() >= Mark::LONGEST_NAME {
        return Err(format!(
            "give the name of a record_function range, shorter than {} bytes",
            Mark::LONGEST_NAME
        ));
    }
    Ok(text.trim().to_owned())
}
