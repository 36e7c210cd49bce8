//! Converts between our own types and the messages of the API.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use history::query::{
    FrameView, Label, ProcessTotals, Profile, Refusal, Selection, Sort, StackFilter, StateTimes,
    UnnamedCode,
};
use model::{Effect, Filter, Frame, FrameKind, Process, Reason, SampleType, Window};
use runtimes::Registry;

use super::{
    proto,
    proto::{counter, frame},
};

const DEFAULT_WINDOW_MILLIS: i64 = 5 * 60_000;
/// The year 9000. A larger number is in the wrong unit.
const LATEST_MILLIS: i64 = 221_845_392_000_000;
const MAX_UNNAMED: usize = 10;
const MAX_FILTER_VALUES: usize = 1000;

pub fn selection(selection: Option<proto::Selection>) -> Result<Selection> {
    let selection = selection.unwrap_or_default();
    let sample_type = match proto::SampleType::try_from(selection.sample_type) {
        Ok(proto::SampleType::Unspecified) => None,
        Ok(proto::SampleType::Alloc) => Some(SampleType::Allocation),
        Ok(proto::SampleType::Exception) => Some(SampleType::Exception),
        Ok(proto::SampleType::Lock) => Some(SampleType::Lock),
        Err(_) => bail!(Refusal::Invalid("the sample type is unknown".into())),
    };
    ensure!(
        sample_type.is_none() || !selection.thread_time,
        Refusal::Invalid("thread time cannot be combined with another type of sample".into())
    );
    let sort = match proto::Sort::try_from(selection.sort) {
        Ok(proto::Sort::Unspecified | proto::Sort::Self_) => Sort::SelfTime,
        Ok(proto::Sort::Total) => Sort::TotalTime,
        Err(_) => bail!(Refusal::Invalid("the order to sort in is unknown".into())),
    };
    let base_filter = proto::Filter { labels: selection.base_labels, ..Default::default() };
    let readable_name = |frame: &Frame| Registry::BUILT_IN.readable_name(frame);
    Ok(Selection {
        sample_type,
        sort,
        settles: selection.settle,
        stack_filter: StackFilter::new(&selection.focus, &selection.ignore, readable_name)?,
        window: window(selection.window)?,
        filter: filter(selection.filter)?,
        base_labels: filter(Some(base_filter))?.labels,
        thread_time: selection.thread_time,
        view: FrameView {
            lines: selection.lines,
            no_inline: selection.no_inline,
            threads: selection.threads,
            ..FrameView::default()
        },
        ..Selection::default()
    })
}

/// Fills in the defaults, and cuts off the part that lies in the future.
pub fn window(window: Option<proto::Window>) -> Result<Window> {
    let proto::Window { from_unix_ms: from, to_unix_ms: to } = window.unwrap_or_default();
    let invalid = |text: &str| Refusal::Invalid(text.into());
    ensure!(
        [from, to].iter().all(|it| (0..LATEST_MILLIS).contains(it)),
        invalid("times must be Unix milliseconds")
    );
    ensure!(to == 0 || from < to, invalid("the window must start before it ends"));
    let now = model::now();
    let to = if to == 0 { now } else { to };
    let from = if from == 0 { (to - DEFAULT_WINDOW_MILLIS).max(0) } else { from };
    Ok(Window { from, to: to.min(now).max(from) })
}

pub fn filter(filter: Option<proto::Filter>) -> Result<Filter> {
    let proto::Filter { pids, tids, names, containers, pods, labels } = filter.unwrap_or_default();
    let values =
        pids.len() + tids.len() + names.len() + containers.len() + pods.len() + labels.len();
    ensure!(
        values <= MAX_FILTER_VALUES,
        Refusal::Invalid(format!("a filter may have at most {MAX_FILTER_VALUES} values"))
    );
    let labels = labels.into_iter().map(|it| (it.key, it.value)).collect();
    Ok(Filter { pids, tids, names, containers, pods, labels, known_names: vec![] })
}

impl From<Filter> for proto::Filter {
    fn from(Filter { pids, tids, names, containers, pods, labels, .. }: Filter) -> Self {
        let labels = labels.into_iter().map(Into::into).collect();
        Self { pids, tids, names, containers, pods, labels }
    }
}

impl From<(String, String)> for proto::filter::Label {
    fn from((key, value): (String, String)) -> Self {
        Self { key, value }
    }
}

impl From<Window> for proto::Window {
    fn from(window: Window) -> Self {
        Self { from_unix_ms: window.from, to_unix_ms: window.to }
    }
}

impl From<proto::Window> for Window {
    fn from(window: proto::Window) -> Self {
        Self { from: window.from_unix_ms, to: window.to_unix_ms }
    }
}

pub fn counter((reason, count): (Reason, u64)) -> proto::Counter {
    let effect = match reason.effect() {
        Effect::Lost => counter::Effect::Lost,
        Effect::Truncated => counter::Effect::Truncated,
        Effect::Unnamed => counter::Effect::Unnamed,
        Effect::Other => counter::Effect::Other,
    };
    proto::Counter {
        name: reason.name().into(),
        count,
        effect: effect.into(),
        explanation: reason.explanation().into(),
    }
}

