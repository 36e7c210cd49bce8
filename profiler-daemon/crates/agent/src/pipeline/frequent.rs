//! Programs that are started over and over, as a build starts its compiler.
//!
//! A new process wakes the daemon, so that it can be read before it ends. For such programs that is
//! most of the daemon's cost, and tells it nothing new. So once a few processes of one program have
//! needed only installed files, the sampler is told that the next ones can wait for the usual drain.
//! Those then get the labels and the root of the last one that was read.

use foldhash::HashMap;
use profiler_common::{Slot, Task};
use sys::{SECOND, lock};

use super::selector::SharedControl;

/// So many processes must have been read, each within `LONGEST_PAUSE` of the one before.
const PROCESSES: u32 = 4;
const LONGEST_PAUSE: u64 = 2 * SECOND;
/// After this time some are read again, before the labels of the earlier ones are forgotten.
const LIFE: u64 = 20 * SECOND;
/// A program whose process had to be alive is not frequent for this long.
const BAN: u64 = 60 * SECOND;
/// The processes of further programs all wake the daemon.
const MAX_PROGRAMS: usize = 4096;

#[derive(Clone, Copy)]
enum State {
    Counting { processes: u32 },
    Frequent { until: u64 },
    Banned,
}

/// What a sample shows of its process.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    /// It has a runtime or a new file, which can be gone with it.
    LiveProcess,
    InstalledFiles {
        was_found_alive: bool,
    },
}

pub struct FrequentPrograms {
    /// By `Task::program_key`, each with the time of the last sample that bore its state out.
    programs: HashMap<u64, (State, u64)>,
    control: SharedControl,
}

/// The samples of other tasks wake nobody, and need not be shown to [`FrequentPrograms`].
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
        let counting = State::Counting { processes: 0 };
        let (state, seen_at) = self.programs.entry(key).or_insert((counting, time));
        let was_frequent = matches!(state, State::Frequent { .. });
        *state = match (*state, need) {
            (_, Need::LiveProcess) => State::Banned,
            (State::Frequent { .. }, _) => *state,
            (State::Counting { processes }, Need::InstalledFiles { was_found_alive: true })
                if task.slot.samples == 1 =>
            {
                match processes + 1 {
                    PROCESSES => State::Frequent { until: time + LIFE },
                    processes => State::Counting { processes },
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
    use std::sync::{Arc, Mutex};

    use super::*;
    use crate::input::NoSampler;

    const PLAIN: Need = Need::InstalledFiles { was_found_alive: true };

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
        let gone = Need::InstalledFiles { was_found_alive: false };
        assert!(!could_wait(SECOND, |_| gone).contains(&true));
        let waited = could_wait(SECOND, |index| if index == 6 { Need::LiveProcess } else { PLAIN });
        assert!(waited[6] && !waited[7..].contains(&true));
    }
}
