//! One thing that was wrong, and the list that the rules add to.

use std::collections::BTreeSet;

use model::{Filter, Frame, Process, SampleType, printable};

use super::{call_path::CallPath, service::ServiceKey, sources::Sources};
use crate::query::profile::Profile;

/// Names in C++ can fill a page.
const MAX_NAME_CHARS: usize = 120;
/// Each new finding is compared with all that are kept.
const MAX_CANDIDATES: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FindingKind {
    CpuRise,
    Collections,
    Exceptions,
    Lock,
    Starvation,
    CpuWait,
    Throttling,
    ShortProcesses,
    Kernel,
}

impl FindingKind {
    /// These are part of the API.
    pub fn name(self) -> &'static str {
        match self {
            Self::CpuRise => "cpu_rise",
            Self::Collections => "gc",
            Self::Exceptions => "exceptions",
            Self::Lock => "lock_contention",
            Self::Starvation => "thread_pool_starvation",
            Self::CpuWait => "cpu_wait",
            Self::Throttling => "cpu_throttling",
            Self::ShortProcesses => "short_processes",
            Self::Kernel => "kernel",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum View {
    Cpu,
    /// CPU time, compared with the base.
    Changes,
    ThreadTime,
    OfType(SampleType),
    Collections,
    Processes,
}

/// The query that shows what a finding says, over the same window.
pub struct Evidence {
    pub view: View,
    pub filter: Filter,
    /// The full name of a function that its stacks have.
    pub focus: Option<String>,
}

pub struct Finding {
    pub kind: FindingKind,
    /// One of those that it is about.
    pub process: Process,
    pub summary: String,
    /// The full names on the call path that is to blame, outermost first.
    pub functions: Vec<String>,
    pub evidence: Evidence,
    /// The seconds of CPU or thread time that it cost in each second.
    pub weight: f64,
}

/// What a rule says, before its call path is put into words.
pub struct Claim<'a> {
    pub kind: FindingKind,
    pub process: &'a Process,
    pub sentence: String,
    /// With what it is a share of, such as `of the rise is`.
    pub path: Option<(CallPath<'a>, &'static str)>,
    pub view: View,
    pub weight: f64,
}

pub struct Findings {
    pub list: Vec<Finding>,
    /// How many were dropped to keep the list short.
    pub dropped: usize,
    /// The ids of the processes whose time a storm of short ones accounts for.
    pub in_storms: BTreeSet<u64>,
    /// For how long the window was watched, and for how long with thread time.
    pub seconds: f64,
    wait_seconds: f64,
    filter: Filter,
    readable_name: fn(&Frame) -> String,
}

impl Findings {
    pub fn new(cpu: &Profile, sources: &Sources<'_>) -> Self {
        Self {
            list: vec![],
            dropped: 0,
            in_storms: BTreeSet::new(),
            wait_seconds: cpu.wait_millis.max(1) as f64 / 1000.0,
            seconds: cpu.watched_millis.max(1) as f64 / 1000.0,
            filter: cpu.selection.filter.clone(),
            readable_name: sources.readable_name,
        }
    }

    /// CPUs or threads, for a time in nanoseconds. Use `wait_rate` for a wait of thread time.
    pub fn rate(&self, nanos: f64) -> f64 {
        nanos / 1e9 / self.seconds
    }

    pub fn wait_rate(&self, nanos: f64) -> f64 {
        nanos / 1e9 / self.wait_seconds
    }

    /// Sorts the list, and drops all but the weightiest `count`.
    pub fn keep(&mut self, count: usize) {
        self.list.sort_by(|a, b| b.weight.total_cmp(&a.weight));
        self.dropped += self.list.len().saturating_sub(count);
        self.list.truncate(count);
    }

    pub fn has(&self, kind: FindingKind, process: &Process) -> bool {
        let key = ServiceKey::of(process);
        self.list.iter().any(|it| it.kind == kind && ServiceKey::of(&it.process) == key)
    }

    /// Whether there is such a finding about any process in the same container or unit.
    pub fn has_nearby(&self, kind: FindingKind, process: &Process) -> bool {
        let place = ServiceKey::of(process).place;
        self.has(kind, process)
            || place.is_some()
                && (self.list.iter())
                    .any(|it| it.kind == kind && ServiceKey::of(&it.process).place == place)
    }

    /// Lets such a finding, if there is one, rank with at least `weight`.
    pub fn raise(&mut self, kind: FindingKind, process: &Process, weight: f64) {
        let key = ServiceKey::of(process);
        for it in self.list.iter_mut().filter(|it| it.kind == kind) {
            if ServiceKey::of(&it.process) == key {
                it.weight = it.weight.max(weight);
            }
        }
    }

    pub fn name(&self, frame: &Frame) -> String {
        let name = (self.readable_name)(frame);
        match name.char_indices().nth(MAX_NAME_CHARS) {
            Some((end, _)) => format!("{}…", &name[..end]),
            None => name,
        }
    }

    /// A sentence such as `90% of the rise is in a > b.`
    pub fn describe(&self, path: &CallPath<'_>, of_what: &str) -> String {
        let names = Vec::from_iter(path.frames.iter().map(|frame| self.name(frame)));
        format!("{} {of_what} in {}.", percent(path.share), names.join(" > "))
    }

    /// Only the weightiest claim of each kind about a service is kept.
    pub fn add(&mut self, Claim { kind, process, sentence, path, view, weight }: Claim<'_>) {
        let key = ServiceKey::of(process);
        let is_same = |it: &Finding| it.kind == kind && ServiceKey::of(&it.process) == key;
        if self.list.iter().any(|it| is_same(it) && it.weight >= weight) {
            return;
        }
        self.list.retain(|it| !is_same(it));
        self.keep(MAX_CANDIDATES);
        let on_path = path.as_ref().map(|(path, of_what)| self.describe(path, of_what));
        let path = path.map(|(path, _)| path);
        let frames = path.iter().flat_map(|path| &path.frames);
        let lists_functions = !matches!(view, View::Collections | View::Processes);
        let focus =
            path.as_ref().filter(|_| lists_functions).map(|it| it.function.name.to_string());
        self.list.push(Finding {
            kind,
            process: process.clone(),
            summary: printable(
                &[Some(sentence), on_path].into_iter().flatten().collect::<Vec<_>>().join(" "),
            ),
            functions: frames.map(|frame| frame.name.to_string()).collect(),
            evidence: Evidence { view, filter: key.narrow(&self.filter), focus },
            weight,
        });
    }
}

pub fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share.clamp(0.0, 1.0))
}