pub fn summary(profile: &Profile) -> proto::Summary {
    proto::Summary {
        window: Some(profile.selection.window.into()),
        samples: profile.weight.samples,
        time_ns: profile.weight.nanos,
        counters: profile.counts.iter().map(counter).collect(),
        warnings: profile.warnings.clone(),
        thread_time: profile.selection.thread_time,
        states: states(profile, profile.states),
        unnamed_time_ns: profile.unnamed.iter().map(|(_, nanos)| nanos).sum(),
        unnamed: unnamed(profile),
        sample_type: match profile.selection.sample_type {
            Some(SampleType::Allocation) => proto::SampleType::Alloc,
            Some(SampleType::Exception) => proto::SampleType::Exception,
            Some(SampleType::Lock) => proto::SampleType::Lock,
            Some(SampleType::Pause | SampleType::Throttle) | None => proto::SampleType::Unspecified,
        }
        .into(),
        estimated: profile.is_estimate,
    }
}

fn unnamed(profile: &Profile) -> Vec<proto::UnnamedCode> {
    let mut ranked = Vec::from_iter(profile.unnamed.iter().filter(|(_, nanos)| *nanos > 0));
    ranked.sort_by_key(|(code, nanos)| {
        (std::cmp::Reverse(*nanos), &code.module, &code.build_id, code.why)
    });
    let convert = |(code, nanos): &(UnnamedCode, u64)| proto::UnnamedCode {
        module: code.module.to_string(),
        build_id: code.build_id.clone(),
        flaw: code.why.name().into(),
        time_ns: *nanos,
    };
    let mut others = BTreeMap::<_, u64>::new();
    for (code, nanos) in ranked.drain(MAX_UNNAMED.min(ranked.len())..) {
        *others.entry(code.why).or_default() += nanos;
    }
    let others = others.into_iter().map(|(why, time_ns)| proto::UnnamedCode {
        flaw: why.name().into(),
        time_ns,
        ..Default::default()
    });
    ranked.into_iter().map(convert).chain(others).collect()
}

pub fn states(profile: &Profile, nanos: StateTimes) -> Option<proto::States> {
    let [running_ns, sleeping_ns, uninterruptible_ns, runnable_ns] = nanos;
    let states = proto::States { running_ns, sleeping_ns, uninterruptible_ns, runnable_ns };
    profile.selection.thread_time.then_some(states)
}

pub fn frame(frame: &Frame) -> proto::Frame {
    let kind = match frame.kind {
        FrameKind::Native => frame::Kind::Native,
        FrameKind::Kernel => frame::Kind::Kernel,
        FrameKind::Managed => frame::Kind::Managed,
        FrameKind::Marker => frame::Kind::Marker,
    };
    let flaw = frame.flaw.map_or("", Reason::name).into();
    proto::Frame {
        name: frame.name.to_string(),
        module: frame.module.to_string(),
        kind: kind.into(),
        flaw,
        inlined: frame.is_inlined,
        readable_name: Registry::BUILT_IN.readable_name(frame).unwrap_or_default(),
    }
}

pub fn label(label: &Label<'_>) -> proto::Frame {
    match *label {
        Label::Frame(inner) => frame(inner),
        Label::Process(name) => proto::Frame {
            name: name.into(),
            kind: frame::Kind::Process.into(),
            ..Default::default()
        },
    }
}

pub fn process(profile: &Profile, totals: &ProcessTotals) -> proto::Process {
    let ProcessTotals { process, weight, flaws, .. } = totals;
    proto::Process {
        samples: weight.samples,
        time_ns: weight.nanos,
        truncated_samples: flaws.total(Effect::Truncated),
        unnamed_samples: flaws.total(Effect::Unnamed),
        unnamed_time_ns: totals.unnamed_nanos,
        advice: process.advice.clone(),
        states: states(profile, totals.states),
        ..identity(process)
    }
}

pub fn identity(process: &Process) -> proto::Process {
    proto::Process {
        pid: process.pid,
        ns_pid: process.ns_pid,
        name: process.name.clone(),
        labels: process.labels.clone(),
        ..Default::default()
    }
}

pub fn status(error: &anyhow::Error) -> tonic::Status {
    let code = match error.downcast_ref() {
        Some(Refusal::Empty(_)) => tonic::Code::NotFound,
        Some(Refusal::Invalid(_)) => tonic::Code::InvalidArgument,
        Some(Refusal::TooLarge(_)) => tonic::Code::ResourceExhausted,
        Some(Refusal::Cancelled) => tonic::Code::Cancelled,
        Some(Refusal::Unavailable(_)) => tonic::Code::Unavailable,
        None => tonic::Code::Internal,
    };
    // The message travels in a header, and clients limit those to 8 KiB.
    let message = format!("{error:#}");
    tonic::Status::new(code, &message[..message.floor_char_boundary(2500)])
}
