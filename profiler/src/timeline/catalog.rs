//! Looks up the things that other records refer to by number.

use std::collections::HashMap;
use std::hash::Hash;

use super::Block;
use crate::recording::{Batch, Disk, File, KernelStack, Mount, Outsider, Peer, Target};

pub struct Catalog<'a> {
    pub files: HashMap<u64, &'a File>,
    pub mounts: HashMap<u32, &'a Mount>,
    pub disks: HashMap<u32, &'a Disk>,
    pub peers: HashMap<u64, &'a Peer>,
    pub outsiders: HashMap<u32, &'a Outsider>,
    stacks: HashMap<u32, &'a KernelStack>,
}

impl<'a> Catalog<'a> {
    pub fn new(records: &'a Batch) -> Self {
        Self {
            files: index(&records.files, |file| file.key),
            mounts: index(&records.mounts, |mount| mount.id),
            disks: index(&records.disks, |disk| disk.device),
            peers: index(&records.peers, |peer| peer.key),
            outsiders: index(&records.outsiders, |outsider| outsider.pid),
            stacks: index(&records.kernel_stacks, |stack| stack.id),
        }
    }

    pub fn file_of(&self, block: &Block) -> Option<&'a File> {
        let file = self.files.get(&block.key).copied();
        file.filter(|_| block.target == Target::File)
    }

    pub fn mount_of(&self, file: &File) -> Option<&'a Mount> {
        self.mounts.get(&file.mount).copied()
    }

    /// Whether a function whose name contains one of `parts` was on the thread's kernel stack.
    pub fn blocked_under(&self, block: &Block, parts: &[&str]) -> bool {
        let functions = self.stacks.get(&block.stack).map(|stack| &stack.functions);
        let mut functions = functions.into_iter().flatten();
        functions.any(|function| parts.iter().any(|part| function.contains(part)))
    }
}

fn index<T, K: Hash + Eq>(records: &[T], key: impl Fn(&T) -> K) -> HashMap<K, &T> {
    records.iter().map(|record| (key(record), record)).collect()
}
