//! The options that decide what a profile measures, and how its frames are named and shown.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use history::query::{Pattern, StackFilter};
use model::EventKind;

use super::{review::at_most_one, usage::Usage};
use crate::{
    api::proto,
    symbols::{DebugFiles, Place},
};

#[derive(Args)]
#[command(next_help_heading = "Frames")]
pub struct FrameArguments {
    /// What to measure: cpu or, for .NET, alloc (bytes), exception (throws) or lock (time waited)
    #[arg(long = "type", value_name = "TYPE", default_value = "cpu", value_parser = sample_type, help_heading = None)]
    sample_type: proto::SampleType,
    /// Show each frame as `function file:line`, where its line is known
    #[arg(long)]
    lines: bool,
    /// Count inlined functions as part of the function that they are in
    #[arg(long)]
    no_inline: bool,
    /// Start each stack with the name of its thread
    #[arg(long)]
    threads: bool,
    /// Keep only the stacks with a function that matches: a part of its name, in which * stands for
    /// any text, or a /regular expression/; may be repeated
    #[arg(long, value_name = "PATTERN", value_parser = pattern)]
    focus: Vec<String>,
    /// Leave out the stacks with a function that matches; may be repeated
    #[arg(long, value_name = "PATTERN", value_parser = pattern)]
    ignore: Vec<String>,
}

fn pattern(input: &str) -> Result<String> {
    Pattern::new(input).map(|_| input.into())
}

/// Parses the value of `--sort`.
pub fn sort(input: &str) -> Result<proto::Sort, &'static str> {
    match &*input.trim().to_ascii_lowercase() {
        "self" => Ok(proto::Sort::Self_),
        "total" => Ok(proto::Sort::Total),
        _ => Err("expected self or total"),
    }
}

fn sample_type(input: &str) -> Result<proto::SampleType, &'static str> {
    match EventKind::named(input) {
        Some(EventKind::Allocation) => Ok(proto::SampleType::Alloc),
        Some(EventKind::Exception) => Ok(proto::SampleType::Exception),
        Some(EventKind::Lock) => Ok(proto::SampleType::Lock),
        Some(_) => Err("that has no stacks: see `profiler gc`, or export a .nettrace"),
        None if input.trim().eq_ignore_ascii_case("cpu") => Ok(proto::SampleType::Unspecified),
        None => Err("expected cpu, alloc, exception or lock"),
    }
}

impl FrameArguments {
    pub fn review(&self, thread_time: bool) -> Result<()> {
        StackFilter::new(&self.focus, &self.ignore, |_| None)
            .map_err(|error| Usage(error.to_string()))?;
        let given = [("--type", self.event_kind().is_some()), ("--thread-time", thread_time)];
        at_most_one(&given, "a profile measures one thing")
    }

    /// The events that the profile is made of, unless it is one of time.
    pub fn event_kind(&self) -> Option<EventKind> {
        match self.sample_type {
            proto::SampleType::Unspecified => None,
            proto::SampleType::Alloc => Some(EventKind::Allocation),
            proto::SampleType::Exception => Some(EventKind::Exception),
            proto::SampleType::Lock => Some(EventKind::Lock),
        }
    }

    pub fn apply(&self, selection: proto::Selection) -> proto::Selection {
        proto::Selection {
            sample_type: self.sample_type.into(),
            lines: self.lines,
            no_inline: self.no_inline,
            threads: self.threads,
            focus: self.focus.clone(),
            ignore: self.ignore.clone(),
            ..selection
        }
    }
}

#[derive(Args)]
pub struct SymbolArguments {
    /// Name stripped binaries with the debug files in this folder, or on this debuginfod or symbol
    /// server; may be repeated. A query takes it only with --data-dir, since a daemon has its own
    #[arg(long, value_name = "DIR|URL", help_heading = "Frames")]
    symbols: Vec<Place>,
}

impl SymbolArguments {
    pub fn is_given(&self) -> bool {
        !self.symbols.is_empty()
    }

    /// Downloads take their room in `download_folder`.
    pub fn open(&self, download_folder: PathBuf) -> Result<Option<DebugFiles>> {
        Ok(DebugFiles::new(&self.symbols, download_folder)
            .map_err(|error| Usage(format!("{error:#}")))?)
    }
}
