//! The memory for names of generated code, which all processes share.

use std::sync::atomic::{AtomicUsize, Ordering};

use sys::memory;

const MAX_TOTAL_BYTES: usize = 512 << 20;

static TOTAL_BYTES: AtomicUsize = AtomicUsize::new(0);

/// What one collection of names has taken. It is given back when this is dropped.
pub struct Share {
    bytes: usize,
    max_bytes: usize,
}

impl Share {
    pub fn new(max_bytes: usize) -> Self {
        Self { bytes: 0, max_bytes }
    }

    /// No share may grow larger than what is left, so a few large ones cannot shut out all others.
    #[must_use]
    pub fn grow(&mut self, bytes: usize) -> bool {
        let total = TOTAL_BYTES.load(Ordering::Relaxed);
        let left = MAX_TOTAL_BYTES.saturating_sub(total);
        let has_room =
            self.bytes + bytes <= self.max_bytes.min(left) && memory::may_grow(total, bytes);
        if has_room {
            self.bytes += bytes;
            TOTAL_BYTES.fetch_add(bytes, Ordering::Relaxed);
        }
        has_room
    }

    pub fn shrink(&mut self, bytes: usize) {
        self.bytes -= bytes;
        TOTAL_BYTES.fetch_sub(bytes, Ordering::Relaxed);
    }

    pub fn clear(&mut self) {
        self.shrink(self.bytes);
    }

    #[cfg(test)]
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.clear();
    }
}
