//! Follows processes through fork, exec and exit, in time order with their samples.
//!
//! An exec swaps the memory, sets the name, sends its record and raises the count of execs, in this
//! order. A sample can land between any two.

use std::{cell::RefCell, collections::VecDeque, rc::Rc};

use binaries::arch;
use foldhash::HashMap;
use profiler_common::SampleHeader;
use sys::{ProcDir, SECOND};

use super::{Mappings, Sampled};
use crate::capture::sideband::Change;

/// A process is still sampled while the kernel tears it down.
const EXIT_GRACE: u64 = SECOND / 2;
/// A process that has not been sampled for this long is forgotten, and read from `/proc` if need be.
const IDLE_LIFE: u64 = 300 * SECOND;
const CHECK_INTERVAL: u64 = 3 * SECOND;
/// Beyond this many, processes are no longer followed before their first sample.
const MAX_PROCESSES: usize = 50_000;
/// Marks a key that is a PID in `/proc`, for a process that side-band records do not cover.
const OUTSIDE: u32 = 1 << 31;

/// One program in one process. A sample that waits keeps it alive past an exec or an exit.
pub type Shared = Rc<RefCell<Process>>;

#[derive(Default)]
pub struct Process {
    /// A fork shares them until either side maps something.
    pub mappings: Rc<Mappings>,
    pub knows_mappings: bool,
    /// Whether it descends from a command that the daemon ran.
    pub is_followed: bool,
    pub sampled: Option<Box<Sampled>>,
    pub(super) knows_descent: bool,
    pub(super) ancestors: [u32; 3],
    born: u64,
    /// Its exit may go unreported, so `/proc` is asked from time to time.
    pub(super) needs_checking: bool,
    /// Within an exec, the record comes a moment before the sampler's count of execs changes.
    was_bound_in_exec: bool,
    /// That of the program before, if it is known.
    former_exec_id: Option<u64>,
}

pub struct Table {
    processes: HashMap<u32, Shared>,
    exits: VecDeque<(u64, u32)>,
    /// Records up to this time may have been lost.
    doubt_until: u64,
    checked_at: u64,
    boot: u64,
}

impl Table {
    pub fn new() -> Self {
        let boot_id = std::fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let boot = xxhash_rust::xxh3::xxh3_64(&boot_id);
        Self {
            processes: HashMap::default(),
            exits: VecDeque::new(),
            doubt_until: 0,
            checked_at: 0,
            boot,
        }
    }

    pub fn apply(&mut self, time: u64, change: Change) {
        let is_certain = time > self.doubt_until;
        let fresh = Process { born: time, needs_checking: !is_certain, ..Process::default() };
        match change {
            Change::Fork { pid, parent } => {
                let mut child = Process { ancestors: [parent, 0, 0], ..fresh };
                if let Some(known) = self.processes.get(&parent).map(|known| known.borrow()) {
                    child.ancestors = [parent, known.ancestors[0], known.ancestors[1]];
                    (child.is_followed, child.knows_descent) =
                        (known.is_followed, known.knows_descent);
                    if is_certain && known.knows_mappings {
                        (child.mappings, child.knows_mappings) = (known.mappings.clone(), true);
                    }
                }
                child.knows_descent |= is_certain && parent == std::process::id();
                self.insert(pid, child);
            }
            Change::Exec { pid } => {
                let mut next = Process { knows_mappings: is_certain, ..fresh };
                if let Some(old) = self.processes.get(&pid).map(|old| old.borrow()) {
                    (next.ancestors, next.knows_descent) = (old.ancestors, old.knows_descent);
                    next.former_exec_id = old.sampled.as_ref().map(|it| it.task.exec_id);
                    // Until its exec, a command is a copy of the daemon.
                    next.is_followed = old.is_followed || old.ancestors[0] == std::process::id();
                }
                self.insert(pid, next);
            }
            Change::Map { pid, region } => {
                let Some(mut process) = self.processes.get(&pid).map(|it| it.borrow_mut()) else {
                    return;
                };
                Rc::make_mut(&mut process.mappings).add(region, time);
                if process.mappings.is_overfull() {
                    (process.mappings, process.knows_mappings) = Default::default();
                }
            }
            Change::Exit { pid } => self.exits.push_back((time, pid)),
            Change::Lost { until } => self.doubt(until),
            Change::KernelCode { .. } => {}
        }
    }

    fn insert(&mut self, pid: u32, process: Process) {
        if self.processes.len() < MAX_PROCESSES || process.is_followed {
            self.processes.insert(pid, Rc::new(RefCell::new(process)));
        } else {
            self.processes.remove(&pid);
        }
    }

    /// Each process is read from `/proc` again at its next sample.
    fn doubt(&mut self, until: u64) {
        self.doubt_until = self.doubt_until.max(until);
        for mut process in self.processes.values().map(|it| it.borrow_mut()) {
            (process.knows_mappings, process.needs_checking) = (false, true);
            process.knows_descent = process.is_followed;
            match &mut process.sampled {
                Some(sampled) => sampled.forget_asking(),
                // With no sample to compare, a missed exec would go unnoticed.
                None => process.mappings = Rc::default(),
            }
        }
    }

