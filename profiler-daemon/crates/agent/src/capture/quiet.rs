//! Tells when so little is sampled that the daemon can sleep from one commit to the next.

use sys::SECOND;

/// About six samples of the kernel.
const MOST_BYTES_PER_SECOND: u64 = 16 << 10;
/// A long sleep ends when the ring holds this much, so a burst of work is seen no later than usual.
pub const WAKE_BYTES: u32 = 64 << 10;

#[derive(Default)]
pub struct Quiet {
    /// Whether the sampler has `WAKE_BYTES`.
    pub is_set: bool,
    bytes: u64,
    since: u64,
}

impl Quiet {
    pub fn add_entry(&mut self, bytes: usize) {
        self.bytes += bytes as u64;
    }

    /// Whether the time since the last call was quiet.
    pub fn take(&mut self, now: u64) -> bool {
        let elapsed = now - std::mem::replace(&mut self.since, now);
        std::mem::take(&mut self.bytes) <= elapsed / (SECOND / MOST_BYTES_PER_SECOND)
    }
}
