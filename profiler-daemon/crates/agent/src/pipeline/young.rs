//! Young processes that were seen waiting. A container's name can come after its threads have all
//! gone to sleep, and then no sample makes us read its labels again.

use std::{
    cell::RefCell,
    rc::{Rc, Weak},
};

use foldhash::HashMap;
use sys::SECOND;

use crate::{
    process::{Inspections, Process, RecordLog, SharedProcess},
    thread_time::Sleeper,
};

/// By this age, a process has been read from `/proc` for the last time.
const MAX_AGE: u64 = 35 * SECOND;
/// About 16 MiB. Further waits are judged by the labels that they have.
const MAX_UNDECIDED: usize = 4096;

#[derive(Default)]
pub struct YoungProcesses {
    /// By id, with the time at which each started.
    processes: HashMap<u64, (Weak<RefCell<Process>>, u64)>,
    /// Waits that the filter leaves out, as the labels are now.
    undecided: Vec<Sleeper>,
}

impl YoungProcesses {
    /// Adds the process if it is young, and says whether it is.
    pub fn add(&mut self, id: u64, process: &SharedProcess, started: u64, now: u64) -> bool {
        let is_young = now < started + MAX_AGE;
        if is_young {
            self.processes.entry(id).or_insert_with(|| (Rc::downgrade(process), started));
        }
        is_young
    }

    pub fn keep_undecided(&mut self, wait: Sleeper) {
        if self.undecided.len() < MAX_UNDECIDED {
            self.undecided.push(wait);
        }
    }

    /// Brings labels up to date, and gives back the undecided waits that time is still charged to.
    pub fn update(
        &mut self,
        now: u64,
        inspections: &mut Inspections,
        log: &RecordLog,
    ) -> Vec<Sleeper> {
        self.processes.retain(|_, (process, started)| {
            let Some(process) = process.upgrade() else { return false };
            let mut process = process.borrow_mut();
            if let Some(sampled) = &mut process.sampled {
                sampled.waiting_at = now;
                let task = sampled.task;
                inspections.update(&mut process, &task, now, false, log).ok();
            }
            now < *started + MAX_AGE
        });
        self.processes.shrink_to(2 * self.processes.len());
        let mut undecided = std::mem::take(&mut self.undecided);
        undecided.retain(|(_, stack)| Rc::strong_count(stack) > 1);
        undecided
    }
}
