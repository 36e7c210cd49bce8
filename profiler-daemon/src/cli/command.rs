//! The list of commands.

use anyhow::Result;
use clap::Parser;

use super::{
    daemon, diff, doctor, explain, export, gc, lists, manual, perfcollect, record, review::Review,
    serve, ship, status, watch,
};

/// An always-on eBPF profiler for Linux
#[derive(Parser)]
#[command(name = "profiler", version)]
pub enum Command {
    /// Sample every CPU all the time, keep the history, and answer queries
    Run(daemon::Arguments),
    /// Profile a command or the whole host once, with no daemon
    Record(record::Arguments),
    /// Record a PerfView trace, with perfcollect's options
    Collect(perfcollect::Arguments),
    /// Write a time window as a flame graph, or for PerfView, pprof or speedscope
    Export(export::Arguments),
    /// Say what was wrong in a time window, and how to see the evidence
    Explain(explain::Arguments),
    /// List the functions that used the most CPU, or allocated, threw or waited for locks
    Top(lists::TopArguments),
    /// List the processes that were sampled
    Ps(lists::PsArguments),
    /// Rank functions by how their self time changed between two windows or two pprof files
    Diff(diff::Arguments),
    /// Show the garbage collections of .NET processes, their JIT time and their thread pools
    Gc(gc::Arguments),
    /// Show the busiest functions of each interval as it passes
    Watch(watch::Arguments),
    /// Show what is stored, and every sample that was lost, cut or left unnamed
    Status(status::Arguments),
    /// Check that profiling works here, and say how to fix what does not
    Doctor(doctor::Arguments),
    /// Answer queries for all hosts that ship to a ClickHouse
    Serve(serve::Arguments),
    /// Send what a data folder still holds to ClickHouse or OTLP, with no daemon
    Ship(ship::Arguments),
    /// Print a script that completes commands and options in a shell
    Completions(manual::CompletionArguments),
    /// Write the man pages, for packaging
    #[command(hide = true)]
    ManPages(manual::PageArguments),
}

impl Command {
    /// Looks at the options together. It reads no file and changes nothing.
    pub fn review(&self, review: &mut Review) -> Result<()> {
        match self {
            Self::Run(arguments) => arguments.review(review),
            Self::Serve(arguments) => arguments.review(review),
            Self::Ship(arguments) => arguments.review(review),
            Self::Diff(arguments) => arguments.review(review),
            Self::Export(arguments) => arguments.review(review),
            Self::Top(arguments) => arguments.review(review),
            Self::Explain(arguments) => arguments.review(review),
            Self::Gc(arguments) => arguments.review(review),
            Self::Record(arguments) => arguments.review(),
            Self::Ps(arguments) => arguments.query.review(review),
            Self::Watch(arguments) => arguments.source.review(review),
            Self::Status(arguments) => arguments.source.review(review),
            // This one has a parser of its own, which does the same.
            Self::Collect(_) => Ok(()),
            Self::Doctor(_) | Self::Completions(_) | Self::ManPages(_) => Ok(()),
        }
    }
}
