//! `whyidle watch`: explains the node's last few seconds, over and over.

mod alerts;
mod printer;
mod screen;
mod server;
mod users;

use std::collections::HashSet;
use std::net::TcpListener;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::watch;

pub use alerts::Threshold;

use crate::capture::{self, Feed, News, Plan, unix_seconds};
use crate::output::{self, metrics, plain};
use crate::recording::{Batch, Coverage, Cutter, Ring};
use crate::report::live::{self, History};
use alerts::Alerts;
use printer::{Line, Printer};
use screen::{MOST_NOTICES, Screen};
use users::Users;

const SECOND: u64 = 1_000_000_000;
/// A moment is judged only once NVML, the probes and the gap that it is in have caught up with it.
const SETTLING: u64 = SECOND;
const KEPT: Duration = Duration::from_mins(1);

pub struct Settings {
    pub plan: Plan,
    pub interval: Duration,
    pub duration: Option<Duration>,
    pub listener: Option<TcpListener>,
    pub threshold: Option<Threshold>,
    pub gpu_hour_cost: Option<f64>,
    pub is_quiet: bool,
}

struct Watcher {
    ring: Ring,
    history: History,
    alerts: Option<Alerts>,
    settled_until: Option<u64>,
    warned: HashSet<String>,
    printer: Printer,
    users: Users,
    /// Absent unless standard output is a terminal.
    screen: Option<Screen>,
}

pub fn run(mut settings: Settings) -> Result<()> {
    capture::memory::stay_small();
    capture::block_on(async {
        let mut feed = Feed::open(&settings.plan, settings.interval).await?;
        let kept = settings
            .threshold
            .as_ref()
            .map_or(KEPT, |threshold| threshold.period.max(KEPT));
        let mut watcher = Watcher {
            ring: Ring::default(),
            history: History::keeping(kept),
            alerts: settings.threshold.take().map(Alerts::new),
            settled_until: None,
            warned: HashSet::new(),
            printer: Printer::start(),
            users: Users::default(),
            screen: if settings.is_quiet {
                None
            } else {
                Screen::open()?
            },
        };
        let page = watch::Sender::new(metrics::render(&watcher.history));
        let only_prints = settings.listener.is_none() && watcher.alerts.is_none();
        if let Some(listener) = settings.listener.take() {
            server::start(listener, page.subscribe())?;
        }
        let began = Instant::now();
        while settings
            .duration
            .is_none_or(|duration| began.elapsed() < duration)
        {
            match feed.next().await? {
                News::Ended => break,
                News::Nothing if only_prints && watcher.printer.is_closed() => break,
                News::Nothing => {}
                News::Chunk(chunk, coverage) => {
                    watcher.take(*chunk, coverage).await?;
                    page.send_replace(metrics::render(&watcher.history));
                    if watcher.screen.is_none() && !settings.is_quiet {
                        let lines = output::live::lines(
                            &watcher.history,
                            unix_seconds(),
                            settings.gpu_hour_cost,
                        );
                        for line in lines {
                            watcher.printer.print(Line::Routine(line));
                        }
                    }
                }
            }
            if let Some(screen) = &mut watcher.screen
                && !screen.refresh(&watcher.history, settings.gpu_hour_cost)?
            {
                break;
            }
        }
        watcher.printer.finish().await;
        Ok(())
    })
}

impl Watcher {
    async fn take(&mut self, chunk: Batch, coverage: Coverage) -> Result<()> {
        // The notice of a fallback was given before the first chunk.
        for warning in chunk
            .warnings
            .iter()
            .filter(|_| chunk.starts.iter().all(|start| !start.sampled))
        {
            self.warn(warning);
        }
        self.history.lost_events += chunk.losses.iter().map(|loss| loss.events).sum::<u64>();
        self.ring.push(
            chunk,
            coverage,
            coverage.to.saturating_sub(KEPT.as_nanos() as u64),
        );

        let from = self.settled_until.unwrap_or(coverage.from);
        let to = coverage.to.saturating_sub(SETTLING).max(from);
        self.settled_until = Some(to);
        let excerpt = Cutter::latest(&mut self.ring, from..to);
        for mut moment in tokio::task::spawn_blocking(move || live::moments(&excerpt)).await? {
            if let Some(job) = &mut moment.job {
                job.user = self.users.name(job.uid).await;
            }
            self.history.add(moment);
        }
        capture::memory::return_what_is_free();
        let raised = self
            .alerts
            .as_mut()
            .map(|alerts| alerts.raise(&self.history, &mut self.ring));
        for alert in raised.into_iter().flatten() {
            self.history.alerts += 1;
            match &mut self.screen {
                Some(screen) => screen.add_alert(alert),
                None => self.printer.print(Line::Alert(alert.json)),
            }
        }
        Ok(())
    }

    fn warn(&mut self, warning: &str) {
        if self.warned.len() < MOST_NOTICES && self.warned.insert(warning.to_owned()) {
            match &mut self.screen {
                Some(screen) => screen.notices.push(warning.to_owned()),
                None => self.printer.print(Line::Warning(plain(warning))),
            }
        }
    }
}
