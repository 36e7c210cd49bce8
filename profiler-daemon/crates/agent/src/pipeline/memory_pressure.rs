//! When caches have to go, since memory is short.

use bytesize::ByteSize;
use sys::{SECOND, memory};

/// Filling the caches again takes CPU time.
const INTERVAL: u64 = 5 * SECOND;
const LOG_INTERVAL: u64 = 600 * SECOND;

#[derive(Default)]
pub struct MemoryPressure {
    /// An idle daemon does not grow, and so does not look.
    pub has_worked: bool,
    next_at: u64,
    next_log_at: u64,
}

impl MemoryPressure {
    pub fn must_shed(&mut self, now: u64) -> bool {
        if now < self.next_at || !std::mem::take(&mut self.has_worked) || !memory::is_short() {
            return false;
        }
        self.next_at = now + INTERVAL;
        if let Some(limit) = memory::limit().filter(|_| now >= self.next_log_at).map(ByteSize) {
            self.next_log_at = now + LOG_INTERVAL;
            tracing::warn!(
                "memory is short under the cgroup's limit of {limit}, so caches are dropped and \
                 large binaries go unnamed; raise the limit"
            );
        }
        true
    }
}
