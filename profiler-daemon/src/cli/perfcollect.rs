//! `profiler collect`, and the whole command line when the binary is called `perfcollect`.

use std::{path::Path, time::Duration};

use agent::capture;
use anyhow::{Result, bail, ensure};
use clap::{Args, Parser};

use super::{record, report, time, usage::Usage, view};

const FREQUENCY: u32 = 1000;

const COLLECT_HELP: &str = "\
Writes NAME.trace.zip for PerfView, from 1,000 samples a second until Ctrl-C.

Options, in any letter case:
  -collectsec N     Stop after N seconds
  -pid PID          Only this process; several are separated by commas
  -threadtime       Also record where threads wait
  -offcpu           The same as -threadtime
  -buffersize SIZE  Has no effect: buffers are sized for you
  -nolttng          Has no effect: LTTng is never used";

const ACTIONS: &str = "\
perfcollect collect NAME [OPTIONS]   Record a trace for PerfView
perfcollect view NAME.trace.zip      List its top functions; takes -processfilter NAME and -graphtype caller|callee
perfcollect install                  Does nothing, since nothing is needed";

const RUNTIME_EVENTS: &str = "runtime events need LTTng or EventPipe: use `dotnet-trace collect`";

#[derive(Args)]
#[group(skip)]
#[command(override_usage = "profiler collect NAME [OPTIONS]", override_help = COLLECT_HELP)]
pub struct Arguments {
    #[arg(allow_hyphen_values = true)]
    words: Vec<String>,
}

/// `collect` translates its options into those of `record`.
#[derive(Parser)]
#[command(no_binary_name = true)]
struct RecordLine {
    #[command(flatten)]
    arguments: record::Arguments,
}

/// The arguments, if we were started through a link named `perfcollect`.
pub fn own_arguments() -> Option<Vec<String>> {
    let mut words = std::env::args_os();
    let is_link = Path::new(&words.next()?).file_stem()? == "perfcollect";
    is_link.then(|| words.map(|word| word.to_string_lossy().into()).collect())
}

pub async fn run(words: Vec<String>) -> Result<()> {
    let action = words.first().map(|word| word.trim().to_lowercase()).unwrap_or_default();
    let is_help = |word: &String| matches!(&*option_name(word), "h" | "help" | "?");
    let refuse = |instead: &str| Usage(format!("`{action}` is not supported: {instead}"));
    match &*action {
        _ if action == "help" || words.iter().any(is_help) => {
            [ACTIONS, "", COLLECT_HELP].join("\n").lines().try_for_each(report::print)
        }
        "collect" => collect(Arguments { words: words[1..].into() }).await,
        "view" => view::run(&parse_view(&words[1..])?),
        "install" | "setenv" => report::print(
            "Nothing is needed: this perfcollect uses neither perf nor LTTng, and apps need no settings.",
        ),
        "start" | "stop" => bail!(refuse(
            "use `collect` and end it with Ctrl-C or SIGTERM, or keep `profiler run` on and export a window afterwards"
        )),
        "livetrace" => bail!(refuse(
            "use `profiler watch` for live CPU use, or `dotnet-trace` for EventSource events"
        )),
        "" => bail!(Usage(format!("an action is missing:\n{ACTIONS}"))),
        _ => bail!(Usage(format!("`{action}` is not an action:\n{ACTIONS}"))),
    }
}

pub async fn collect(Arguments { words }: Arguments) -> Result<()> {
    let frequency = FREQUENCY.min(capture::highest_frequency());
    let mut line = vec![format!("--frequency={frequency}")];
    let (mut duration, mut thread_time) = (None, false);
    let name = each_option(&words, |option, value| {
        match option {
            "collectsec" => duration = Some(seconds(&value()?)?),
            "pid" => line.push(format!("--pid={}", value()?)),
            "threadtime" | "offcpu" => thread_time = true,
            "buffersize" => drop(value()?),
            "nolttng" => {}
            _ => return Ok(false),
        }
        Ok(true)
    })?;
    line.extend(thread_time.then(|| "--thread-time".into()));
    line.push(format!("--output={name}"));
    match RecordLine::try_parse_from(line) {
        Ok(RecordLine { arguments }) => record::run_for(arguments, duration).await,
        _ => bail!(Usage("-pid needs process ids, as in `-pid 1` or `-pid 7,8`".into())),
    }
}

