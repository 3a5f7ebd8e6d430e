//! Puts the library where the job's processes can load it, and no other user can change it.
//!
//! It is never removed. A process that outlives whyidle still has its path in `LD_PRELOAD`, and in a shared
//! folder somebody else could then take that name.

use std::ffi::{OsStr, OsString};
use std::fs::DirBuilder;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::geteuid;

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/preload.so"));
const PREFIX: &str = "libwhyidle-preload-";
const SEPARATORS: &[u8] = b" :";

/// A home folder comes first, since other nodes and containers often have it too.
pub fn install() -> Result<PathBuf> {
    let variable = |name| {
        std::env::var_os(name)
            .map(PathBuf::from)
            .filter(|path| path.is_absolute())
    };
    let cache = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    let in_temporary = std::env::temp_dir().join(format!("whyidle-{}", geteuid()));
    let mut reasons = Vec::new();
    for folder in cache
        .map(|cache| cache.join("whyidle"))
        .into_iter()
        .chain([in_temporary])
    {
        match install_in(&folder) {
            Ok(library) => return Ok(library),
            Err(error) => reasons.push(format!("{}: {error:#}", folder.display())),
        }
    }
    Err(anyhow!(
        "there is no safe folder for its library ({}). Set XDG_CACHE_HOME to a folder of your own",
        reasons.join("; ")
    ))
}

fn install_in(folder: &Path) -> Result<PathBuf> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder)?;
    let folder = folder.canonicalize()?;
    for (depth, above) in folder.ancestors().enumerate() {
        ensure!(
            !others_can_write(above, depth > 0)?,
            "other users can write to {}",
            above.display()
        );
    }
    ensure!(
        !statvfs(&folder)?.flags().contains(FsFlags::ST_NOEXEC),
        "it is mounted noexec"
    );
    let is_special = |byte: &u8| SEPARATORS.contains(byte) || *byte == b'$';
    ensure!(
        !folder.as_os_str().as_bytes().iter().any(is_special),
        "LD_PRELOAD cannot hold its name"
    );

    let library = folder.join(format!("{PREFIX}{:08x}.so", crc32fast::hash(LIBRARY)));
    let is_in_place = others_can_write(&library, false).is_ok_and(|can| !can)
        && std::fs::read(&library).is_ok_and(|bytes| bytes == LIBRARY);
    if !is_in_place {
        // Other jobs may have the old file mapped, or be doing the same.
        let mut fresh = tempfile::NamedTempFile::new_in(&folder)?;
        fresh.write_all(LIBRARY)?;
        fresh.persist(&library).context("cannot write it")?;
    }
    Ok(library)
}

/// In a sticky folder, such as `/tmp`, they cannot replace what is ours.
fn others_can_write(path: &Path, may_be_sticky: bool) -> std::io::Result<bool> {
    let found = path.symlink_metadata()?;
    let is_shared = found.mode() & 0o022 != 0 && !(may_be_sticky && found.mode() & 0o1000 != 0);
    Ok(is_shared || ![0, geteuid().as_raw()].contains(&found.uid()))
}

/// The new `LD_PRELOAD`. An allocator or a sanitizer may have to come first.
pub fn after_the_users(library: &Path) -> OsString {
    let given = std::env::var_os("LD_PRELOAD").unwrap_or_default();
    let is_users = |entry: &&[u8]| {
        let name = Path::new(OsStr::from_bytes(entry)).file_name();
        name.is_some_and(|name| !name.as_bytes().starts_with(PREFIX.as_bytes()))
    };
    let users = given
        .as_bytes()
        .split(|byte| SEPARATORS.contains(byte))
        .filter(is_users);
    let all: Vec<_> = users.chain([library.as_os_str().as_bytes()]).collect();
    OsStr::from_bytes(&all.join(&b':')).to_owned()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_folder_that_others_can_write_is_refused_and_a_changed_library_is_replaced() {
        let scratch = tempfile::tempdir().unwrap();
        let folder = scratch.path().join("whyidle");
        let library = install_in(&folder).unwrap();
        std::fs::write(&library, "changed").unwrap();
        assert_eq!(
            std::fs::read(install_in(&folder).unwrap()).unwrap(),
            LIBRARY
        );
        for (path, mode, is_safe) in [
            (scratch.path(), 0o777, false),
            (scratch.path(), 0o770, false),
            (scratch.path(), 0o1777, true),
            (&folder, 0o1777, false),
        ] {
            std::fs::set_permissions(path, PermissionsExt::from_mode(mode)).unwrap();
            assert_eq!(install_in(&folder).is_ok(), is_safe, "{mode:o}");
        }
    }
}
