//! The driver functions that are followed, and what their arguments mean.

use std::collections::HashMap;
use std::sync::LazyLock;

use super::cuda_functions::{IN_LAUNCH_CONFIG, SUFFIXES, cuda_functions};
use super::wire::cookie;
use crate::recording::{Call, CudaCall, CudaProbe};

const _: () = assert!(IN_LAUNCH_CONFIG as u64 == cookie::IN_LAUNCH_CONFIG);

struct Function {
    name: &'static str,
    call: Call,
    stream: u8,
    is_essential: bool,
}

macro_rules! table {
    ($($name:literal $call:ident $stream:literal $essential:literal,)*) => {
        &[$(Function { name: $name, call: Call::$call, stream: $stream, is_essential: $essential }),*]
    };
}
const FUNCTIONS: &[Function] = cuda_functions!(table);
const VARIANTS: usize = SUFFIXES.len();
const WORDS: usize = (FUNCTIONS.len() * VARIANTS).div_ceil(64);

/// One variant of one function.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Symbol(u32);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Symbols([u64; WORDS]);

impl Symbols {
    #[cfg(test)]
    pub const ALL: Self = Self([u64::MAX; WORDS]);

    pub fn frequent() -> Self {
        Symbol::all().filter(|each| each.is_frequent()).collect()
    }

    fn combine(self, other: Self, words: fn(u64, u64) -> u64) -> Self {
        Self(std::array::from_fn(|at| words(self.0[at], other.0[at])))
    }

    pub fn and(self, other: Self) -> Self {
        self.combine(other, |a, b| a & b)
    }

    pub fn or(self, other: Self) -> Self {
        self.combine(other, |a, b| a | b)
    }

    pub fn without(self, other: Self) -> Self {
        self.combine(other, |a, b| a & !b)
    }

    pub fn is_empty(self) -> bool {
        self == Self::default()
    }

    pub fn has(&self, Symbol(id): Symbol) -> bool {
        self.0[id as usize / 64] >> (id % 64) & 1 == 1
    }

    pub fn insert(&mut self, Symbol(id): Symbol) {
        self.0[id as usize / 64] |= 1 << (id % 64);
    }
}

impl FromIterator<Symbol> for Symbols {
    fn from_iter<I: IntoIterator<Item = Symbol>>(symbols: I) -> Self {
        let mut set = Self::default();
        symbols.into_iter().for_each(|symbol| set.insert(symbol));
        set
    }
}

impl Symbol {
    pub const LAUNCH: Self = Self(0);

    fn all() -> impl Iterator<Item = Self> {
        (0..).map_while(Self::from_id)
    }

    pub fn from_id(id: u32) -> Option<Self> {
        ((id as usize) < FUNCTIONS.len() * VARIANTS).then_some(Self(id))
    }

    pub fn named(name: &[u8]) -> Option<Self> {
        static BY_NAME: LazyLock<HashMap<Vec<u8>, Symbol>> = LazyLock::new(|| {
            Symbol::all()
                .map(|each| (each.name().into(), each))
                .collect()
        });
        BY_NAME.get(name).copied()
    }

    fn function(self) -> &'static Function {
        &FUNCTIONS[self.0 as usize / VARIANTS]
    }

    fn suffix(self) -> &'static str {
        SUFFIXES[self.0 as usize % VARIANTS]
    }

    pub fn id(self) -> u32 {
        self.0
    }

    fn name(self) -> String {
        [self.function().name, self.suffix()].concat()
    }

    pub fn probe(self, pid: u32, time: u64) -> CudaProbe {
        CudaProbe {
            pid,
            time,
            symbol: self.0,
            name: self.name(),
        }
    }

    pub fn is_essential(self) -> bool {
        self.function().is_essential
    }

    /// Its probes follow the launches' duty cycle. The rest stay on for as long as they are cheap.
    pub fn is_frequent(self) -> bool {
        matches!(
            self.function().call,
            Call::Launch
                | Call::CopyOnDevice
                | Call::RecordEvent
                | Call::AwaitEvent
                | Call::Pending
                | Call::Allocate
                | Call::LoadModule
        )
    }

    pub fn is_query(self) -> bool {
        self.function().call == Call::Pending
    }

    pub fn needs_return(self) -> bool {
        self.is_query() || self.function().call.may_block()
    }

    pub fn cookie(self, pid: u32) -> u64 {
        let query = if self.is_query() { cookie::QUERY } else { 0 };
        u64::from(pid) << cookie::PID_SHIFT
            | u64::from(self.0) << cookie::SYMBOL_SHIFT
            | query
            | u64::from(self.function().stream)
    }

    /// `call` has only its thread and time so far. `args` are the first three, but a query's last is its result.
    pub fn describe(self, call: &mut CudaCall, stream: u64, args: [u64; 3]) {
        const NOT_READY: u32 = 600;
        let kind = self.function().call;
        call.set_call(match (kind, args[2] as u32) {
            (Call::Pending, 0) => Call::Finished,
            (Call::Pending, result) if result != NOT_READY => Call::Unknown,
            _ => kind,
        });
        call.stream = self.stream(stream, call.tid);
        call.function = self.subject(args);
        if matches!(kind, Call::Copy | Call::BlockingCopy) {
            call.bytes = args[2];
        }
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

    /// The kernel or graph that a launch runs, the context or device that is chosen, or the event.
    fn subject(self, args: [u64; 3]) -> u64 {
        match (self.function().call, self.function().stream) {
            (Call::Launch, IN_LAUNCH_CONFIG) | (Call::AwaitEvent, _) => args[1],
            (Call::Launch | Call::SetContext | Call::RecordEvent | Call::WaitForEvent, _)
            | (Call::Pending, 0) => args[0],
            (Call::RetainDevice, _) => (args[1] as u32).into(),
            _ => 0,
        }
    }
}
