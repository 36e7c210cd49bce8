//! The process and the thread that a sample belongs to.

use std::collections::BTreeMap;

use crate::{hash::keyed_hash, label};

pub type Labels = BTreeMap<String, String>;

/// One program in one process: an exec starts a new one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Process {
    /// Tells this process from all others on its host, in any boot. A restart of the daemon keeps it.
    pub id: u64,
    pub pid: u32,
    /// The PID in its own namespace.
    pub ns_pid: u32,
    pub name: String,
    pub labels: Labels,
    /// What the user can do about frames that lack names or callers.
    pub advice: String,
}

impl Process {
    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }

    /// The labels that a user may mean by `key`: see `label::is_called`.
    pub fn labels_called<'a>(&'a self, key: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
        let called = self.labels.iter().filter(move |(stored, _)| label::is_called(stored, key));
        called.map(|(stored, value)| (stored.as_str(), value.as_str()))
    }

    /// Equal for the processes of one program: those with the same name and advice. A flame graph
    /// shows them as one. The key differs between runs of the profiler.
    pub fn program_key(&self) -> u64 {
        keyed_hash((&self.name, &self.advice))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Thread {
    pub tid: u32,
    /// The thread id in its own PID namespace.
    pub ns_tid: u32,
    pub name: String,
}
