//! whyidle says how long each GPU sat idle and what it was waiting for. See `ARCHITECTURE.md`.

mod analysis;
mod capture;
mod cli;
mod demo;
mod output;
mod recording;
#[cfg(test)]
mod testing;
mod timeline;
mod units;
mod watch;

fn main() -> std::process::ExitCode {
    cli::main().into()
}
