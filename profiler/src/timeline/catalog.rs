//! Looks up the things that other records refer to by number.

use std::hash::Hash;

use foldhash::HashMap;

use super::segment::Block;
use crate::recording::{
    Batch, Disk, File, Mount, NativeSymbol, Outsider, Peer, PythonFrame, PythonStack, Target,
};

/// A part of the kernel that a thread may block in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Subsystem {
    Reclaim,
    Fuse,
    NetworkFiles,
}

/// Parts of the names of their functions.
const SUBSYSTEMS: [(Subsystem, &[&str]); 3] = [
    (
        Subsystem::Reclaim,
        &[
            "do_swap_page",
            "swapin",
            "try_to_free_",
            "try_to_compact",
            "reclaim_throttle",
            "over_high",
            "throttle_direct_reclaim",
        ],
    ),
    (Subsystem::Fuse, &["fuse_", "request_wait_answer"]),
    (
        Subsystem::NetworkFiles,
        // Lustre's client waits without a word of its own name, and no page fault names its file.
        &[
            "nfs_",
            "nfs4_",
            "rpc_",
            "ceph_",
            "cifs_",
            "ll_fault",
            "ll_filemap_",
            "vvp_",
            "cl_sync_io",
            "ldlm_",
            "gpfs_",
            "FhgfsOps",
            "wekafs",
        ],
    ),
];

const NETWORK_FILE_SYSTEMS: [&str; 14] = [
    "nfs", "nfs4", "lustre", "ceph", "cifs", "smb3", "9p", "gpfs", "beegfs", "wekafs", "panfs",
    "afs", "orangefs", "pvfs2",
];

fn subsystem_behind(mount: &Mount) -> Option<Subsystem> {
    let file_system = mount.file_system.as_str();
    if file_system.starts_with("fuse") || file_system == "virtiofs" {
        return Some(Subsystem::Fuse);
    }
    NETWORK_FILE_SYSTEMS
        .contains(&file_system)
        .then_some(Subsystem::NetworkFiles)
}

fn subsystems_in(functions: &[String]) -> Vec<Subsystem> {
    let is_there = |part: &&str| functions.iter().any(|function| function.contains(part));
    let found = SUBSYSTEMS
        .iter()
        .filter(|(_, parts)| parts.iter().any(is_there));
    found.map(|&(subsystem, _)| subsystem).collect()
}

pub struct Catalog<'a> {
    pub files: HashMap<u64, &'a File>,
    pub mounts: HashMap<u32, &'a Mount>,
    pub disks: HashMap<u32, &'a Disk>,
    pub peers: HashMap<u64, &'a Peer>,
    pub outsiders: HashMap<u32, &'a Outsider>,
    pub symbols: HashMap<u32, &'a NativeSymbol>,
    python_stacks: HashMap<u32, &'a PythonStack>,
    python_frames: HashMap<u32, &'a PythonFrame>,
    /// The mounts that are not of a local disk.
    pub remote_mounts: HashMap<u32, Subsystem>,
    /// What is on each kernel stack.
    subsystems: HashMap<u32, Vec<Subsystem>>,
}

impl<'a> Catalog<'a> {
    pub fn new(records: &'a Batch) -> Self {
        let mut symbols = index(&records.native_symbols, |symbol| symbol.id);
        let named = records
            .native_symbols
            .iter()
            .filter(|symbol| !symbol.name.is_empty());
        symbols.extend(named.map(|symbol| (symbol.id, symbol)));
        Self {
            files: index(&records.files, |file| file.key),
            mounts: index(&records.mounts, |mount| mount.id),
            disks: index(&records.disks, |disk| disk.device),
            peers: index(&records.peers, |peer| peer.key),
            outsiders: index(&records.outsiders, |outsider| outsider.pid),
            symbols,
            python_stacks: index(&records.python_stacks, |stack| stack.id),
            python_frames: index(&records.python_frames, |frame| frame.id),
            remote_mounts: records
                .mounts
                .iter()
                .filter_map(|mount| Some((mount.id, subsystem_behind(mount)?)))
                .collect(),
            subsystems: records
                .kernel_stacks
                .iter()
                .map(|stack| (stack.id, subsystems_in(&stack.functions)))
                .collect(),
        }
    }

    pub fn file_of(&self, block: &Block) -> Option<&'a File> {
        let file = self.files.get(&block.key).copied();
        file.filter(|_| block.target == Target::File)
    }

    pub fn backing_of(&self, block: &Block) -> Option<&'a File> {
        (block.backing_key != 0).then(|| self.files.get(&block.backing_key).copied())?
    }

    /// Innermost first.
    pub fn python_frames(&self, stack: u32) -> Vec<&'a PythonFrame> {
        let ids = self
            .python_stacks
            .get(&stack)
            .into_iter()
            .flat_map(|stack| &stack.frames);
        ids.filter_map(|id| self.python_frames.get(id).copied())
            .collect()
    }

    pub fn outermost_frame(&self, stack: u32) -> Option<&'a PythonFrame> {
        let id = self.python_stacks.get(&stack)?.frames.last()?;
        self.python_frames.get(id).copied()
    }

    /// The ids of all that the recording has had so far.
    pub fn python_stacks(&self) -> impl Iterator<Item = u32> {
        self.python_stacks.keys().copied()
    }

    pub fn mount_of(&self, file: &File) -> Option<&'a Mount> {
        self.mounts.get(&file.mount).copied()
    }

    pub fn blocked_in(&self, block: &Block, subsystem: Subsystem) -> bool {
        self.subsystems
            .get(&block.stack)
            .is_some_and(|found| found.contains(&subsystem))
    }
}

fn index<T, K: Hash + Eq>(records: &[T], key: impl Fn(&T) -> K) -> HashMap<K, &T> {
    records.iter().map(|record| (key(record), record)).collect()
}
