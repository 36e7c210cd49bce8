//! Young processes that were seen waiting. A container's name can come after its threads have all
//! gone to sleep, and then no sample makes us look again.

use std::{
    cell::RefCell,
    rc::{Rc, Weak},
};

use foldhash::HashMap;
use sys::SECOND;

use super::sleepers::Sleeper;
use crate::process::{Process, Services, Shared};

/// Past the last of a process's second looks.
const YOUTH: u64 = 35 * SECOND;
/// About 16 MiB. Further waits are judged by the labels that they have.
const MAX_DOUBTED: usize = 4096;

#[derive(Default)]
pub struct Newcomers {
    /// By id, with the time at which each started.
    processes: HashMap<u64, (Weak<RefCell<Process>>, u64)>,
    /// Waits that the filter leaves out, as the labels are now.
    doubted: Vec<Sleeper>,
}

impl Newcomers {
    /// Says whether it is young.
    pub fn add(&mut self, id: u64, process: &Shared, started: u64, now: u64) -> bool {
        let is_young = now < started + YOUTH;
        if is_young {
            self.processes.entry(id).or_insert_with(|| (Rc::downgrade(process), started));
        }
        is_young
    }

    pub fn doubt(&mut self, wait: Sleeper) {
        if self.doubted.len() < MAX_DOUBTED {
            self.doubted.push(wait);
        }
    }

    /// Brings labels up to date, and gives back the doubted waits that still matter.
    pub fn look_again(&mut self, services: &mut Services) -> Vec<Sleeper> {
        let now = services.clock.now();
        self.processes.retain(|_, (process, started)| {
            let Some(process) = process.upgrade() else { return false };
            let mut process = process.borrow_mut();
            if let Some(sampled) = &mut process.sampled {
                sampled.waiting_at = now;
                let task = sampled.task;
                process.inspect(&task, false, services).ok();
            }
            now < *started + YOUTH
        });
        self.processes.shrink_to(2 * self.processes.len());
        let mut doubted = std::mem::take(&mut self.doubted);
        doubted.retain(|(_, stack)| Rc::strong_count(stack) > 1);
        doubted
    }
}
