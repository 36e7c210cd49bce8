//! Looks for debug files that are installed after their binary has been loaded.
//!
//! Only binaries that are being sampled are looked at, and one job does all of them. A file system
//! that hangs takes that job's thread, and the next job goes on with the rest.

use std::{
    cell::Cell,
    collections::VecDeque,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
};

use binaries::DebugFileCheck;
use sys::{Job, Root, SECOND, Workers, lock};

const INTERVAL: u64 = 5 * SECOND;

struct Check {
    check: Arc<DebugFileCheck>,
    has_changed: AtomicBool,
}

/// Belongs to one mapped file.
pub struct DebugFileWatch {
    /// The queue holds a second reference while a check is under way.
    check: Arc<Check>,
    /// Counts intervals, so that all checks fall into the same second.
    checked_in: Cell<u64>,
}

impl DebugFileWatch {
    pub fn new(check: DebugFileCheck, now: u64) -> Self {
        Self::of_shared(Arc::new(check), now)
    }

    /// For another mapping of the same file.
    pub fn copy(&self, now: u64) -> Self {
        Self::of_shared(self.check.check.clone(), now)
    }

    fn of_shared(check: Arc<DebugFileCheck>, now: u64) -> Self {
        let check = Arc::new(Check { check, has_changed: false.into() });
        Self { check, checked_in: (now / INTERVAL).into() }
    }

    /// Says once that the binary should be loaded again.
    pub fn take_change(&self) -> bool {
        let has_changed = &self.check.has_changed;
        has_changed.load(Ordering::Relaxed) && has_changed.swap(false, Ordering::Relaxed)
    }
}

type Queue = VecDeque<(Arc<Check>, Arc<Root>)>;

#[derive(Default)]
pub struct DebugFiles {
    queue: Arc<Mutex<Queue>>,
    job: Option<Job<()>>,
}

impl DebugFiles {
    /// For a file that a sample from `time` has passed through.
    pub fn note_use(&self, watch: &DebugFileWatch, root: &Arc<Root>, time: u64) {
        if watch.checked_in.get() < time / INTERVAL && Arc::strong_count(&watch.check) == 1 {
            watch.checked_in.set(time / INTERVAL);
            lock(&self.queue).push_back((watch.check.clone(), root.clone()));
        }
    }

    /// Call this about once a second.
    pub fn start_checks(&mut self, workers: &Workers) {
        if lock(&self.queue).is_empty() {
            return;
        }
        let queue = self.queue.clone();
        self.job = Some(workers.run(move || {
            let next = || lock(&queue).pop_front();
            while let Some((check, root)) = next() {
                check.has_changed.store(check.check.has_changed(&root), Ordering::Relaxed);
            }
        }));
    }
}
