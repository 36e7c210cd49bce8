//! The answer to `Explain`, with the query and the command that show each finding.

use anyhow::Result;
use history::query::{
    self, Compared, Evidence, Explanation, Finding, Profile, Selection, Sources, View,
};
use model::{Frame, Progress, SampleType, Window};
use runtimes::Registry;

use super::{convert, proto, reply::Reply, service::Service, views};

/// The start of a name is enough for `--focus` to find it.
const MAX_FOCUS_BYTES: usize = 200;

pub fn send(
    service: &Service,
    selection: &Selection,
    base: Option<Window>,
    progress: Option<&Progress>,
    reply: &Reply<proto::ExplainResponse>,
) -> Result<()> {
    let sources = Sources {
        history: &*service.history,
        progress,
        is_cancelled: &|| reply.is_abandoned(),
        readable_name,
    };
    let mut cpu = query::profile(sources.history, selection, progress, sources.is_cancelled)?;
    if cpu.entries.is_empty() {
        // This fails with the reason, unless there are threads that did nothing but wait.
        let selection = Selection { thread_time: cpu.has_waits, ..selection.clone() };
        service.nonempty_profile(&selection, progress, reply)?;
    }
    let Explanation { findings, overview, unexamined, base } =
        query::explain(&sources, &mut cpu, base)?;
    let base_window = base.as_ref().map(|base| base.profile.selection.window);
    reply.send(proto::ExplainResponse {
        summary: Some(convert::summary(&cpu)),
        comparison: views::comparison(Compared { profile: &cpu, base: base.as_ref() }),
        findings: findings.into_iter().map(|it| finding(it, &cpu, base_window)).collect(),
        overview,
        unexamined,
    })
}

fn readable_name(frame: &Frame) -> String {
    Registry::BUILT_IN.readable_name(frame).unwrap_or_else(|| frame.name.to_string())
}

fn finding(it: Finding, cpu: &Profile, base: Option<Window>) -> proto::Finding {
    let mut evidence = it.evidence;
    if let Some(name) = &mut evidence.focus {
        name.truncate(name.floor_char_boundary(MAX_FOCUS_BYTES));
    }
    let window = cpu.selection.window;
    let base = base.filter(|_| evidence.view == View::Changes);
    let sample_type = match evidence.view {
        View::OfType(SampleType::Allocation) => proto::SampleType::Alloc,
        View::OfType(SampleType::Exception) => proto::SampleType::Exception,
        View::OfType(SampleType::Lock) => proto::SampleType::Lock,
        _ => proto::SampleType::Unspecified,
    };
    proto::Finding {
        kind: it.kind.name().into(),
        process: Some(convert::identity(&it.process)),
        summary: it.summary,
        functions: it.functions,
        command: command(&evidence, window, base),
        base: base.map(Into::into),
        selection: Some(proto::Selection {
            window: Some(window.into()),
            thread_time: evidence.view == View::ThreadTime,
            sample_type: sample_type.into(),
            filter: Some(evidence.filter.into()),
            focus: Vec::from_iter(evidence.focus),
            ..Default::default()
        }),
    }
}

fn command(
    Evidence { view, filter, focus }: &Evidence,
    window: Window,
    base: Option<Window>,
) -> String {
    let mut line = match view {
        View::Cpu => "profiler top --sort total".into(),
        View::Changes => "profiler diff --sort total".into(),
        View::ThreadTime => "profiler top --thread-time".into(),
        View::OfType(it) => {
            format!("profiler top --type {}", it.event_kind().map_or("cpu", |it| it.name()))
        }
        View::Collections => "profiler gc".into(),
        View::Processes => "profiler ps".into(),
    };
    let mut add = |option: &str, value: &str| line += &shell_option(option, value);
    let time = |millis| jiff::Timestamp::from_millisecond(millis).unwrap_or_default().to_string();
    for (prefix, window) in [("", Some(window)), ("base-", base)] {
        if let Some(Window { from, to }) = window {
            add(&format!("{prefix}from"), &time(from));
            add(&format!("{prefix}to"), &time(to));
        }
    }
    filter.pids.iter().for_each(|id| add("pid", &id.to_string()));
    filter.tids.iter().for_each(|id| add("tid", &id.to_string()));
    filter.names.iter().for_each(|name| add("name", name));
    filter.containers.iter().for_each(|name| add("container", name));
    filter.pods.iter().for_each(|name| add("pod", name));
    filter.labels.iter().for_each(|(key, value)| add("where", &format!("{key}={value}")));
    focus.iter().for_each(|name| add("focus", name));
    line
}

/// An option with a space before it. Its value stays text for a shell, a terminal and our parser.
pub fn shell_option(option: &str, value: &str) -> String {
    // In names and patterns, `*` matches what a terminal could take for a command.
    let value = value.replace(char::is_control, "*");
    let separator = if value.starts_with('-') { '=' } else { ' ' };
    format!(" --{option}{separator}{}", shlex::try_quote(&value).unwrap_or_default())
}

#[test]
fn a_name_stays_one_value_in_a_shell() {
    for name in ["shop", "a b", "$(id)`id`;'\"!", "-x", "List<T>.Add(int32)"] {
        let script = format!("printf '%s\\n'{}", shell_option("name", name));
        let words = std::process::Command::new("sh").args(["-c", &script]).output().unwrap().stdout;
        let words = String::from_utf8(words).unwrap();
        assert_eq!(words.replacen('=', "\n", 1), format!("--name\n{name}\n"));
    }
    assert!(!shell_option("name", "a\x1b[2J\n").contains(char::is_control));
}
