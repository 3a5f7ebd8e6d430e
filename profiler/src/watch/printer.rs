//! Prints on a thread of its own, so that a reader who stops reading holds nothing up.

use std::io::{self, Write};
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};

/// Routine lines may fill half of it. The rest is kept for alerts and warnings.
const QUEUE: usize = 2000;
const LAST_PATIENCE: Duration = Duration::from_secs(1);

pub enum Line {
    Routine(String),
    Alert(String),
    Warning(String),
}

pub struct Printer {
    lines: mpsc::Sender<Line>,
    done: oneshot::Receiver<()>,
}

impl Printer {
    pub fn start() -> Self {
        let ((lines, mut incoming), (running, done)) = (mpsc::channel(QUEUE), oneshot::channel());
        std::thread::spawn(move || {
            let _running = running;
            while let Some(line) = incoming.blocking_recv() {
                match line {
                    Line::Routine(text) | Line::Alert(text) => writeln!(io::stdout(), "{text}")?,
                    Line::Warning(text) => drop(writeln!(io::stderr(), "warning: {text}")),
                }
            }
            io::Result::Ok(())
        });
        Self { lines, done }
    }

    pub fn print(&self, line: Line) {
        if !matches!(line, Line::Routine(_)) || self.lines.capacity() > QUEUE / 2 {
            let _ = self.lines.try_send(line);
        }
    }

    /// As by `watch | head`.
    pub fn is_closed(&self) -> bool {
        self.lines.is_closed()
    }

    pub async fn finish(self) {
        drop(self.lines);
        let _ = tokio::time::timeout(LAST_PATIENCE, self.done).await;
    }
}
