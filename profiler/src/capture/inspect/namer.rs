//! Looks up the names of native functions, on CPU time that nobody else wants.
//!
//! A framework's symbol table takes most of a second to read, which would starve the job.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use blazesym::symbolize::source::{Elf, Source};
use blazesym::symbolize::{Input, Symbolizer};
use tokio::sync::mpsc;

use crate::recording::{Batch, NativeSymbol};

const LONGEST_NAME: usize = 200;
const LONGEST_QUEUE: usize = 20_000;

pub struct Request {
    pub symbol: NativeSymbol,
    pub file: Arc<File>,
    pub offset: u64,
}

pub struct Namer(SyncSender<Request>);

impl Namer {
    /// `alive` is dropped when the last name has been sent.
    pub fn start(batches: mpsc::Sender<Batch>, alive: mpsc::Sender<()>) -> Self {
        let (requests, incoming) = sync_channel(LONGEST_QUEUE);
        std::thread::spawn(move || {
            // SAFETY: zeroes are valid parameters, which outlive the call. Id 0 is this thread.
            unsafe { libc::sched_setscheduler(0, libc::SCHED_IDLE, &std::mem::zeroed()) };
            serve(&incoming, &batches);
            drop(alive);
        });
        Self(requests)
    }

    /// A symbol that finds the queue full keeps just its library.
    pub fn ask(&self, request: Request) {
        let _ = self.0.try_send(request);
    }
}

fn serve(incoming: &Receiver<Request>, batches: &mpsc::Sender<Batch>) {
    let symbolizer = Symbolizer::new();
    let name = |Request {
                    symbol,
                    file,
                    offset,
                }| {
        let path = format!("/proc/self/fd/{}", file.as_raw_fd());
        let source = Source::Elf(Elf {
            debug_syms: false,
            ..Elf::new(path)
        });
        let found = symbolizer
            .symbolize_single(&source, Input::FileOffset(offset))
            .ok()?
            .into_sym()?;
        Some(NativeSymbol {
            name: found.name.chars().take(LONGEST_NAME).collect(),
            ..symbol
        })
    };
    while let Ok(first) = incoming.recv() {
        let requests = std::iter::once(first).chain(incoming.try_iter());
        let native_symbols = requests.filter_map(name).collect();
        let _ = batches.blocking_send(Batch {
            native_symbols,
            ..Batch::default()
        });
    }
}
