//! Looks up the names of native functions, on CPU time that nobody else wants.
//!
//! A framework's symbol table is large, and reading it could starve the job.

use std::fs::File;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::mpsc;

use super::functions::FunctionTable;
use crate::recording::{Batch, NativeSymbol};

const LONGEST_NAME: usize = 200;
const TIDYING_INTERVAL: Duration = Duration::from_secs(5);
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
            crate::capture::rights::keep_only_for_reading_open_files();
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

/// A library's symbol table is kept for as long as somebody else holds the file.
#[derive(Default)]
struct Tables(Vec<(Weak<File>, Option<FunctionTable>)>);

impl Tables {
    fn name(&mut self, request: Request) -> Option<NativeSymbol> {
        let file = Arc::downgrade(&request.file);
        if !self.0.iter().any(|(known, _)| known.ptr_eq(&file)) {
            self.0
                .push((file.clone(), FunctionTable::read(&request.file)));
        }
        let (_, table) = self.0.iter().find(|(known, _)| known.ptr_eq(&file))?;
        let name = table.as_ref()?.name_at(&request.file, request.offset)?;
        Some(NativeSymbol {
            name: name.chars().take(LONGEST_NAME).collect(),
            ..request.symbol
        })
    }
}

fn serve(incoming: &Receiver<Request>, batches: &mpsc::Sender<Batch>) {
    let mut tables = Tables::default();
    loop {
        let first = incoming.recv_timeout(TIDYING_INTERVAL);
        if matches!(first, Err(RecvTimeoutError::Disconnected)) {
            return;
        }
        let requests = first.into_iter().chain(incoming.try_iter());
        let batch = Batch {
            native_symbols: requests
                .filter_map(|request| tables.name(request))
                .collect(),
            ..Batch::default()
        };
        if !batch.is_empty() {
            let _ = batches.blocking_send(batch);
        }
        if tables
            .0
            .extract_if(.., |(file, _)| file.strong_count() == 0)
            .count()
            > 0
        {
            crate::capture::memory::return_what_is_free();
        }
    }
}
