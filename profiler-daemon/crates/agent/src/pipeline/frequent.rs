//! Programs that are started over and over, as a build starts its compiler.
//!
//! A new process wakes the daemon, so that it can be read before it ends. For such programs that is
//! most of the daemon's cost, and tells it nothing new. So once a few processes of one program have
//! needed only installed files, the sampler is told that the next ones can wait for the usual drain.
//! Those then get the labels and the root that were last read.

use std::sync::{Arc, Weak};

use foldhash::HashMap;
use model::label;
use profiler_common::{Slot, Task};
use sys::{Root, SECOND, lock};

use super::{selector::SharedControl, stack::Stack};
use crate::process::Sampled;

/// So many processes must have been read, each within `LONGEST_PAUSE` of the one before.
const PROCESSES: u32 = 4;
const LONGEST_PAUSE: u64 = 2 * SECOND;
/// After this time some are read again, before the labels of the earlier ones are forgotten.
const LIFE: u64 = 20 * SECOND;
/// A program whose process had to be alive is not frequent for this long.
const BAN: u64 = 300 * SECOND;
/// The processes of further programs all wake the daemon.
const MAX_PROGRAMS: usize = 4096;

enum State {
    /// Sandboxes that follow each other can have the same key, but each has its own root.
    Counting {
        processes: u32,
        root: Weak<Root>,
    },
    Frequent {
        until: u64,
    },
    Banned,
}

/// What a sample shows of its process.
#[derive(Clone)]
pub enum Need {
    /// It has something that can be gone with it, such as a runtime or a new file.
    LiveProcess,
    /// With the process's root, if it can lend that to later ones.
    InstalledFiles(Option<Weak<Root>>),
}

impl Need {
    /// `is_plain` says that the process has no runtime, and is known from side-band records.
    pub fn of(process: &Sampled, stack: &Stack, is_plain: bool) -> Self {
        let came_too_late = stack.missed_mapping && !process.was_found_alive();
        let has_app = process.about.label(label::APP).is_some();
        if !is_plain || has_app || stack.has_new_file || came_too_late {
            return Self::LiveProcess;
        }
        Self::InstalledFiles(process.root_to_lend().map(Arc::downgrade))
    }
}

pub struct FrequentPrograms {
    /// By `Task::program_key`, each with the time of the last sample that bore its state out.
    programs: HashMap<u64, (State, u64)>,
    control: SharedControl,
}

/// Only the samples of a new process can wake the daemon, so only they concern [`FrequentPrograms`].
pub fn is_new(task: &Task) -> bool {
    task.slot.samples < Slot::SETTLED_SAMPLES
}

impl FrequentPrograms {
    pub fn new(control: SharedControl) -> Self {
        Self { programs: HashMap::default(), control }
    }

    pub fn contains(&self, task: &Task) -> bool {
        matches!(self.programs.get(&task.program_key()), Some((State::Frequent { .. }, _)))
    }

    pub fn note(&mut self, task: &Task, time: u64, need: Need) {
        let key = task.program_key();
        if self.programs.len() >= MAX_PROGRAMS && !self.programs.contains_key(&key) {
            return;
        }
        let counting = State::Counting { processes: 0, root: Weak::new() };
        let (state, seen_at) = self.programs.entry(key).or_insert((counting, time));
        let was_frequent = matches!(state, State::Frequent { .. });
        *state = match (&*state, need) {
            (_, Need::LiveProcess) => State::Banned,
            (&State::Frequent { until }, _) => State::Frequent { until },
            (State::Counting { processes, root: last }, Need::InstalledFiles(Some(root)))
                if task.slot.samples == 1 =>
            {
                match if root.ptr_eq(last) { processes + 1 } else { 1 } {
                    PROCESSES => State::Frequent { until: time + LIFE },
                    processes => State::Counting { processes, root },
                }
            }
            _ => return,
        };
        *seen_at = time.max(*seen_at);
        if was_frequent != matches!(state, State::Frequent { .. }) {
            lock(&self.control).set_frequent(key, !was_frequent);
        }
    }

    /// Call this about once a second.
    pub fn forget_old(&mut self, now: u64) {
        let is_over = |_: &u64, (state, seen_at): &mut (State, u64)| match *state {
            State::Counting { .. } => now > *seen_at + LONGEST_PAUSE,
            State::Frequent { until } => now > until.min(*seen_at + LONGEST_PAUSE),
            State::Banned => now > *seen_at + BAN,
        };
        for (key, (state, _)) in self.programs.extract_if(is_over) {
            if matches!(state, State::Frequent { .. }) {
                lock(&self.control).set_frequent(key, false);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use super::*;
    use crate::input::NoSampler;

    const PLAIN: Need = Need::InstalledFiles(Some(Weak::new()));

    /// Starts a process every `pause` for a minute, and says for each whether it could wait.
    fn could_wait(pause: u64, need: impl Fn(u64) -> Need) -> Vec<bool> {
        let mut programs = FrequentPrograms::new(Arc::new(Mutex::new(Box::new(NoSampler))));
        let mut task = Task::default();
        task.slot.samples = 1;
        let start = |index| {
            programs.forget_old(index * pause);
            let could_wait = programs.contains(&task);
            programs.note(&task, index * pause, need(index));
            could_wait
        };
        (0..60 * SECOND / pause).map(start).collect()
    }

    #[test]
    fn a_few_processes_of_a_frequent_program_are_read_every_20_seconds() {
        let waited = could_wait(SECOND, |_| PLAIN);
        let read = Vec::from_iter((0..60).filter(|&index| !waited[index]));
        assert_eq!(read, [0, 1, 2, 3, 24, 25, 26, 27, 48, 49, 50, 51]);
    }

    #[test]
    fn a_program_is_not_frequent_if_it_is_rare_or_was_never_read_or_once_needed_its_process() {
        assert!(!could_wait(3 * SECOND, |_| PLAIN).contains(&true));
        assert!(!could_wait(SECOND, |_| Need::InstalledFiles(None)).contains(&true));
        let waited = could_wait(SECOND, |index| if index == 6 { Need::LiveProcess } else { PLAIN });
        assert!(waited[6] && !waited[7..].contains(&true));
    }

    #[test]
    fn a_program_is_not_frequent_if_each_process_has_another_root() {
        let own_root = |_| {
            let root = Arc::new(Root::at("/").unwrap());
            Need::InstalledFiles(Some(Arc::downgrade(&root)))
        };
        assert!(!could_wait(SECOND, own_root).contains(&true));
    }
}