fn parse_view(words: &[String]) -> Result<view::Request> {
    let (mut process, mut by_total) = (None, false);
    let path = each_option(words, |option, value| {
        let mut choose = |choices: [&str; 2]| {
            let (chosen, [first, second]) = (value()?.to_lowercase(), choices);
            ensure!(
                choices.contains(&&*chosen),
                Usage(format!("-{option} is {first} or {second}"))
            );
            Ok(chosen == second)
        };
        match option {
            "graphtype" => by_total = choose(["callee", "caller"])?,
            "viewer" => ensure!(
                !choose(["perf", "lttng"])?,
                Usage(format!("-viewer lttng is not supported: {RUNTIME_EVENTS}"))
            ),
            "processfilter" => process = Some(value()?),
            _ => return Ok(false),
        }
        Ok(true)
    })?;
    Ok(view::Request { path: path.into(), process, by_total })
}

fn option_name(word: &str) -> String {
    // A runbook that went through a word processor has dashes of its own.
    let rest = word.trim().trim_start_matches(['-', '–', '—']);
    if rest.len() < word.trim().len() { rest.to_lowercase() } else { String::new() }
}

/// Gives the trace's file name. `take` gets each option and a way to its value, and says whether it
/// knows it.
fn each_option(
    words: &[String],
    mut take: impl FnMut(&str, &mut dyn FnMut() -> Result<String>) -> Result<bool>,
) -> Result<String> {
    let (mut words, mut name) = (words.iter().filter(|word| !word.trim().is_empty()), None);
    while let Some(word) = words.next() {
        let (start, mut attached) =
            word.split_once('=').map_or((&**word, None), |it| (it.0, Some(it.1)));
        let option = option_name(start);
        if option.is_empty() {
            let earlier = name.replace(word.trim());
            ensure!(
                earlier.is_none(),
                Usage(format!("`{word}` is a second trace name; options start with `-`"))
            );
            continue;
        }
        let mut value = || {
            let next = || words.next().map(|it| &**it).filter(|it| option_name(it).is_empty());
            let found = attached.take().or_else(next).map(|it| it.trim().to_owned());
            found.ok_or_else(|| Usage(format!("-{option} needs a value")).into())
        };
        ensure!(take(&option, &mut value)?, Usage(refusal(&option)));
    }
    let Some(name) = name else {
        bail!(Usage("the trace's name is missing, as in `collect NAME`".into()))
    };
    let has_ending = name.to_ascii_lowercase().ends_with(".trace.zip");
    Ok(format!("{name}{}", if has_ending { "" } else { ".trace.zip" }))
}

fn refusal(option: &str) -> String {
    let instead = match option {
        "gccollectonly" => "use `dotnet-trace collect --profile gc-collect`",
        "gconly" => "use `dotnet-trace collect --profile gc-verbose`",
        "gcwithheap" => "use `dotnet-gcdump collect`",
        "events" | "rawevents" | "noperf" => RUNTIME_EVENTS,
        "hwevents" => "for hardware counters use `perf stat` or `perf record -e EVENT`",
        "system" => "for page faults use `perf record -e page-faults`",
        "perfopt" => "perf is not used; `profiler record --help` lists what can be set",
        _ => return format!("-{option} is not an option here; `--help` lists them"),
    };
    format!("-{option} is not supported: {instead}")
}

fn seconds(input: &str) -> Result<Duration> {
    let unit = if input.parse::<f64>().is_ok() { "s" } else { "" };
    time::duration(&format!("{input}{unit}"))
        .map_err(|_| Usage(format!("-collectsec needs a number of seconds, not `{input}`")).into())
}
