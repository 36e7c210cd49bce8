//! Follows processes through fork, exec and exit, in time order with their samples.
//!
//! An exec swaps the memory, sets the name, sends its record and raises the count of execs, in this
//! order. A sample can land between any two.

use std::{cell::RefCell, collections::VecDeque, io, rc::Rc};

use binaries::arch;
use foldhash::HashMap;
use profiler_common::{SampleHeader, Task};
use runtimes::Registry;
use sys::{ProcFs, Region, SECOND};

use super::{
    entry::{Process, SharedProcess},
    mappings::Mappings,
    record_log::{LoggedMap, RecordLog},
    sampled::Sampled,
};
use crate::input::Change;

/// A process is still sampled while the kernel tears it down.
const EXIT_GRACE: u64 = SECOND / 2;
/// A process that has not been sampled for this long is forgotten, and read from `/proc` if need be.
const IDLE_LIFE: u64 = 300 * SECOND;
const CHECK_INTERVAL: u64 = 3 * SECOND;
/// For so long after its mappings were asked for, samples may wait for them, and need its records.
const LONGEST_READ: u64 = 15 * SECOND;
/// Beyond this many, processes are no longer followed before their first sample.
const MAX_PROCESSES: usize = 50_000;
/// Marks a key that is a PID in `/proc`, for a process outside the daemon's PID namespace.
const OUTSIDE: u32 = 1 << 31;

pub struct Table {
    pub log: RecordLog,
    /// By the PID that side-band records use.
    processes: HashMap<u32, SharedProcess>,
    /// The time and the PID of each exit that has not been acted on.
    exits: VecDeque<(u64, u32)>,
    checked_at: u64,
    /// Makes the ids of processes differ between boots.
    boot_hash: u64,
    proc_fs: ProcFs,
    registry: Registry,
}

impl Table {
    pub fn new(proc_fs: ProcFs, registry: Registry) -> Self {
        let boot_id = proc_fs.open("sys/kernel/random/boot_id").and_then(io::read_to_string);
        Self {
            log: RecordLog::default(),
            processes: HashMap::default(),
            exits: VecDeque::new(),
            checked_at: 0,
            boot_hash: xxhash_rust::xxh3::xxh3_64(boot_id.unwrap_or_default().as_bytes()),
            proc_fs,
            registry,
        }
    }

    pub fn apply(&mut self, time: u64, change: Change) {
        match change {
            Change::Fork { pid, parent, by_main_thread } => {
                self.fork(time, pid, parent, by_main_thread)
            }
            Change::Exec { pid } => self.exec(time, pid),
            Change::Map { pid, region } => self.map(time, pid, &region),
            Change::Exit { pid } => self.exits.push_back((time, pid)),
            Change::Lost { until } => self.lose_records(time, until.max(time)),
            Change::KernelCode { .. } => {}
        }
    }

    /// Whether no record from `time` on is known to be lost.
    fn is_certain(&self, time: u64) -> bool {
        !self.log.has_gap(time.saturating_sub(1), u64::MAX)
    }

    fn fork(&mut self, time: u64, pid: u32, parent_pid: u32, by_main_thread: bool) {
        let is_certain = self.is_certain(time);
        let mut child = Process {
            born: time,
            needs_checking: !is_certain,
            ancestors: [parent_pid, 0, 0],
            // Our other threads start only helpers.
            is_our_command: by_main_thread && parent_pid == self.proc_fs.own_local_pid(),
            ..Process::default()
        };
        if let Some(parent) = self.processes.get(&parent_pid).map(|parent| parent.borrow()) {
            child.ancestors = [parent_pid, parent.ancestors[0], parent.ancestors[1]];
            child.is_followed = parent.is_followed;
            child.knows_descent = parent.knows_descent;
            if is_certain && parent.knows_mappings {
                child.mappings = parent.mappings.clone();
                child.knows_mappings = true;
            }
        }
        child.knows_descent |= is_certain && parent_pid == self.proc_fs.own_local_pid();
        self.insert(pid, child);
    }

    fn exec(&mut self, time: u64, pid: u32) {
        let is_certain = self.is_certain(time);
        let mut next = Process {
            born: time,
            needs_checking: !is_certain,
            knows_mappings: is_certain,
            ..Process::default()
        };
        if let Some(old) = self.processes.get(&pid).map(|old| old.borrow()) {
            next.ancestors = old.ancestors;
            next.knows_descent = old.knows_descent;
            next.former_exec_id = old.sampled.as_ref().map(|sampled| sampled.task.exec_id);
            next.seen_in_exec = old.seen_in_exec.clone();
            // Until its exec, a command is a copy of the daemon.
            next.is_followed = old.is_followed || old.is_our_command;
        }
        self.insert(pid, next);
    }

