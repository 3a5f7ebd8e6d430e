//! Under `sudo whyidle …`, turns back into the user who typed it, keeping only the collector as root.

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr, OsString};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::unistd::{Gid, Uid, User, geteuid, initgroups, setgroups, setresgid, setresuid};
use procfs::process::Process;

use super::link::{self, LINK_VARIABLE, Prompt, Reach};

type Environment = BTreeMap<OsString, OsString>;

/// Does nothing unless sudo was used on whyidle itself; then it returns only on failure.
pub fn return_to_invoker(reach: Reach) -> Result<()> {
    let Some((uid, gid)) = invoker() else {
        return Ok(());
    };
    let user = User::from_uid(uid).ok().flatten();
    let environment = environment_before_sudo(user.as_ref());
    let link = link::start_collector(Prompt::Never, reach)?;
    fcntl(&link, FcntlArg::F_SETFD(FdFlag::empty()))?;
    drop_privileges(uid, gid, user.as_ref())
        .with_context(|| format!("cannot become user {uid} again"))?;
    // The dynamic loader reads LD_LIBRARY_PATH only at exec, and NVML may need the user's.
    let mut command = Command::new("/proc/self/exe");
    // SAFETY: it is async-signal-safe.
    let error = unsafe { command.pre_exec(super::inherited::restore) }
        .arg0("whyidle")
        .args(std::env::args_os().skip(1))
        .env_clear()
        .envs(environment)
        .env(LINK_VARIABLE, link.as_raw_fd().to_string())
        .exec();
    Err(error).with_context(|| format!("user {uid} cannot run whyidle; make it executable by them"))
}

fn invoker() -> Option<(Uid, Gid)> {
    let id = |name| std::env::var(name).ok()?.parse::<u32>().ok();
    let (uid, gid) = (id("SUDO_UID")?, id("SUDO_GID")?);
    let wanted = geteuid().is_root() && uid != 0 && sudo_ran_this_program();
    wanted.then_some((uid.into(), gid.into()))
}

/// A root shell from `sudo -i` has sudo's variables too, but there the user means to be root.
fn sudo_ran_this_program() -> bool {
    let Some(command) = std::env::var_os("SUDO_COMMAND") else {
        return true;
    };
    let own_path = std::env::args_os().next().unwrap_or_default();
    let own_name = Path::new(&own_path).file_name();
    let mut words = command.as_bytes().split(|&byte| byte == b' ');
    words.any(|word| Path::new(OsStr::from_bytes(word)).file_name() == own_name)
}

/// sudo replaces PATH and drops most else, but its own `/proc` entry still has what it was given.
fn environment_before_sudo(user: Option<&User>) -> Environment {
    let mut environment: Environment = std::env::vars_os()
        .filter(|(name, _)| !name.as_bytes().starts_with(b"SUDO_") && name != "MAIL")
        .collect();
    if let Some(user) = user {
        environment.insert("HOME".into(), user.dir.clone().into());
        environment.insert("USER".into(), user.name.clone().into());
        environment.insert("LOGNAME".into(), user.name.clone().into());
    }
    let typed = std::env::var_os("SUDO_COMMAND").unwrap_or_default();
    for (name, value) in sudo_environment().unwrap_or_default() {
        // `sudo env NAME=… whyidle` overrides the shell's NAME.
        let assignment = [b" ", name.as_bytes(), b"="].concat();
        let mut places = typed.as_bytes().windows(assignment.len());
        if !(places.any(|place| place == assignment) && environment.contains_key(&name)) {
            environment.insert(name, value);
        }
    }
    environment
}

fn sudo_environment() -> Option<Environment> {
    let parent_of = |process: &Process| Process::new(process.stat().ok()?.ppid).ok();
    let sudo = std::iter::successors(Process::myself().ok(), parent_of).find(|process| {
        process
            .stat()
            .is_ok_and(|stat| stat.comm.starts_with("sudo"))
    })?;
    Some(sudo.environ().ok()?.into_iter().collect())
}

fn drop_privileges(uid: Uid, gid: Gid, user: Option<&User>) -> Result<()> {
    match user {
        Some(user) => initgroups(&CString::new(user.name.as_str())?, gid)?,
        None => setgroups(&[gid])?,
    }
    setresgid(gid, gid, gid)?;
    Ok(setresuid(uid, uid, uid)?)
}
