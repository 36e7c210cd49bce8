//! What a process's thread and the pipeline tell each other. Times are on the clock of samples.

use std::{
    collections::VecDeque,
    ops::Range,
    sync::{Arc, Mutex},
};

use model::{Counts, EventKinds, Reason};
use sys::Waker;

use crate::{event_source::Report, target::Target};

/// The pipeline takes them at least once a second.
const MAX_REPORTS: usize = 10_000;
/// A sample asks about a second after it was taken.
const MAX_PAUSES: usize = 4096;

/// What the thread works with.
pub struct Context {
    pub target: Target,
    pub shared: Arc<Mutex<Shared>>,
    /// Makes it look at `shared` again.
    pub waker: Waker,
}

pub struct Shared {
    pub reports: Vec<Report>,
    pub counts: Counts,
    pub recorded: EventKinds,
    /// Those that the governor has paused now, and at any time since the pipeline last asked.
    pub paused: EventKinds,
    pub estimated: EventKinds,
    /// Why wanted kinds are not recorded, and what that was before `since`.
    pub why: String,
    pub why_not_before: String,
    pub since: u64,
    pub workers: u32,
    pub is_finishing: bool,
    pub has_ended: bool,
    /// The latest pauses, oldest first, each with the thread that collected.
    pauses: VecDeque<(Range<u64>, u32)>,
    /// The start and the thread of one that goes on.
    pub open_pause: Option<(u64, u32)>,
}

impl Default for Shared {
    fn default() -> Self {
        Self {
            reports: vec![],
            counts: Counts::default(),
            recorded: EventKinds::default(),
            paused: EventKinds::default(),
            estimated: EventKinds::default(),
            why: "the profiler had yet to attach".into(),
            why_not_before: String::new(),
            since: 0,
            workers: 0,
            is_finishing: false,
            has_ended: false,
            pauses: VecDeque::new(),
            open_pause: None,
        }
    }
}

impl Shared {
    pub fn report(&mut self, reports: impl IntoIterator<Item = Report>) {
        for report in reports {
            if self.reports.len() < MAX_REPORTS {
                self.reports.push(report);
            } else {
                self.counts.add(Reason::EventsLost, 1);
            }
        }
    }

    pub fn begin(&mut self, recorded: EventKinds, why: &str, now: u64) {
        self.why_not_before = std::mem::replace(&mut self.why, why.into());
        self.recorded = recorded;
        self.since = now;
    }

    /// Nothing is recorded from here on, for the reason `why`.
    pub fn interrupt(&mut self, why: String) {
        self.recorded = EventKinds::default();
        self.paused = EventKinds::default();
        self.open_pause = None;
        self.why = why;
    }

    pub fn end(&mut self, why: String) {
        self.interrupt(why);
        self.has_ended = true;
    }

    pub fn add_pause(&mut self, during: Range<u64>, thread: u32) {
        if self.pauses.len() == MAX_PAUSES {
            self.pauses.pop_front();
        }
        self.pauses.push_back((during, thread));
    }

    pub fn was_collecting(&self, thread: u32, time: u64) -> bool {
        let index = self.pauses.partition_point(|(during, _)| during.end <= time);
        let ended = self.pauses.get(index).map(|(during, thread)| (during.start, *thread));
        ended.or(self.open_pause).is_some_and(|(start, own)| start <= time && own == thread)
    }
}
