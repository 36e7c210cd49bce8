//! Says for which processes and how long one kind of event was missing or estimated.

use std::{cmp::Reverse, collections::BTreeMap};

use model::{EventKind, EventKinds, Listening, printable};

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

pub struct Coverage {
    kind: EventKind,
    /// Whether any of the selected processes was listened to.
    pub was_recorded: bool,
    /// By the name and the PID of a process.
    flawed_millis: BTreeMap<(String, u32, Flaw), u64>,
}

impl Coverage {
    pub fn new(kind: EventKind) -> Self {
        Self { kind, was_recorded: false, flawed_millis: BTreeMap::new() }
    }

    pub fn add(&mut self, selection: &Selection, snapshot: &Snapshot) {
        for (process, event) in selection.events(snapshot) {
            let Some(listening) = event.listening() else { continue };
            self.was_recorded |= EventKinds(listening.recorded).has(self.kind);
            if let Some(flaw) = self.flaw(listening) {
                let key = (process.name.clone(), process.pid, flaw);
                *self.flawed_millis.entry(key).or_default() +=
                    event.span().within(selection.window).millis().max(0) as u64;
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

    pub fn is_estimate(&self) -> bool {
        self.flawed_millis.keys().any(|(.., flaw)| *flaw == Flaw::Estimated)
    }

    /// The longest flaws first.
    pub fn notes(&self) -> Vec<String> {
        let mut flaws = Vec::from_iter(&self.flawed_millis);
        flaws.retain(|&((.., flaw), &millis)| {
            *flaw == Flaw::Estimated || millis >= SHORTEST_MISSING_MILLIS || !self.was_recorded
        });
        flaws.sort_by_key(|(_, millis)| Reverse(**millis));
        let kind = self.kind.name();
        let note = |&((name, pid, flaw), &millis): &(&(String, u32, Flaw), &u64)| {
            let seconds = millis as f64 / 1000.0;
            printable(&match flaw {
                Flaw::Missing(why) => {
                    format!("{name} ({pid}) has no {kind} events for {seconds:.1} s: {why}")
                }
                Flaw::Estimated => format!(
                    "{name} ({pid}) has an estimate for {seconds:.1} s: its {kind} events would have \
                     slowed it, so they were heard for only part of the time"
                ),
            })
        };
        let mut notes: Vec<_> = flaws.iter().take(MAX_NOTES).map(note).collect();
        if let more @ 1.. = flaws.len() - notes.len() {
            notes.push(format!("{kind} events are missing or estimated in {more} more cases"));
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
