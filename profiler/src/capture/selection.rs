//! Turns a wish to follow some running processes into the ids of them and their descendants.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

#[derive(Clone, PartialEq, prost::Message)]
pub struct Wish {
    #[prost(uint32, repeated, tag = "1")]
    pub pids: Vec<u32>,
    /// Also every process that uses a GPU.
    #[prost(bool, tag = "2")]
    pub gpu_users: bool,
    /// What NVML lists, which may be nothing or the ids of another namespace.
    #[prost(uint32, repeated, tag = "3")]
    pub listed: Vec<u32>,
    #[prost(enumeration = "Request", tag = "4")]
    pub request: i32,
    #[prost(string, tag = "5")]
    pub step: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum Request {
    /// The only one that names processes.
    Follow = 0,
    /// Send the turns that are still going on.
    UnfinishedTurns = 1,
    FullDetail = 2,
    /// Only the latest records are kept from now on.
    Endless = 3,
    /// The user calls the range in `step` a step.
    Step = 4,
}

impl From<Request> for Wish {
    fn from(request: Request) -> Self {
        Self {
            request: request.into(),
            ..Self::default()
        }
    }
}

pub struct Selector {
    /// whyidle's own processes may be in the wanted cgroup, or descend from the wanted shell.
    spared: [u32; 2],
    /// As first seen, so that an orphan still counts as a descendant.
    parents: HashMap<u32, u32>,
    newest_task: u32,
}

impl Selector {
    pub fn sparing(recorder: u32) -> Self {
        Self {
            spared: [recorder, std::process::id()],
            parents: HashMap::new(),
            newest_task: 0,
        }
    }

    /// Whether any process or thread may have been started on the node since the last selection.
    pub fn may_be_stale(&self) -> bool {
        newest_task().is_none_or(|newest| newest != self.newest_task)
    }

    /// Parents come before their children.
    pub fn select(&mut self, wish: &Wish) -> Vec<u32> {
        self.refresh();
        let mut roots: BTreeSet<_> = wish.pids.iter().copied().collect();
        if wish.gpu_users {
            let all_here = !wish.listed.is_empty() && wish.listed.iter().all(|&pid| has_cuda(pid));
            if all_here {
                roots.extend(&wish.listed);
            } else {
                roots.extend(self.parents.keys().filter(|&&pid| has_cuda(pid)));
            }
        }
        roots.retain(|pid| !self.spared.contains(pid));
        let mut chosen: Vec<_> = self
            .parents
            .keys()
            .filter_map(|&pid| Some((self.depth_under(&roots, pid)?, pid)))
            .collect();
        chosen.sort_unstable();
        chosen.into_iter().map(|(_, pid)| pid).collect()
    }

    /// Its depth in the whole tree, if it is a root or lies under one.
    fn depth_under(&self, roots: &BTreeSet<u32>, pid: u32) -> Option<usize> {
        const DEEPEST: usize = 64;
        let lineage =
            || std::iter::successors(Some(pid), |pid| self.parents.get(pid).copied()).take(DEEPEST);
        let mut below_whyidle = lineage().take_while(|each| !self.spared.contains(each));
        below_whyidle
            .any(|each| roots.contains(&each))
            .then(|| lineage().count())
    }

    fn refresh(&mut self) {
        let newest = newest_task();
        if newest == Some(self.newest_task) {
            return;
        }
        self.newest_task = newest.unwrap_or(0);
        let known = std::mem::take(&mut self.parents);
        for pid in numbered_entries(Path::new("/proc")) {
            let parent = known.get(&pid).copied().or_else(|| parent_of(pid));
            self.parents.extend(parent.map(|parent| (pid, parent)));
        }
    }
}

fn newest_task() -> Option<u32> {
    let load = std::fs::read_to_string("/proc/loadavg").ok()?;
    // gVisor always says 0.
    load.split_whitespace()
        .last()?
        .parse()
        .ok()
        .filter(|&id| id != 0)
}

pub fn numbered_entries(folder: &Path) -> impl Iterator<Item = u32> + use<> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// The value of a line of `/proc/PID/status`, which is not always UTF-8 as a whole.
pub fn status_of(pid: u32, key: &str) -> Option<String> {
    let status = std::fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let value = status
        .lines()
        .find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))?;
    Some(value.trim().to_owned())
}

pub fn parent_of(pid: u32) -> Option<u32> {
    status_of(pid, "PPid")?.parse().ok()
}

fn has_cuda(pid: u32) -> bool {
    super::mappings::has_library(pid, "libcuda.so")
}
