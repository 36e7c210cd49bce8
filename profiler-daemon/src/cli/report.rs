//! Text for people. Results go to standard output, and everything else to standard error.

use std::{
    io::{self, Write},
    time::Duration,
};

use anyhow::Result;
use bytesize::ByteSize;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use model::{Window, printable};
use serde_json::{Value, json};

use crate::api::{
    proto,
    proto::{SampleType, counter::Effect},
};

mod table;

pub use table::ELLIPSIS;

/// Writes to standard error. Unlike `eprintln!`, this does not panic if the terminal has been closed.
pub fn say(text: &str) {
    for line in text.lines() {
        writeln!(io::stderr(), "{}", printable(line)).ok();
    }
}

pub fn warn(warnings: &[String]) {
    for warning in warnings {
        say(&format!("warning: {warning}"));
    }
}

pub fn print(line: &str) -> Result<()> {
    Ok(writeln!(io::stdout(), "{}", printable(line.trim_end()))?)
}

pub fn print_json(value: &Value) -> Result<()> {
    Ok(writeln!(io::stdout(), "{value}")?)
}

/// A progress bar that shows only on a terminal, and is erased when it is dropped.
pub fn progress(template: &str, is_shown: bool) -> ProgressBar {
    if !is_shown || !io::IsTerminal::is_terminal(&io::stderr()) {
        return ProgressBar::hidden();
    }
    let style = ProgressStyle::with_template(template).expect("templates are fixed text");
    let bar = ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(250));
    bar
}

pub fn window(summary: &proto::Summary) -> Window {
    summary.window.unwrap_or_default().into()
}

pub fn headline(summary: &proto::Summary) -> String {
    format!("{}: {}", window(summary), amount(summary))
}

pub fn amount(summary: &proto::Summary) -> String {
    let time = seconds(summary.time_ns);
    let about = if summary.estimated { "an estimated " } else { "" };
    let value = value(summary, summary.time_ns);
    match summary.sample_type() {
        SampleType::Alloc => return format!("{about}{value} allocated"),
        SampleType::Exception => return format!("{about}{value} exceptions thrown"),
        SampleType::Lock => return format!("{about}{value} spent waiting for locks"),
        SampleType::Unspecified => {}
    }
    let Some(states) = summary.states else {
        return format!("{} samples, {time} of CPU time", summary.samples);
    };
    let [running, sleeping, uninterruptible, runnable] = by_state(states).map(seconds);
    format!(
        "{time} of thread time ({running} on a CPU, {sleeping} sleeping, {uninterruptible} uninterruptible, {runnable} waiting for a CPU)"
    )
}

/// A value of a result, in the unit of its type.
pub fn value(summary: &proto::Summary, value: u64) -> String {
    match summary.sample_type() {
        SampleType::Alloc => ByteSize(value).to_string(),
        SampleType::Exception => value.to_string(),
        SampleType::Lock | SampleType::Unspecified => duration(value),
    }
}

/// In a unit that suits its length.
pub fn duration(nanos: u64) -> String {
    if nanos < 1_000_000_000 { format!("{:.2} ms", nanos as f64 / 1e6) } else { seconds(nanos) }
}

pub fn readable_name(frame: proto::Frame) -> String {
    if frame.readable_name.is_empty() { frame.name } else { frame.readable_name }
}

pub fn by_state(states: proto::States) -> [u64; 4] {
    [states.running_ns, states.sleeping_ns, states.uninterruptible_ns, states.runnable_ns]
}

pub fn states_json(states: Option<proto::States>) -> Value {
    json!(states.map(|states| json!({
        "running_ns": states.running_ns, "sleeping_ns": states.sleeping_ns,
        "uninterruptible_ns": states.uninterruptible_ns, "runnable_ns": states.runnable_ns,
    })))
}

/// What is missing from a result, and why.
pub fn caveats(summary: &proto::Summary) -> Vec<String> {
    let counters = summary.counters.iter().filter_map(|counter| {
        let count = counter.count;
        let share = percent(count, summary.samples);
        let why = &counter.explanation;
        Some(match counter.effect() {
            Effect::Lost => format!("warning: {count} samples were lost: {why}"),
            Effect::Truncated => format!("note: {count} stacks ({share}) are truncated: {why}"),
            Effect::Unnamed => {
                let own = own_unnamed(summary, &counter.name);
                format!("note: {count} stacks ({share}) have a frame with no name, {own}: {why}")
            }
            _ if counter.name == "sideband_resyncs" => return None,
            _ => format!("note: {count} {why}"),
        })
    });
    counters.chain(summary.warnings.iter().map(|warning| format!("note: {warning}"))).collect()
}

/// Those of a window, and then those of its base.
pub fn say_caveats(summary: &proto::Summary, base: Option<&proto::Summary>) {
    let of_base = base.into_iter().flat_map(caveats);
    let of_base = of_base.map(|line| line.replacen(": ", ": in the base, ", 1));
    caveats(summary).into_iter().chain(of_base).for_each(|line| say(&line));
}

/// How much it matters that frames lack a name for the reason `flaw`, and in which binaries.
fn own_unnamed(summary: &proto::Summary, flaw: &str) -> String {
    const MAX_BINARIES: usize = 3;
    let share = |nanos| percent(nanos, summary.time_ns);
    let codes = || summary.unnamed.iter().filter(|code| code.flaw == flaw);
    let describe = |code: &proto::UnnamedCode| match &*code.build_id {
        "" => format!("{} in {}", share(code.time_ns), code.module),
        id => format!("{} in {}, build id {id}", share(code.time_ns), code.module),
    };
    let binaries = Vec::from_iter(
        codes().filter(|code| !code.module.is_empty()).take(MAX_BINARIES).map(describe),
    );
    let whole = if summary.sample_type() == SampleType::Unspecified { "time" } else { "total" };
    let text = format!(
        "and {} of the {whole} is in such a function itself",
        share(codes().map(|it| it.time_ns).sum())
    );
    if binaries.is_empty() { text } else { format!("{text} ({})", binaries.join("; ")) }
}

pub fn percent(part: u64, whole: u64) -> String {
    format!("{:.1}%", 100.0 * part as f64 / whole.max(1) as f64)
}

pub fn seconds(nanos: u64) -> String {
    format!("{:.2} s", nanos as f64 / 1e9)
}

pub fn time_json(millis: i64) -> Value {
    json!(jiff::Timestamp::from_millisecond(millis).ok().map(|time| time.to_string()))
}

pub fn window_json(window: Window) -> Value {
    json!({"from": time_json(window.from), "to": time_json(window.to)})
}

/// The first `numbers` columns are aligned to the right. A column with only a heading is left out.
/// On a terminal, the table is made to fit its width.
pub fn print_table(rows: &[Vec<String>], numbers: usize) -> Result<()> {
    let size = console::Term::stdout().size_checked();
    let width = size.map_or(usize::MAX, |(_, columns)| columns.into());
    table::lines(rows, numbers, width).iter().try_for_each(|line| print(line))
}
