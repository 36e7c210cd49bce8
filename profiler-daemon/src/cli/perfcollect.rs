//! `profiler collect`, and the whole command line when the binary is called `perfcollect`.

use std::{path::Path, time::Duration};

use agent::capture;
use anyhow::{Result, bail, ensure};
use clap::{Args, Parser};
use model::EventKinds;

use super::{
    perfcollect_background as background,
    perfcollect_words::{Words, option_name},
    record, report, time,
    usage::Usage,
    view,
};

const FREQUENCY: u32 = 1000;

const COLLECT_HELP: &str = "\
Writes NAME.trace.zip and NAME.nettrace for PerfView, from 1,000 samples a second until Ctrl-C.

Usage: profiler collect NAME [OPTIONS]

Options, in any letter case:
  -collectsec N     Stop after N seconds
  -pid PID          Only this process; several are separated by commas
  -threadtime       Also record where threads wait
  -offcpu           The same as -threadtime
  -gccollectonly    Of the events of .NET, record only garbage collections
  -gconly           Record those, allocations, exceptions and the JIT
  -gcwithheap       The same as -gconly: the heap is not walked
  -buffersize SIZE  Has no effect: buffers are sized for you
  -nolttng          Has no effect: LTTng is never used";

const ACTIONS: &str = "\
perfcollect collect NAME [OPTIONS]   Record a trace for PerfView
perfcollect start NAME [OPTIONS]     The same, in the background
perfcollect stop NAME                End that, and wait for its files
perfcollect view NAME.trace.zip      List its top functions; takes -processfilter NAME and -graphtype caller|callee
perfcollect install                  Does nothing, since nothing is needed";

const RUNTIME_EVENTS: &str = "the .nettrace has the GC, JIT, allocation, exception and lock events; for others use `dotnet-trace collect`";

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
    let is_help = |word: &String| matches!(option_name(word).as_deref(), Some("h" | "help" | "?"));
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
        "start" => background::start(&parse_collect(&words[1..])?.name, &words[1..]),
        "stop" => background::stop(&parse_collect(&words[1..])?.name),
        background::ACTION => {
            background::announce()?;
            collect(Arguments { words: words[1..].into() }).await
        }
        "livetrace" => bail!(refuse(
            "use `profiler watch` for live CPU use, or `dotnet-trace` for EventSource events"
        )),
        "" => bail!(Usage(format!("an action is missing:\n{ACTIONS}"))),
        _ => bail!(Usage(format!("`{action}` is not an action:\n{ACTIONS}"))),
    }
}

pub async fn collect(Arguments { words }: Arguments) -> Result<()> {
    let Collect { mut record_options, duration, warnings, .. } = parse_collect(&words)?;
    report::warn(&warnings);
    record_options.push(format!("--frequency={}", FREQUENCY.min(capture::highest_frequency())));
    match RecordLine::try_parse_from(record_options) {
        Ok(RecordLine { arguments }) => record::run_for(arguments, duration).await,
        Err(_) => bail!(Usage("-pid needs process ids, as in `-pid 1` or `-pid 7,8`".into())),
    }
}

#[derive(Debug, Default, PartialEq)]
struct Collect {
    /// The path of the files, without their endings.
    name: String,
    record_options: Vec<String>,
    duration: Option<Duration>,
    warnings: Vec<String>,
}

