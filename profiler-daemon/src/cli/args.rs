//! The commands, and the groups of options that several of them take.

use std::time::Duration;

use agent::runtime::Attach;
use anyhow::{Result, ensure};
use bytesize::ByteSize;
use clap::{Args, Parser};
use model::{Filter, Window};
use profiler_common::MAX_STACK_COPY;

pub use super::source::Source;
use super::{
    Usage, daemon, diff, doctor, export, lists, manual, perfcollect, record, serve, ship, status,
    time, watch,
};
use crate::api::proto;

pub const DEFAULT_DATA_DIR: &str = "/var/lib/profiler";
pub const DEFAULT_SOCKET: &str = "/run/profiler/profiler.sock";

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
    /// List the functions that used the most CPU
    Top(lists::TopArguments),
    /// List the processes that were sampled
    Ps(lists::PsArguments),
    /// Rank functions by how their self time changed from one window to another
    Diff(diff::Arguments),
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

#[derive(Args)]
pub struct Query {
    /// Count the time that threads waited too, if `run --thread-time` recorded it
    #[arg(long)]
    thread_time: bool,
    #[command(flatten)]
    pub source: Source,
    #[command(flatten)]
    window: WindowArguments,
    #[command(flatten)]
    filter: FilterArguments,
}

impl Query {
    pub fn selection(&self) -> Result<proto::Selection> {
        let WindowArguments { last, from, to } = self.window;
        let window = match from {
            Some(from) => Window { from, to: to.unwrap_or_else(model::now) },
            None => {
                let to = model::now();
                Window { from: to.saturating_sub(last.as_millis() as i64), to }
            }
        };
        let problem =
            if to.is_some() { "--from must be before --to" } else { "--from is in the future" };
        ensure!(window.from < window.to, Usage(format!("{problem}, but they read as {window}")));
        // Zero would stand for "not set".
        let window = Window { from: window.from.max(1), to: window.to.max(2) };
        Ok(proto::Selection {
            window: Some(window.into()),
            filter: Some(self.filter.get().into()),
            thread_time: self.thread_time,
        })
    }
}

#[derive(Args)]
#[command(next_help_heading = "Window")]
struct WindowArguments {
    /// The time up to now, such as 30s, 5m or 2h
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = time::duration, conflicts_with = "from")]
    last: Duration,
    /// RFC 3339, "2026-03-01 03:12", 03:12 (local, the most recent), Unix seconds or "10m ago"
    #[arg(long, value_name = "TIME", value_parser = time::moment)]
    from: Option<i64>,
    /// The end, spelled like --from [default: now]
    #[arg(long, value_name = "TIME", value_parser = time::moment, requires = "from")]
    to: Option<i64>,
}

#[derive(Args)]
#[command(next_help_heading = "Filter (repeat an option for several values)")]
pub struct FilterArguments {
    /// A process id; with --container or --pod, the one seen inside
    #[arg(long, value_delimiter = ',', value_parser = id)]
    pid: Vec<u32>,
    /// A thread id; with --container or --pod, the one seen inside
    #[arg(long, value_delimiter = ',', value_parser = id)]
    tid: Vec<u32>,
    /// A process's whole name; * stands for any text
    #[arg(long, value_parser = text)]
    name: Vec<String>,
    /// A container's name, or the start of its id
    #[arg(long, value_parser = text)]
    container: Vec<String>,
    /// A pod's name, or the start of its id
    #[arg(long, value_parser = text)]
    pod: Vec<String>,
    /// A host's name; * stands for any text
    #[arg(long, value_parser = text)]
    host: Vec<String>,
    /// A label, such as unit=nginx.service, namespace=shop or app=Shop.dll
    #[arg(long = "where", value_name = "LABEL=VALUE", value_parser = label)]
    labels: Vec<(String, String)>,
}

impl FilterArguments {
    pub fn get(&self) -> Filter {
        let hosts = self.host.iter().map(|name| (model::label::HOST.into(), name.clone()));
        Filter {
            pids: self.pid.clone(),
            tids: self.tid.clone(),
            names: self.name.clone(),
            containers: self.container.clone(),
            pods: self.pod.clone(),
            labels: hosts.chain(self.labels.clone()).collect(),
            known_names: vec![],
        }
    }
}

fn id(input: &str) -> Result<u32, &'static str> {
    input.trim().parse().ok().filter(|&id| id > 0).ok_or("expected a positive number")
}

pub fn text(input: &str) -> Result<String, &'static str> {
    Some(input.trim().to_owned()).filter(|text| !text.is_empty()).ok_or("it is empty")
}

pub fn label(input: &str) -> Result<(String, String), &'static str> {
    let (key, value) = input.split_once('=').ok_or("expected LABEL=VALUE")?;
    Ok((text(key)?.to_lowercase(), text(value)?))
}

pub fn frequency(input: &str) -> Result<u32, &'static str> {
    let number = input.to_lowercase().trim().trim_end_matches("hz").trim().parse();
    number
        .ok()
        .filter(|it| (1..=10_000).contains(it))
        .ok_or("expected a whole number from 1 to 10000")
}

pub fn attach(input: &str) -> Result<Attach, &'static str> {
    let (input, mut attach) = (input.trim().to_lowercase(), Attach { dotnet: false, jvm: false });
    for runtime in input.split(',').filter(|_| input != "none") {
        match runtime.trim() {
            "dotnet" | ".net" => attach.dotnet = true,
            "jvm" | "java" => attach.jvm = true,
            _ => return Err("expected dotnet, jvm, dotnet,jvm or none"),
        }
    }
    Ok(attach)
}

fn size(input: &str) -> Result<u64, &'static str> {
    input
        .trim()
        .parse::<ByteSize>()
        .map(|it| it.0)
        .map_err(|_| "expected a size such as 64KiB, 500MB or 2GiB")
}

pub fn disk_size(input: &str) -> Result<u64, &'static str> {
    Some(size(input)?).filter(|&bytes| bytes >= 1_000_000).ok_or("the least is 1MB")
}

pub fn stack_size(input: &str) -> Result<u32, &'static str> {
    let is_allowed = |bytes: &u64| (1000..=MAX_STACK_COPY).contains(bytes);
    Some(size(input)?)
        .filter(is_allowed)
        .map(|bytes| bytes as u32)
        .ok_or("it must be from 1KiB to 256KiB")
}
