//! Parses the command line, runs the command, and turns its outcome into an exit status.

use std::{error::Error, io, process::ExitCode};

use anyhow::Result;

use super::{
    command::Command, daemon, diff, doctor, explain, export, gc, lists, manual, perfcollect,
    record, report, review::Review, serve, settings, ship, status, usage::Usage, watch,
};
use crate::net::{self, Token};

pub fn main() -> ExitCode {
    if let Some(status) = binaries::sources::run_if_helper() {
        return status;
    }
    tracing_subscriber::fmt().with_writer(io::stderr).with_target(false).init();
    net::resolve_without_plugins();
    match parse_and_run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => report_failure(&error),
    }
}

fn parse_and_run() -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = match perfcollect::own_arguments() {
        Some(words) => runtime.block_on(perfcollect::run(words)),
        None => settings::parse().and_then(|command| runtime.block_on(run(command))),
    };
    runtime.shutdown_background();
    outcome
}

async fn run(command: Command) -> Result<()> {
    let has_token_variable = Token::is_in_environment();
    let mut review = Review { has_token_variable, ..Review::default() };
    command.review(&mut review)?;
    report::warn(&review.warnings);
    match command {
        Command::Run(args) => daemon::run(args).await,
        Command::Record(args) => record::run(args).await,
        Command::Collect(args) => perfcollect::collect(args).await,
        Command::Export(args) => export::run(args).await,
        Command::Top(args) => lists::top(args).await,
        Command::Ps(args) => lists::ps(args).await,
        Command::Diff(args) => diff::run(args).await,
        Command::Explain(args) => explain::run(args).await,
        Command::Gc(args) => gc::run(args).await,
        Command::Watch(args) => watch::run(args).await,
        Command::Status(args) => status::run(args).await,
        Command::Doctor(args) => doctor::run(&args),
        Command::Serve(args) => serve::run(args).await,
        Command::Ship(args) => ship::run(args),
        Command::Completions(args) => manual::completions(&args, settings::command()),
        Command::ManPages(args) => manual::pages(&args, settings::command()),
    }
}

fn report_failure(error: &anyhow::Error) -> ExitCode {
    // The reader has all that it wants, as in `profiler top | head`.
    let io_error = error.downcast_ref::<io::Error>();
    if io_error.is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    match error.downcast_ref::<tonic::Status>() {
        // Only a failure of the connection has a source. The daemon's own errors have none.
        Some(status) if status.source().is_some() => {
            report::say("error: the daemon went away before it had answered")
        }
        Some(status) => report::say(&format!("error: {}", status.message())),
        None => report::say(&format!("error: {error:#}")),
    }
    if error.is::<diff::Regression>() {
        return ExitCode::from(3);
    }
    ExitCode::from(if error.is::<Usage>() { 2 } else { 1 })
}
