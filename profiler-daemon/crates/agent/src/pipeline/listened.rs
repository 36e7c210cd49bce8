//! Takes the events that runtimes report, and sends them the way of samples.

use std::rc::Rc;

use model::{Counts, Filter};
use runtimes::Report;

use super::output::Output;
use crate::process::{Process, Sampled, SharedProcess};

/// The processes that have a source of events.
pub struct Listened {
    processes: Vec<SharedProcess>,
    filter: Filter,
}

impl Listened {
    pub fn new(filter: Filter) -> Self {
        Self { processes: vec![], filter }
    }

    pub fn is_empty(&self) -> bool {
        self.processes.is_empty()
    }

    /// `process` is part of `shared`, which is borrowed.
    pub fn note(&mut self, shared: &SharedProcess, process: &mut Sampled) {
        if process.events().is_some() && !std::mem::replace(&mut process.is_listened, true) {
            self.processes.push(shared.clone());
        }
    }

    /// Events after `until` are dropped.
    pub fn collect(&mut self, until: u64, output: &mut Output, counts: &mut Counts) {
        self.processes.retain(|shared| {
            // The table has forgotten it, and none of its samples waits.
            let is_gone = Rc::strong_count(shared) == 1;
            let Process { sampled: Some(process), mappings, .. } = &mut *shared.borrow_mut() else {
                return false;
            };
            let sampled = process.first_seen..process.last_seen;
            let Some(source) = process.events_mut() else { return false };
            for report in source.take(until, sampled, counts) {
                match report {
                    Report::Measure(measure) => {
                        let ids = measure.thread;
                        if measure.time < until && self.filter.matches_thread(ids.tid, ids.ns_tid) {
                            output.add_measure(&measure, shared, process, mappings);
                        }
                    }
                    Report::Event { time, .. } if time >= until => {}
                    Report::Event { time, duration_ns, ns_tid, detail } => {
                        output.add_event(process, time, duration_ns, ns_tid, detail)
                    }
                }
            }
            !is_gone
        });
    }

    /// Asks for the last events, and says whether any are still to come.
    pub fn finish(&mut self) -> bool {
        let is_unfinished = |shared: &&SharedProcess| {
            let mut process = shared.borrow_mut();
            process.sampled.as_mut().and_then(|it| it.events_mut()).is_some_and(|it| it.finish())
        };
        self.processes.iter().filter(is_unfinished).count() > 0
    }
}
