//! The process and the thread that a sample belongs to.

use std::collections::BTreeMap;

use crate::hash::keyed_hash;

pub type Labels = BTreeMap<String, String>;

/// Keys of `Labels`.
pub mod label {
    pub const CONTAINER_ID: &str = "container_id";
    pub const CONTAINER_NAME: &str = "container_name";
    pub const POD_ID: &str = "pod_id";
    pub const POD_NAME: &str = "pod_name";
    pub const NAMESPACE: &str = "namespace";
    pub const UNIT: &str = "unit";
    /// What an interpreter or virtual machine runs.
    pub const APP: &str = "app";
    pub const HOST: &str = "host";
    /// The labels that differ between the processes of a host. All others describe the host.
    pub const OF_PROCESSES: [&str; 7] =
        [CONTAINER_ID, CONTAINER_NAME, POD_ID, POD_NAME, NAMESPACE, UNIT, APP];
}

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