    /// The process that a sample belongs to.
    pub fn sampled(&mut self, header: &SampleHeader) -> Shared {
        let (task, time) = (&header.task, header.time);
        let key = if task.ids.local_pid == 0 { task.ids.pid | OUTSIDE } else { task.ids.local_pid };
        let unknown = Process { born: time, needs_checking: true, ..Process::default() };
        let shared = self.processes.entry(key).or_insert_with(|| {
            let is_watched = key & OUTSIDE == 0 && task.mount_namespace != 0;
            Rc::new(RefCell::new(Process {
                born: time,
                needs_checking: !is_watched,
                ..Process::default()
            }))
        });
        let mut process = shared.borrow_mut();
        if let Some(known) =
            process.sampled.as_ref().map(|sampled| (sampled.task.start_time, sampled.task.exec_id))
            && known != (task.start_time, task.exec_id)
        {
            let is_same_process = known.0 == task.start_time;
            if is_same_process
                && process.was_bound_in_exec
                && process.knows_mappings
                && key & OUTSIDE == 0
            {
                process.sampled = None;
            } else {
                let next =
                    Process { is_followed: is_same_process && process.is_followed, ..unknown };
                drop(process);
                *shared = Rc::new(RefCell::new(next));
                process = shared.borrow_mut();
            }
        }
        let is_in_exec = arch::is_in_exec(&header.registers);
        match &mut process.sampled {
            Some(sampled) => sampled.see(task, time, is_in_exec),
            None => {
                // With the former program's id, its name and labels would replace that one's.
                let may_have_former_count = process.former_exec_id == Some(task.exec_id)
                    || is_in_exec && task.start_stack == 0;
                let seed = if may_have_former_count { self.boot ^ time } else { self.boot };
                process.sampled = Some(Box::new(Sampled::new(task, time, seed)));
                process.was_bound_in_exec = true;
            }
        }
        process.was_bound_in_exec &= is_in_exec;
        shared.clone()
    }

    /// Forgets processes that have ended, and says whether there were any.
    pub fn sweep(&mut self, now: u64) -> bool {
        let before = self.processes.len();
        while let Some((time, pid)) = self.exits.pop_front_if(|(time, _)| *time + EXIT_GRACE < now)
        {
            // The PID may have been taken again since, and other threads may outlive the main one.
            let is_over = self.processes.get(&pid).is_some_and(|process| {
                let mut process = process.borrow_mut();
                let is_same = process.born <= time;
                process.needs_checking |= is_same;
                is_same
                    && process
                        .sampled
                        .as_ref()
                        .is_none_or(|it| it.last_seen < time + EXIT_GRACE / 2)
            });
            if is_over {
                self.processes.remove(&pid);
            }
        }
        if now > self.checked_at + CHECK_INTERVAL {
            self.checked_at = now;
            self.processes
                .retain(|&key, process| process.borrow().is_worth_keeping(key, now, IDLE_LIFE));
            self.processes.shrink_to(2 * self.processes.len());
            self.exits.shrink_to(2 * self.exits.len());
        }
        self.processes.len() < before
    }

    /// Forgets the processes that are at rest, and with them their binaries.
    pub fn shed(&mut self, now: u64) {
        self.processes.retain(|&key, it| it.borrow().is_worth_keeping(key, now, CHECK_INTERVAL));
    }
}

impl Process {
    fn is_worth_keeping(&self, key: u32, now: u64, life: u64) -> bool {
        let Some(sampled) = &self.sampled else {
            let exists = || {
                rustix::process::Pid::from_raw(key as i32).is_some_and(|pid| {
                    rustix::process::test_kill_process(pid) != Err(rustix::io::Errno::SRCH)
                })
            };
            return (self.is_followed || now < self.born + life)
                && (!self.needs_checking || exists());
        };
        let idle = now.saturating_sub(sampled.last_seen);
        // If its PID has passed to another, that one's first sample says so.
        let is_running = || ProcDir::open(sampled.task.ids.pid).is_ok_and(|it| it.is_running());
        // Names that a runtime gave are too dear to ask for twice.
        let is_dear = self.is_followed || sampled.jit.is_some();
        (is_dear || idle < life) && (!self.needs_checking || idle < CHECK_INTERVAL || is_running())
    }
}

#[test]
fn no_sample_within_an_exec_changes_the_program_before() {
    let sample = |time, name: u8, exec_id, start_stack, orig_ax| {
        let mut header = SampleHeader { time, ..Default::default() };
        (header.task.ids.pid, header.task.ids.local_pid, header.task.process_name[0]) =
            (7, 7, name);
        (header.task.exec_id, header.task.start_stack) = (exec_id, start_stack);
        header.registers.orig_ax = orig_ax;
        header
    };
    let about = |table: &mut Table, header| {
        table.sampled(&header).borrow().sampled.as_ref().unwrap().about.clone()
    };
    let mut table = Table::new();
    let before = about(&mut table, sample(1, b'a', 0, 100, 0));
    let renamed = about(&mut table, sample(2, b'b', 0, 0, 59));
    assert_eq!((renamed.id, &*renamed.name), (before.id, "a"));

    // The sampler keeps its old start of the stack if the name stays the same.
    for (is_forgotten, name, start_stack) in [(false, b'b', 0), (true, b'b', 0), (false, b'a', 100)]
    {
        let mut table = Table::new();
        if !is_forgotten {
            assert_eq!(about(&mut table, sample(1, b'a', 0, 100, 0)).id, before.id);
        }
        table.apply(2, Change::Exec { pid: 7 });
        assert_ne!(about(&mut table, sample(3, name, 0, start_stack, 59)).id, before.id);
        assert_ne!(about(&mut table, sample(4, name, 1, 200, 0)).id, before.id);
    }
}
