//! The command line.

mod address;
mod args;
mod daemon;
mod diff;
mod doctor;
mod export;
mod listeners;
mod lists;
mod manual;
mod otlp;
mod page;
mod perfcollect;
mod record;
mod report;
mod sampling;
mod serve;
mod settings;
mod ship;
mod shipping;
mod source;
mod status;
mod time;
mod view;
mod watch;

use std::{io, process::ExitCode};

use anyhow::Result;
use args::Command;

/// A mistake in the command line that only shows once the arguments are looked at together.
#[derive(Debug)]
struct Usage(String);

impl std::fmt::Display for Usage {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&self.0)
    }
}

impl std::error::Error for Usage {}

pub fn main() -> ExitCode {
    tracing_subscriber::fmt().with_writer(io::stderr).with_target(false).init();
    crate::net::resolve_without_plugins();
    let outcome = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(Into::into)
        .and_then(|runtime| {
            let outcome = match perfcollect::own_arguments() {
                Some(words) => runtime.block_on(perfcollect::run(words)),
                None => settings::parse().and_then(|command| runtime.block_on(run(command))),
            };
            runtime.shutdown_background();
            outcome
        });
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    // As in `profiler top | head`.
    if error
        .downcast_ref::<io::Error>()
        .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
    {
        return ExitCode::SUCCESS;
    }
    match error.downcast_ref::<tonic::Status>() {
        Some(status) if std::error::Error::source(status).is_some() => {
            report::say("error: the daemon went away before it had answered")
        }
        Some(status) => report::say(&format!("error: {}", status.message())),
        None => report::say(&format!("error: {error:#}")),
    }
    ExitCode::from(if error.is::<Usage>() { 2 } else { 1 })
}

async fn run(command: Command) -> Result<()> {
    match command {
        Command::Run(args) => daemon::run(args).await,
        Command::Record(args) => record::run(args).await,
        Command::Collect(args) => perfcollect::collect(args).await,

        Command::Export(args) => export::run(args).await,
        Command::Top(args) => lists::top(args).await,
        Command::Ps(args) => lists::ps(args).await,
        Command::Diff(args) => diff::run(args).await,
        Command::Watch(args) => watch::run(args).await,
        Command::Status(args) => status::run(args).await,
        Command::Doctor(args) => doctor::run(&args),
        Command::Serve(args) => serve::run(args).await,
        Command::Ship(args) => ship::run(args),
        Command::Completions(args) => manual::completions(&args),
        Command::ManPages(args) => manual::pages(&args),
    }
}
