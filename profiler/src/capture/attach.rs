//! Records processes that are already running.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use tokio::time::sleep;

use super::selection::{Wish, status_of};
use super::session::{Device, Ending, Plan, Recorded, Session};
use super::signals::Endings;
use super::{Destination, Job};

const SEARCH_TICK: Duration = Duration::from_millis(50);
/// Once the job is found, the source's messages wake the loop more often than this.
const LONGEST_TICK: Duration = Duration::from_millis(500);
const SEARCH_PATIENCE: Duration = Duration::from_secs(5);
/// Where NVML lists no processes, nothing says when to look for new ones.
const BLIND_SEARCH_INTERVAL: Duration = Duration::from_secs(5);
const CGROUP_MOUNTS: [&str; 4] = [
    "/sys/fs/cgroup",
    "/sys/fs/cgroup/unified",
    "/sys/fs/cgroup/cpu",
    "/sys/fs/cgroup/memory",
];

pub enum Targets {
    /// With their descendants.
    Processes(Vec<u32>),
    /// With the cgroups under it.
    Cgroup(PathBuf),
    GpuUsers,
}

pub struct Progress {
    pub elapsed: Duration,
    pub processes: usize,
}

impl Targets {
    /// Takes a thread's id for its process.
    pub fn processes(ids: &[u32]) -> Result<Self> {
        let process = |&id: &u32| {
            let pid = status_of(id, "Tgid").and_then(|pid| pid.parse().ok());
            pid.with_context(|| format!("no process {id} is running here. In a container, use the id that `ps` shows inside it"))
        };
        Ok(Self::Processes(
            ids.iter().map(process).collect::<Result<_>>()?,
        ))
    }

    /// `path` is a folder, or a cgroup's name as `/proc/PID/cgroup` gives it.
    pub fn cgroup(path: &Path) -> Result<Self> {
        let name = path.strip_prefix("/").unwrap_or(path);
        let mounted = CGROUP_MOUNTS.map(|mount| Path::new(mount).join(name));
        let mut folders = std::iter::once(path.to_owned()).chain(mounted);
        let folder = folders.find(|folder| folder.join("cgroup.procs").is_file());
        let folder = folder.with_context(|| format!("{} is not a cgroup. Give its folder under /sys/fs/cgroup, or its name from /proc/PID/cgroup", path.display()))?;
        ensure!(
            !members(&folder).is_empty(),
            "no process is running in {}. Check the name against /proc/PID/cgroup",
            folder.display()
        );
        Ok(Self::Cgroup(folder))
    }

    fn wish(&self, listed: Vec<u32>) -> Wish {
        match self {
            Self::Processes(pids) => Wish {
                pids: pids.clone(),
                ..Wish::default()
            },
            Self::Cgroup(folder) => Wish {
                pids: members(folder),
                ..Wish::default()
            },
            Self::GpuUsers => Wish {
                gpu_users: true,
                listed,
                ..Wish::default()
            },
        }
    }
}

/// Tells the source whenever there may be new processes to follow.
#[derive(Default)]
pub(super) struct Search {
    last: Option<(Wish, Instant)>,
}

impl Search {
    pub fn keep_up(&mut self, targets: &Targets, session: &Session) {
        let wish = targets.wish(session.gpu_users());
        let is_blind = wish.gpu_users && wish.listed.is_empty();
        let is_current = |(last, sent): &(Wish, Instant)| {
            *last == wish && !(is_blind && sent.elapsed() > BLIND_SEARCH_INTERVAL)
        };
        if !self.last.as_ref().is_some_and(is_current) {
            session.follow(wish.clone());
            self.last = Some((wish, Instant::now()));
        }
    }
}

fn members(cgroup: &Path) -> Vec<u32> {
    let own = std::fs::read_to_string(cgroup.join("cgroup.procs")).unwrap_or_default();
    let own = own.lines().filter_map(|pid| pid.parse().ok());
    let below = cgroup.read_dir().into_iter().flatten().flatten();
    let below = below.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    own.chain(below.flat_map(|entry| members(&entry.path())))
        .collect()
}

/// Ends after `duration`, on Ctrl-C, or when the last process does.
pub fn attach(
    targets: &Targets,
    duration: Option<Duration>,
    plan: &Plan,
    destination: &mut Destination,
    mut progress: impl FnMut(&Progress),
) -> Result<Recorded> {
    ensure!(
        plan.device == Device::Gpu || !matches!(targets, Targets::GpuUsers),
        "with `--device cpu`, name the job with --pid or --cgroup"
    );
    let first = targets.wish(Vec::new()).pids.first().copied();
    let command = first
        .and_then(Job::of_process)
        .map(|job| job.command_line());
    super::block_on(async {
        let mut session = Session::open(plan, None, command.unwrap_or_default()).await?;
        let mut endings = Endings::catch()?;
        let mut search = Search::default();
        let (opened, mut began) = (Instant::now(), None);
        loop {
            search.keep_up(targets, &session);
            let processes = session.living.borrow().len();
            if began.is_none() && processes > 0 {
                began = Some(Instant::now());
                session.write_to(destination.claim());
            }
            match began.map(|began| began.elapsed()) {
                Some(elapsed)
                    if processes == 0 || duration.is_some_and(|duration| elapsed >= duration) =>
                {
                    break;
                }
                Some(elapsed) => progress(&Progress { elapsed, processes }),
                None if opened.elapsed() < SEARCH_PATIENCE => {}
                None if matches!(targets, Targets::GpuUsers) => bail!(
                    "no process that whyidle can see is using a GPU. Check `nvidia-smi`; in a container, share the host's PID namespace; for another user's job, use sudo"
                ),
                None => bail!(
                    "the job ended before whyidle could attach, or belongs to another user. Check the id, or use sudo"
                ),
            }
            let tick = began.map_or(SEARCH_TICK, |began| {
                let whole = duration.unwrap_or(Duration::MAX);
                whole.saturating_sub(began.elapsed()).min(LONGEST_TICK)
            });
            tokio::select! {
                () = sleep(tick) => {}
                Ok(()) = session.living.changed() => {}
                () = endings.next() => break,
            }
        }
        ensure!(began.is_some(), "stopped before any process was found");
        Ok(session.close(Ending::default()).await)
    })
}
