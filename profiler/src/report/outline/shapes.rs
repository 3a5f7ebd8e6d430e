//! What an outline is made of. All of its text may hold names from the job.

#[derive(Clone, Copy)]
pub enum Tone {
    Good,
    Unsure,
    Bad,
}

/// One GPU, or several that are alike.
pub struct Section {
    pub title: String,
    /// Of the GPU that stands for the rest.
    pub uuid: String,
    pub recording: Option<String>,
    pub device: String,
    pub idle: String,
    pub idle_time: String,
    pub window: String,
    pub tone: Tone,
    pub verdict: &'static str,
    pub causes: Vec<CauseRow>,
    /// The sum of the causes that are too small to list.
    pub smaller: Option<CauseRow>,
    pub notes: Vec<Note>,
}

pub struct CauseRow {
    pub name: String,
    pub time: String,
    /// Of the idle time, from 0 to 1.
    pub share: f64,
    /// Largest first.
    pub evidence: Vec<String>,
}

pub enum Note {
    Lines(&'static str, Vec<String>),
    Advice(Vec<Suggestion>),
    /// From flattering to honest: each level's share, or why it is not known.
    Utilization(Vec<(&'static str, Result<String, String>)>),
}

pub struct Suggestion {
    pub gain: String,
    pub text: String,
    /// The one to change, with its file's whole path.
    pub line: Option<String>,
    pub is_futile: bool,
}
