//! `profiler watch`

use std::{collections::HashSet, time::Duration};

use anyhow::{Result, bail, ensure};
use clap::Args;
use model::Window;
use serde_json::json;

use super::{
    filter::FilterArguments, lists, report, sampling::Interrupts, source::Source, time,
    usage::Usage,
};
use crate::api::{proto, proto::frame::Kind};

const MAX_KINDS_OF_CAVEAT: usize = 1000;

#[derive(Args)]
#[group(skip)]
// Only a daemon has intervals that pass.
#[command(mut_arg("data_dir", |flag| flag.hide(true)))]
pub struct Arguments {
    /// The length of each interval
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = time::duration)]
    interval: Duration,
    /// How many functions to list for each interval; 0 for all
    #[arg(long, short = 'n', value_name = "N", default_value = "10")]
    limit: usize,
    /// Print a line of JSON for each interval
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    pub source: Source,
    #[command(flatten)]
    filter: FilterArguments,
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let mut interrupts = Interrupts::catch()?;
    let interval_ms = arguments.interval.as_millis();
    ensure!(
        (100..=3_600_000).contains(&interval_ms),
        Usage("--interval must be from 100ms to 1h".into())
    );
    let request = proto::WatchRequest {
        filter: Some(arguments.filter.get().into()),
        interval_ms: interval_ms as u32,
        thread_time: false,
    };
    let watching = async {
        let mut stream = arguments.source.connect().await?.watch(request).await?.into_inner();
        let mut profile = proto::Profile::default();
        let mut missed = None;
        let mut reported = HashSet::new();
        while let Some(response) = stream.message().await? {
            let part = response.profile.unwrap_or_default();
            profile.summary = part.summary.or(profile.summary);
            missed = response.missed.or(missed);
            profile.processes.extend(part.processes);
            profile.frames.extend(part.frames);
            profile.stacks.extend(part.stacks);
            if response.interval_complete {
                if let Some(summary) = &profile.summary {
                    report_new_caveats(summary, &mut reported);
                }
                show(std::mem::take(&mut profile), missed.take().map(Into::into), &arguments)?;
            }
        }
        bail!("the daemon has stopped")
    };
    tokio::select! {
        outcome = watching => outcome,
        () = interrupts.next() => Ok(()),
    }
}

/// Prints each kind of caveat once. Two that differ only in their numbers are of one kind.
fn report_new_caveats(summary: &proto::Summary, reported: &mut HashSet<String>) {
    for line in report::caveats(summary) {
        if reported.len() < MAX_KINDS_OF_CAVEAT
            && reported.insert(line.replace(|c: char| c.is_ascii_digit(), ""))
        {
            report::say(&line);
        }
    }
}

fn show(mut profile: proto::Profile, missed: Option<Window>, arguments: &Arguments) -> Result<()> {
    let mut functions = rank(&profile);
    functions.truncate(if arguments.limit == 0 { usize::MAX } else { arguments.limit });
    profile.processes.sort_by_key(|process| std::cmp::Reverse(process.samples));
    let summary = profile.summary.unwrap_or_default();
    let lost = summary
        .counters
        .iter()
        .filter(|counter| counter.effect() == proto::counter::Effect::Lost)
        .map(|counter| counter.count)
        .sum::<u64>();
    if arguments.json {
        return report::print_json(&json!({
            "window": report::window_json(report::window(&summary)), "missed": missed.map(report::window_json),
            "samples": summary.samples, "lost_samples": lost, "time_ns": summary.time_ns,
            "processes": profile.processes.iter().map(lists::process_json).collect::<Vec<_>>(),
            "functions": functions.iter().map(lists::function_json).collect::<Vec<_>>(),
        }));
    }
    if let Some(missed) = missed {
        report::say(&format!("warning: this output fell behind and skips {missed}"));
    }
    let losses = if lost > 0 { format!(", {lost} lost") } else { String::new() };
    report::print(&(report::headline(&summary) + &losses))?;
    if !functions.is_empty() {
        lists::print_functions(&functions, &summary)?;
        report::print("")?;
    }
    Ok(())
}

/// The functions that were running, busiest first.
fn rank(profile: &proto::Profile) -> Vec<proto::Function> {
    let blank =
        |frame: &proto::Frame| proto::Function { frame: Some(frame.clone()), ..Default::default() };
    let mut functions: Vec<_> = profile.frames.iter().map(blank).collect();
    for stack in &profile.stacks {
        for frame in std::collections::BTreeSet::from_iter(&stack.frames) {
            let Some(function) = functions.get_mut(*frame as usize) else { continue };
            function.total_samples += stack.samples;
            function.total_time_ns += stack.time_ns;
            if stack.frames.last() == Some(frame) {
                function.self_samples += stack.samples;
                function.self_time_ns += stack.time_ns;
            }
        }
    }
    functions.retain(|function| {
        function.self_samples > 0
            && function.frame.as_ref().is_some_and(|frame| frame.kind() != Kind::Marker)
    });
    functions.sort_by_key(|function| std::cmp::Reverse(function.self_time_ns));
    functions
}
