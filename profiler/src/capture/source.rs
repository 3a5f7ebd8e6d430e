//! Where the records of the job's threads come from: the probes, or failing them `/proc` and a preloaded library.

use std::ffi::OsStr;

use anyhow::{Result, bail};
use tokio::sync::mpsc;

use super::link::{self, Message, NoCollector, Prompt, Reach};
use super::preload::{self, Environment};
use super::sampling;
use super::selection::Wish;
use crate::recording::Batch;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Mode {
    /// eBPF if it is allowed; otherwise preload for `run`, and procfs for the rest
    Auto,
    /// eBPF, or fail
    Ebpf,
    /// Sample /proc, and preload a library into the job for its launches and steps; needs no privileges
    Preload,
    /// Only sample /proc, which leaves the job's environment alone and is sure only of the cause's family
    Procfs,
}

pub struct Source {
    /// Dropping it asks for the last message.
    pub wishes: mpsc::UnboundedSender<Wish>,
    pub messages: mpsc::Receiver<Message>,
    pub first: Batch,
    pub is_sampled: bool,
    /// Empty unless the library is preloaded.
    pub environment: Environment,
    /// Why it is not the source that was asked for.
    pub fallback: Option<String>,
}

impl Source {
    /// `program` is the one that is about to be started, if any.
    pub async fn open(
        mode: Mode,
        prompt: Prompt,
        program: Option<&OsStr>,
        step: Option<&str>,
    ) -> Result<Self> {
        let (wishes, mut wished) = mpsc::unbounded_channel();
        let reach = program.map_or(Reach::Anybody, |_| Reach::Children);
        let refusal = match mode {
            Mode::Preload if program.is_none() => {
                bail!(
                    "only `whyidle run` can preload, since that is done as a job starts. Leave out `--mode preload`"
                )
            }
            Mode::Procfs | Mode::Preload => None,
            Mode::Auto | Mode::Ebpf => match link::open(prompt, reach).await {
                Ok((mut to_collector, messages, first)) => {
                    tokio::spawn(async move {
                        while let Some(wish) = wished.recv().await {
                            let _ = to_collector.send(&wish).await;
                        }
                    });
                    return Ok(Self {
                        wishes,
                        messages,
                        first,
                        is_sampled: false,
                        environment: Vec::new(),
                        fallback: None,
                    });
                }
                Err(error) if mode == Mode::Auto && error.is::<NoCollector>() => {
                    Some(format!("{error:#}"))
                }
                Err(error) => return Err(error),
            },
        };
        let preloaded = program
            .filter(|_| mode != Mode::Procfs)
            .map(|program| preload::prepare(Some(program)));
        let fallback = match (&refusal, &preloaded) {
            (None, None | Some(Ok(_))) => None,
            (Some(refusal), Some(Ok(_))) => {
                let cause = refusal.split(". ").next().unwrap_or_default();
                Some(format!(
                    "{cause}. The job gets a preloaded library instead; `whyidle doctor` says more"
                ))
            }
            (Some(refusal), None) => Some(format!("{refusal}. Meanwhile {LESS_IS_SEEN}")),
            (None, Some(Err(error))) => Some(without_preload(error)),
            (Some(refusal), Some(Err(error))) => {
                Some(format!("{refusal}. Also, {}", without_preload(error)))
            }
        };
        let (environment, mut decoder) = preloaded.and_then(Result::ok).unzip();
        let mut first = Batch::default();
        match &mut decoder {
            Some(decoder) => step.unwrap_or_default().clone_into(&mut decoder.marks.step),
            None => first.warnings.push(fallback.clone().unwrap_or_else(|| {
                format!("as asked, {LESS_IS_SEEN}. Leave out `--mode procfs` to see more")
            })),
        }
        first.warnings.extend(sampling::missing_files());
        Ok(Self {
            wishes,
            messages: sampling::start(wished, decoder),
            first,
            is_sampled: true,
            environment: environment.unwrap_or_default(),
            fallback,
        })
    }
}

pub const LESS_IS_SEEN: &str = "whyidle samples /proc, which shows the idle total and the family of its cause, but not \
    launches or PyTorch's steps, and so its forecasts are rough";

pub fn without_preload(error: &anyhow::Error) -> String {
    format!("no library can be preloaded: {error:#}. So {LESS_IS_SEEN}")
}
