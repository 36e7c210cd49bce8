//! The process that a runtime works on, and the ways in which it may reach that process.

use std::sync::Arc;

use sys::{Clock, Job, ProcDir, ProcFs, Root, SECOND, Workers};

/// A runtime that is still starting can crash when it is contacted.
const STARTUP_TIME: u64 = 3 * SECOND;

/// Counts the threads that talk to a runtime, so that their number can be limited and the daemon
/// can wait for them to close.
#[derive(Default)]
pub struct Sessions(Arc<()>);

impl Sessions {
    /// The session counts until the result is dropped.
    pub(crate) fn open(&self) -> impl Send + use<> {
        self.0.clone()
    }

    pub fn count(&self) -> usize {
        Arc::strong_count(&self.0) - 1
    }
}

/// What is the same for all targets.
#[derive(Clone)]
pub struct Host {
    pub clock: Clock,
    pub proc_fs: ProcFs,
    pub workers: Workers,
    pub sessions: Arc<Sessions>,
}

#[derive(Clone)]
pub struct Target {
    pub host: Host,
    pub pid: u32,
    /// In the process's own PID namespace.
    pub ns_pid: u32,
    /// In the daemon's PID namespace, or zero if the process is outside it.
    pub local_pid: u32,
    /// On the clock of samples.
    pub start_time: u64,
    pub root: Arc<Root>,
    /// Its user ids: real, effective, saved and that for files.
    pub owners: Vec<u32>,
}

impl Target {
    /// One at a time, or a process whose memory hangs would take a worker for each sample. It starts
    /// when the pipeline has been through the samples that it has.
    pub(crate) fn run_later<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Job<T> {
        self.host.workers.run_later(Some(self.start_time ^ u64::from(self.pid)), work)
    }

    /// `None` once the process has ended. This can block.
    pub(crate) fn folder(&self) -> Option<ProcDir> {
        let start_ticks = self.host.clock.ticks(self.start_time);
        self.host.proc_fs.same_process(self.pid, start_ticks).map(|(folder, _)| folder)
    }

    pub(crate) fn now(&self) -> u64 {
        self.host.clock.now()
    }

    /// The earliest time at which it is safe to contact the process.
    pub(crate) fn is_old_enough_at(&self) -> u64 {
        self.start_time + STARTUP_TIME
    }

    /// In Unix nanoseconds, for comparing with the times of files.
    pub(crate) fn unix_start_time(&self) -> i64 {
        self.start_time as i64 + self.host.clock.unix_offset()
    }
}