    fn map(&mut self, time: u64, pid: u32, region: &Region) {
        self.log.add_map(LoggedMap {
            time,
            pid,
            addresses: region.start..region.end,
            inode: region.inode,
        });
        if let Some(mut process) = self.processes.get(&pid).map(|process| process.borrow_mut()) {
            let has_room = process.mappings.add(region, time, self.registry);
            process.knows_mappings &= has_room;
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
    fn lose_records(&mut self, from: u64, until: u64) {
        self.log.add_gap(from..until);
        for mut process in self.processes.values().map(|process| process.borrow_mut()) {
            process.knows_mappings = false;
            process.needs_checking = true;
            process.knows_descent = process.is_followed;
            match &mut process.sampled {
                Some(sampled) => sampled.asked_for_mappings.1 = 0,
                // With no sample to compare, a missed exec would go unnoticed.
                None => process.mappings = Mappings::default(),
            }
        }
    }

    /// The process that a sample belongs to.
    pub fn sampled(&mut self, header: &SampleHeader) -> SharedProcess {
        let SampleHeader { task, time, .. } = header;
        let is_outside = task.ids.local_pid == 0;
        let key = if is_outside { task.ids.pid | OUTSIDE } else { task.ids.local_pid };
        let unknown = |needs_checking, is_followed| {
            Rc::new(RefCell::new(Process {
                born: *time,
                needs_checking,
                is_followed,
                ..Process::default()
            }))
        };
        // A task with no mount namespace is exiting, and its record may have passed already.
        let may_miss_exit = is_outside || task.mount_namespace == 0;
        let shared = self.processes.entry(key).or_insert_with(|| unknown(may_miss_exit, false));

        let identity = shared.borrow().identity_of(task);
        match identity {
            Identity::Same => {}
            Identity::ExecCompleted => shared.borrow_mut().sampled = None,
            Identity::MissedExec => {
                let is_followed = shared.borrow().is_followed;
                *shared = unknown(true, is_followed);
            }
            Identity::ReusedPid => *shared = unknown(true, false),
        }
        let mut process = shared.borrow_mut();
        process.see(header, self.boot_hash);
        if is_outside {
            process.check_maps_without_pid(&self.log);
        }
        shared.clone()
    }

    /// Forgets processes that have ended, and says whether there were any.
    pub fn sweep(&mut self, now: u64) -> bool {
        let before = self.processes.len();
        while let Some((time, pid)) = self.exits.pop_front_if(|(time, _)| *time + EXIT_GRACE < now)
        {
            if self.processes.get(&pid).is_some_and(|process| process.borrow_mut().note_exit(time))
            {
                self.processes.remove(&pid);
            }
        }
        if now > self.checked_at + CHECK_INTERVAL {
            self.checked_at = now;
            self.forget_idle(now, IDLE_LIFE);
            self.processes.shrink_to(2 * self.processes.len());
            self.exits.shrink_to(2 * self.exits.len());
        }
        self.processes.len() < before
    }

    /// Forgets the processes that are at rest, and with them their binaries.
    pub fn shed(&mut self, now: u64) {
        self.forget_idle(now, CHECK_INTERVAL);
    }

    /// Forgets the processes that have had no sample for `life`, and those that ended unreported.
    fn forget_idle(&mut self, now: u64, life: u64) {
        let proc_fs = &self.proc_fs;
        self.processes.retain(|&key, process| {
            let process = process.borrow();
            let Some(sampled) = &process.sampled else {
                return (process.is_followed || now < process.born + life)
                    && (!process.needs_checking || proc_fs.local_process(key).is_some());
            };
            let idle = now.saturating_sub(sampled.last_seen);
            // If its PID has passed to another, that one's first sample says so.
            let is_running =
                || proc_fs.process(sampled.task.ids.pid).is_ok_and(|folder| folder.is_running());
            let is_being_read =
                sampled.inspection.is_some() && now < sampled.asked_for_mappings.0 + LONGEST_READ;
            // Names that a runtime gave cost too much to ask for twice.
            let must_stay = process.is_followed || sampled.runtimes.is_some() || is_being_read;
            (must_stay || idle < life)
                && (!process.needs_checking || idle < CHECK_INTERVAL || is_running())
        });
    }
}

/// How a sample's task relates to the table's entry for its PID.
enum Identity {
    Same,
    /// The entry is right, but its earlier samples still had the former count of execs.
    ExecCompleted,
    MissedExec,
    ReusedPid,
}

impl Process {
    fn identity_of(&self, task: &Task) -> Identity {
        let Some(known) = self.sampled.as_ref().map(|sampled| &sampled.task) else {
            return Identity::Same;
        };
        if known.start_time != task.start_time {
            Identity::ReusedPid
        } else if known.exec_id == task.exec_id {
            Identity::Same
        } else if self.was_sampled_only_in_exec && self.knows_mappings && task.ids.local_pid != 0 {
            Identity::ExecCompleted
        } else {
            Identity::MissedExec
        }
    }

    fn see(&mut self, header: &SampleHeader, boot_hash: u64) {
        let &SampleHeader { ref task, time, .. } = header;
        let is_in_exec = arch::is_in_exec(&header.registers);
        if let Some(sampled) = &mut self.sampled {
            sampled.see(task, time, is_in_exec);
            self.was_sampled_only_in_exec &= is_in_exec;
            self.seen_in_exec.take_if(|_| !is_in_exec);
            return;
        }
        // With the former program's id, its name and labels would replace that one's.
        let may_have_former_count =
            self.former_exec_id == Some(task.exec_id) || is_in_exec && task.start_stack == 0;
        let seed = if may_have_former_count { boot_hash ^ time } else { boot_hash };
        let mut sampled = Box::new(Sampled::new(task, time, seed));
        if let Some(seen) = self.seen_in_exec.take().filter(|it| it.name == sampled.about.name) {
            sampled.about = seen;
        }
        self.seen_in_exec = may_have_former_count.then(|| sampled.about.clone());
        self.sampled = Some(sampled);
        self.was_sampled_only_in_exec = is_in_exec;
    }

    /// Any record from outside the daemon's PID namespace may be this process's. Addresses are
    /// random, so one that overlaps its mappings nearly always is.
    fn check_maps_without_pid(&mut self, log: &RecordLog) {
        if self.checked_maps_until < log.maps_complete_since() {
            self.mappings = Mappings::default();
            self.knows_mappings = false;
            if let Some(sampled) = &mut self.sampled {
                sampled.asked_for_mappings.1 = 0;
            }
        }
        for map in log.maps_after(0, self.checked_maps_until) {
            self.mappings.apply_possible(map);
        }
        self.checked_maps_until = self.checked_maps_until.max(log.last_map_time());
    }

    /// The main thread of this PID exited at `time`. Says whether that was the end of this process:
    /// the PID may have been taken again since, and other threads may outlive the main one.
    fn note_exit(&mut self, time: u64) -> bool {
        if self.born > time {
            return false;
        }
        self.needs_checking = true;
        self.sampled.as_ref().is_none_or(|sampled| sampled.last_seen < time + EXIT_GRACE / 2)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    fn sample(time: u64, name: u8, exec_id: u64, start_stack: u64, in_exec: bool) -> SampleHeader {
        let mut header = SampleHeader { time, ..Default::default() };
        (header.task.ids.pid, header.task.ids.local_pid, header.task.process_name[0]) =
            (7, 7, name);
        (header.task.exec_id, header.task.start_stack) = (exec_id, start_stack);
        if in_exec {
            header.registers = arch::in_system_call_exec();
        }
        header
    }

    fn about(table: &mut Table, header: SampleHeader) -> Arc<model::Process> {
        table.sampled(&header).borrow().sampled.as_ref().unwrap().about.clone()
    }

    fn table() -> Table {
        Table::new(ProcFs::system(), Registry::BUILT_IN)
    }

    #[test]
    fn no_sample_within_an_exec_changes_the_program_before() {
        let mut first = table();
        let before = about(&mut first, sample(1, b'a', 0, 100, false));
        let renamed = about(&mut first, sample(2, b'b', 0, 0, true));
        assert_eq!((renamed.id, &*renamed.name), (before.id, "a"));

        // The sampler keeps its old start of the stack if the name stays the same.
        for (is_forgotten, name, start_stack) in
            [(false, b'b', 0), (true, b'b', 0), (false, b'a', 100)]
        {
            let mut table = table();
            if !is_forgotten {
                assert_eq!(about(&mut table, sample(1, b'a', 0, 100, false)).id, before.id);
            }
            table.apply(2, Change::Exec { pid: 7 });
            assert_ne!(about(&mut table, sample(3, name, 0, start_stack, true)).id, before.id);
            assert_ne!(about(&mut table, sample(4, name, 1, 200, false)).id, before.id);
        }
    }

    #[test]
    fn a_program_that_is_sampled_at_any_steps_of_its_exec_is_one_process() {
        // The steps: before the name is set, before the record, before the count, and after it.
        for steps in 0..16 {
            let mut table = table();
            let mut seen = vec![];
            for (step, (name, exec_id)) in (0..).zip([(b'a', 0), (b'b', 0), (b'b', 0), (b'b', 1)]) {
                if step == 2 {
                    table.apply(step, Change::Exec { pid: 7 });
                }
                if steps >> step & 1 == 1 {
                    seen.push(about(&mut table, sample(step + 1, name, exec_id, 0, true)));
                }
            }
            let program = about(&mut table, sample(5, b'b', 1, 200, false));
            for earlier in seen {
                assert_eq!(earlier.id == program.id, earlier.name == program.name, "{steps:04b}");
            }
        }
    }
}