fn parse_collect(words: &[String]) -> Result<Collect> {
    let mut collect = Collect::default();
    let mut thread_time = false;
    let mut events = None;
    let mut words = Words::new(words);
    while let Some(option) = words.next_option()? {
        match &*option {
            "collectsec" => collect.duration = Some(seconds(&words.only_value()?)?),
            "pid" => collect.record_options.push(format!("--pid={}", words.value()?)),
            "threadtime" | "offcpu" => thread_time |= words.switch()?,
            "gccollectonly" | "gconly" | "gcwithheap" if !words.switch()? => {}
            "gccollectonly" => events = events.or(Some("gc")),
            "gconly" | "gcwithheap" => {
                events = Some("gc,alloc,exception,jit");
                if option == "gcwithheap" {
                    words.warn("gives what -gconly does: to walk the heap would pause the app; for that use `dotnet-gcdump collect`");
                }
            }
            "buffersize" => {
                words.value()?;
                words.warn("has no effect: buffers are sized for you");
            }
            "nolttng" => {
                if !words.switch()? {
                    words.warn("cannot be turned off: LTTng is never used");
                }
            }
            _ => bail!(Usage(refusal(&option))),
        }
    }
    if thread_time {
        collect.record_options.push("--thread-time".into());
    }
    collect.record_options.extend(events.map(|kinds| format!("--{}={kinds}", EventKinds::OPTION)));
    let zip = words.trace_file()?;
    collect.name = zip[..zip.len() - ".trace.zip".len()].into();
    collect
        .record_options
        .extend([format!("--output={zip}"), format!("--output={}.nettrace", collect.name)]);
    collect.warnings = words.warnings;
    Ok(collect)
}

fn parse_view(words: &[String]) -> Result<view::Request> {
    let mut process = None;
    let mut by_total = false;
    let mut words = Words::new(words);
    while let Some(option) = words.next_option()? {
        match &*option {
            "graphtype" => by_total = words.choice(["callee", "caller"])? == "caller",
            "viewer" => ensure!(
                words.choice(["perf", "lttng"])? == "perf",
                Usage(format!("-viewer lttng is not supported: {RUNTIME_EVENTS}"))
            ),
            "processfilter" => process = Some(words.only_value()?),
            _ => bail!(Usage(refusal(&option))),
        }
    }
    report::warn(&words.warnings);
    Ok(view::Request { path: words.trace_file()?.into(), process, by_total })
}

fn refusal(option: &str) -> String {
    let instead = match option {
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

#[cfg(test)]
mod tests {
    use super::*;

    /// Each option of `collect`, and what it adds to the description below.
    const OPTIONS: [(&str, &str); 9] = [
        ("-collectsec 2", "Some(2s)"),
        ("-pid 7,8", "--pid=7,8"),
        ("-threadtime", "--thread-time"),
        ("-offcpu", "--thread-time"),
        ("-gccollectonly", "-events=gc"),
        ("-gconly", "-events=gc,alloc,exception,jit"),
        ("-gcwithheap", "-gcwithheap gives what -gconly does"),
        ("-buffersize 1M", "-buffersize has no effect"),
        // It asks for what is always the case.
        ("-nolttng", ""),
    ];

    fn describe(options: &str) -> String {
        let words = Vec::from_iter(format!("name {options}").split(' ').map(String::from));
        parse_collect(&words)
            .map_or_else(|error| error.to_string(), |collect| format!("{collect:?}"))
    }

    #[test]
    fn each_option_keeps_its_effect_beside_every_other() {
        let first_word = |line: &'static str| line.split_whitespace().next();
        let documented =
            COLLECT_HELP.lines().filter_map(first_word).filter(|word| word.starts_with('-'));
        assert!(documented.eq(OPTIONS.iter().filter_map(|(option, _)| first_word(option))));
        for (one, effect) in OPTIONS {
            for (other, other_effect) in OPTIONS {
                let description = describe(&format!("{one} {other}"));
                assert!(description.contains(effect), "{one} {other}: {description}");
                assert!(description.contains(other_effect), "{one} {other}: {description}");
            }
        }
    }

    #[test]
    fn no_value_is_dropped_without_a_word() {
        assert_eq!(describe("-threadtime=false"), describe(""));
        assert_eq!(describe("-ThreadTime=True"), describe("-threadtime"));
        for (options, expected) in [
            ("-threadtime=soon", "-threadtime takes no value"),
            ("-nolttng=false", "-nolttng cannot be turned off"),
            ("-collectsec 1 -collectsec=2", "Some(2s), warnings: [\"-collectsec is given twice"),
            ("-pid 1 -pid 2", "\"--pid=1\", \"--pid=2\""),
        ] {
            assert!(describe(options).contains(expected), "{}", describe(options));
        }
    }
}
