//! Turns the kernel stacks that the probes took into function names.

use std::collections::HashSet;

use aya::maps::{MapData, StackTraceMap};
use blazesym::MaybeDefault;
use blazesym::symbolize::source::{Kernel, Source};
use blazesym::symbolize::{Input, Symbolized, Symbolizer};

use crate::recording::{Batch, KernelStack};

pub struct KernelStacks {
    map: StackTraceMap<MapData>,
    symbolizer: Symbolizer,
    recorded: HashSet<u32>,
}

impl KernelStacks {
    pub fn new(map: StackTraceMap<MapData>) -> Self {
        Self {
            map,
            symbolizer: Symbolizer::new(),
            recorded: HashSet::new(),
        }
    }

    /// Gives the stack's id in the recording, adding the stack to `batch` the first time.
    pub fn record(&mut self, map_key: i32, batch: &mut Batch) -> u32 {
        let Ok(map_key) = u32::try_from(map_key) else {
            return 0;
        };
        let id = map_key + 1;
        if self.recorded.insert(id) {
            let functions = self.functions(map_key).unwrap_or_default();
            batch.kernel_stacks.push(KernelStack { id, functions });
        }
        id
    }

    fn functions(&self, map_key: u32) -> Option<Vec<String>> {
        let stack = self.map.get(&map_key, 0).ok()?;
        let addresses: Vec<_> = stack.frames().iter().map(|frame| frame.ip).collect();
        let source = Source::Kernel(Kernel {
            vmlinux: MaybeDefault::None,
            debug_syms: false,
            ..Kernel::default()
        });
        let symbols = self
            .symbolizer
            .symbolize(&source, Input::AbsAddr(&addresses))
            .ok()?;
        let names = symbols.into_iter().filter_map(Symbolized::into_sym);
        let names = names.map(|symbol| symbol.name.into_owned());
        Some(names.filter(|name| !name.contains("bpf_")).collect())
    }
}
