//! Looks up the things that other records refer to by number.

use std::hash::Hash;

use foldhash::HashMap;

use super::Block;
use crate::recording::{
    Batch, Disk, File, KernelStack, Mount, NativeSymbol, Outsider, Peer, PythonFrame, PythonStack,
    Target,
};

pub struct Catalog<'a> {
    pub files: HashMap<u64, &'a File>,
    pub mounts: HashMap<u32, &'a Mount>,
    pub disks: HashMap<u32, &'a Disk>,
    pub peers: HashMap<u64, &'a Peer>,
    pub outsiders: HashMap<u32, &'a Outsider>,
    pub symbols: HashMap<u32, &'a NativeSymbol>,
    python_stacks: HashMap<u32, &'a PythonStack>,
    python_frames: HashMap<u32, &'a PythonFrame>,
    stacks: HashMap<u32, &'a KernelStack>,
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
            stacks: index(&records.kernel_stacks, |stack| stack.id),
        }
    }

    pub fn file_of(&self, block: &Block) -> Option<&'a File> {
        let file = self.files.get(&block.key).copied();
        file.filter(|_| block.target == Target::File)
    }

    pub fn backing_of(&self, block: &Block) -> Option<&'a File> {
        self.files.get(&block.backing_key).copied()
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
