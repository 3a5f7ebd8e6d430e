//! The driver functions that are followed, and what their arguments mean.

use super::cuda_functions::{SUFFIXES, cuda_functions};
use super::wire::stream_in::{ARG1, ARG2, ARG4, ARG9, LAUNCH_CONFIG};
use crate::recording::{Call, CudaCall};

const NO_STREAM: u8 = 0;

macro_rules! table {
    ($($name:literal $call:ident $stream:ident,)*) => {
        &[$(($name, Call::$call, $stream)),*]
    };
}
const FUNCTIONS: &[(&str, Call, u8)] = cuda_functions!(table);
const VARIANTS: usize = SUFFIXES.len();

/// One variant of one function.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Symbol(u32);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Symbols(u64);

const _: () = assert!(FUNCTIONS.len() * VARIANTS <= u64::BITS as usize);

impl Symbols {
    #[cfg(test)]
    pub const ALL: Self = Self(u64::MAX);

    pub fn launches() -> Self {
        let all = (0..).map_while(Symbol::from_id);
        all.filter(|symbol| symbol.only_submits()).collect()
    }

    pub fn and(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    pub fn or(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn has(self, symbol: Symbol) -> bool {
        !self.and(symbol.into()).is_empty()
    }
}

impl From<Symbol> for Symbols {
    fn from(symbol: Symbol) -> Self {
        Self(1 << symbol.0)
    }
}

impl FromIterator<Symbol> for Symbols {
    fn from_iter<I: IntoIterator<Item = Symbol>>(symbols: I) -> Self {
        symbols.into_iter().map(Self::from).fold(Self(0), Self::or)
    }
}

impl Symbol {
    pub const LAUNCH: Self = Self(0);

    pub fn from_id(id: u32) -> Option<Self> {
        ((id as usize) < FUNCTIONS.len() * VARIANTS).then_some(Self(id))
    }

    pub fn named(name: &[u8]) -> Option<Self> {
        let mut all = (0..).map_while(Self::from_id);
        name.starts_with(b"cu")
            .then(|| all.find(|symbol| symbol.has_name(name)))?
    }

    fn has_name(self, name: &[u8]) -> bool {
        name.strip_prefix(self.function().0.as_bytes()) == Some(self.suffix().as_bytes())
    }

    fn function(self) -> (&'static str, Call, u8) {
        FUNCTIONS[self.0 as usize / VARIANTS]
    }

    fn suffix(self) -> &'static str {
        SUFFIXES[self.0 as usize % VARIANTS]
    }

    pub fn id(self) -> u32 {
        self.0
    }

    pub fn name(self) -> String {
        [self.function().0, self.suffix()].concat()
    }

    pub fn call(self) -> Call {
        self.function().1
    }

    pub fn only_submits(self) -> bool {
        matches!(self.call(), Call::Launch | Call::CopyOnDevice)
    }

    pub fn may_wait(self) -> bool {
        !matches!(
            self.call(),
            Call::Launch | Call::CopyOnDevice | Call::SetContext | Call::RetainDevice
        )
    }

    pub fn cookie(self) -> u64 {
        u64::from(self.0) << 8 | u64::from(self.function().2)
    }

    /// `call` has only its thread and time so far. `args` are the first three.
    pub fn describe(self, call: &mut CudaCall, stream: u64, args: [u64; 3]) {
        call.set_call(self.call());
        call.stream = self.stream(stream, call.tid);
        call.function = self.subject(args);
        call.bytes = self.bytes(args);
    }

    /// Gives the several handles of a default stream one number.
    fn stream(self, handle: u64, tid: u32) -> u64 {
        const LEGACY: u64 = 1;
        const THREAD_DEFAULT: u64 = 2;
        match handle {
            0 if self.suffix().is_empty() => 0,
            LEGACY => 0,
            0 | THREAD_DEFAULT => tid.into(),
            other => other,
        }
    }

    /// The kernel or graph that a launch runs, or the context or device that is chosen.
    fn subject(self, args: [u64; 3]) -> u64 {
        match self.function() {
            (_, Call::Launch, LAUNCH_CONFIG) => args[1],
            (_, Call::Launch | Call::SetContext, _) => args[0],
            (_, Call::RetainDevice, _) => (args[1] as u32).into(),
            _ => 0,
        }
    }

    fn bytes(self, args: [u64; 3]) -> u64 {
        let name = self.function().0;
        let has_size = name.starts_with("cuMemcpy") && !name.contains("Batch");
        if has_size { args[2] } else { 0 }
    }
}
