//! Says for which processes and how long one kind of event was missing or estimated.

use std::{cmp::Reverse, collections::BTreeMap};

use model::{EventKind, EventKinds, Listening, Process, label, printable};

use super::selection::Selection;
use crate::store::Snapshot;

const MAX_NOTES: usize = 5;
/// To attach takes a moment, which is not worth a note.
const SHORTEST_MISSING_MILLIS: u64 = 250;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Flaw {
    /// With the reason.
    Missing(String),
    Estimated,
}

/// The processes of one host that run the same thing. They last across restarts, as a process does not.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Program {
    name: String,
    app: Option<String>,
    host: Option<String>,
}

impl Program {
    pub fn of(process: &Process) -> Self {
        let [app, host] = [label::APP, label::HOST].map(|key| process.label(key).map(Into::into));
        Self { name: process.name.clone(), app, host }
    }
}

impl std::fmt::Display for Program {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{}", self.app.as_ref().unwrap_or(&self.name))?;
        self.host.iter().try_for_each(|host| write!(out, " on {host}"))
    }
}

pub struct Coverage {
    kind: EventKind,
    /// Whether any of the selected processes was listened to.
    pub was_recorded: bool,
    /// By the name and the PID of a process.
    flawed_millis: BTreeMap<(String, u32, Flaw), u64>,
    /// The time for which each was at work and not heard, and that for which it was heard.
    program_millis: BTreeMap<Program, [u64; 2]>,
}

impl Coverage {
    pub fn new(kind: EventKind) -> Self {
        Self {
            kind,
            was_recorded: false,
            flawed_millis: BTreeMap::new(),
            program_millis: BTreeMap::new(),
        }
    }

    pub fn add(&mut self, selection: &Selection, snapshot: &Snapshot) {
        for (process, event) in selection.events(snapshot) {
            let Some(listening) = event.listening() else { continue };
            let is_heard = EventKinds(listening.recorded).has(self.kind);
            let millis = event.span().within(selection.window).millis().max(0) as u64;
            self.was_recorded |= is_heard;
            self.program_millis.entry(Program::of(process)).or_default()[usize::from(is_heard)] +=
                millis;
            if let Some(flaw) = self.flaw(listening) {
                let key = (process.name.clone(), process.pid, flaw);
                *self.flawed_millis.entry(key).or_default() += millis;
            }
        }
    }

    fn flaw(&self, listening: &Listening) -> Option<Flaw> {
        let has = |kinds| EventKinds(kinds).has(self.kind);
        if !has(listening.wanted) {
            let (option, name) = (EventKinds::OPTION, self.kind.name());
            Some(Flaw::Missing(format!("--{option} left them out; add {name} to it")))
        } else if !has(listening.recorded) {
            Some(Flaw::Missing(listening.why.clone()))
        } else {
            has(listening.estimated).then_some(Flaw::Estimated)
        }
    }

    /// For each program, the share of its time at work in which it was heard.
    pub fn heard_shares(&self) -> BTreeMap<Program, f64> {
        let share = |&[missed, heard]: &[u64; 2]| match missed < SHORTEST_MISSING_MILLIS {
            true => 1.0,
            false => heard as f64 / (heard + missed) as f64,
        };
        self.program_millis
            .iter()
            .map(|(program, millis)| (program.clone(), share(millis)))
            .collect()
    }

    pub fn is_estimate(&self) -> bool {
        self.flawed_millis.keys().any(|(.., flaw)| *flaw == Flaw::Estimated)
    }

    /// The longest flaws first.
    pub fn notes(&self) -> Vec<String> {
        Self::joint_notes(std::slice::from_ref(self))
    }

    /// Kinds that have the same flaw share a note.
    pub fn joint_notes(coverages: &[Self]) -> Vec<String> {
        let mut flaws = BTreeMap::<_, Vec<&str>>::new();
        for coverage in coverages {
            for (key @ (.., flaw), &millis) in &coverage.flawed_millis {
                let is_long = millis >= SHORTEST_MISSING_MILLIS;
                if is_long || *flaw == Flaw::Estimated || !coverage.was_recorded {
                    flaws.entry((Reverse(millis), key)).or_default().push(coverage.kind.name());
                }
            }
        }
        let mut notes = vec![];
        for ((Reverse(millis), (name, pid, flaw)), kinds) in flaws.iter().take(MAX_NOTES) {
            let (seconds, kinds) = (*millis as f64 / 1000.0, kinds.join(", "));
            notes.push(printable(&match flaw {
                Flaw::Missing(why) => {
                    format!("{name} ({pid}) has no {kinds} events for {seconds:.1} s: {why}")
                }
                Flaw::Estimated => format!(
                    "{name} ({pid}) has an estimate for {seconds:.1} s: its {kinds} events would \
                     have slowed it, so they were heard for only part of the time"
                ),
            }));
        }
        if let more @ 1.. = flaws.len() - notes.len() {
            notes.push(format!("events are missing or estimated in {more} more cases"));
        }
        notes
    }
}

/// For a window that was watched, and in which no process was listened to.
pub fn how_to_record(kind: EventKind) -> String {
    let (option, name) = (EventKinds::OPTION, kind.name());
    format!(
        "no {name} events were recorded then: they come from .NET processes that are at work, \
         if `profiler run` or `record` has {name} in --{option}, as it does by default"
    )
}
