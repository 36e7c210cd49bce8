//! One program in one process. An exec starts a new one.

use std::{cell::RefCell, rc::Rc, sync::Arc};

use super::{mappings::Mappings, sampled::Sampled};

/// A sample that waits keeps its process alive past an exec or an exit.
pub type SharedProcess = Rc<RefCell<Process>>;

#[derive(Default)]
pub struct Process {
    pub mappings: Mappings,
    /// If not, `/proc` is read at its next sample.
    pub knows_mappings: bool,
    /// Whether it descends from a command that the daemon ran.
    pub is_followed: bool,
    /// `None` until its first sample.
    pub sampled: Option<Box<Sampled>>,
    /// Whether `is_followed` is certain.
    pub(super) knows_descent: bool,
    /// The daemon has forked it to run a command.
    pub(super) is_our_command: bool,
    /// Nearest first, in the daemon's PID namespace, and zero where unknown.
    pub(super) ancestors: [u32; 3],
    /// The time of its fork or exec, or else of its first sample.
    pub(super) born: u64,
    /// Its exit may go unreported, so `/proc` is asked from time to time.
    pub(super) needs_checking: bool,
    /// Whether all its samples so far were taken within an exec, and so may have the former
    /// program's count of execs.
    pub(super) was_sampled_only_in_exec: bool,
    /// That of the program before, if it is known.
    pub(super) former_exec_id: Option<u64>,
    /// What the sink was told of a first sample within an exec. If the next program has the same
    /// name, that sample was already its own, and it keeps the id.
    pub(super) seen_in_exec: Option<Arc<model::Process>>,
    /// For a process outside the daemon's PID namespace, whose records carry no PID: the time up to
    /// which all such records have been checked against its mappings.
    pub(super) checked_maps_until: u64,
}

impl Process {
    /// Whether side-band records have told its mappings and, if it is wanted, its descent.
    pub fn is_known_from_records(&self, wants_descent: bool) -> bool {
        let has_records = self.sampled.as_ref().is_some_and(|it| it.task.ids.local_pid != 0);
        has_records && self.knows_mappings && (self.knows_descent || !wants_descent)
    }
}
