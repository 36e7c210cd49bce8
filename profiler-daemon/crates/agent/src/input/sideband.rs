//! Side-band records: what perf tells of processes and their code, beside the samples.

use sys::Region;

#[derive(Clone)]
pub struct Record {
    pub time: u64,
    pub change: Change,
}

/// Process ids are those of the daemon's own PID namespace.
#[derive(Clone)]
pub enum Change {
    Fork {
        pid: u32,
        parent: u32,
        by_main_thread: bool,
    },
    Exec {
        pid: u32,
    },
    /// The main thread ended, which is nearly always the end of the process.
    Exit {
        pid: u32,
    },
    /// `pid` is zero for a process outside that namespace.
    Map {
        pid: u32,
        region: Region,
    },
    /// A BPF program or trampoline was loaded or, with no name, unloaded.
    KernelCode {
        start: u64,
        len: u64,
        name: Option<String>,
    },
    /// Records from now to `until` may be missing.
    Lost {
        until: u64,
    },
}
