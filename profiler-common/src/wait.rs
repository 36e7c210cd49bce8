//! Records of time off a CPU. `docs/thread-time.md` explains how they add up.
//!
//! A thread has a key of its own for each program that it runs. The key's lowest byte is the
//! `shard_key` of its process.

use crate::{MAX_CHAIN_FRAMES, SampleHeader};

/// Why a thread is off its CPU.
pub mod state {
    pub const SLEEPING: u32 = 1;
    pub const UNINTERRUPTIBLE: u32 = 2;
    pub const RUNNABLE: u32 = 3;
}

/// The `chance` of a wait whose stack is sure to be copied.
pub const CERTAIN: u32 = 1 << 24;
/// Up to 33 µs, 262 µs, 2 ms, 17 ms, 134 ms, 1.1 s, and longer.
pub const LENGTHS: usize = 7;
/// A class holds the waits of one state that are of about one length.
pub const CLASSES: usize = 3 * LENGTHS;

#[inline(always)]
pub const fn class(state: u32, nanos: u64) -> usize {
    // Without branches, which the verifier would follow one by one.
    let (mut length, mut edge) = (0, 0);
    while edge < LENGTHS - 1 {
        length += ((nanos >> (15 + 3 * edge)).wrapping_neg() >> 63) as usize;
        edge += 1;
    }
    (state as usize).wrapping_sub(1).wrapping_mul(LENGTHS).wrapping_add(length)
}

/// The wait that a stack belongs to. All zero in a sample of CPU time.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Start {
    pub thread: u64,
    pub since: u64,
    pub state: u32,
    /// How likely it was that the stack would be copied at the switch.
    pub chance: u32,
}

/// Sent when a wait that has a `Start` is over. From `woke` on, the thread waited for a CPU.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct End {
    pub thread: u64,
    pub since: u64,
    pub woke: u64,
    pub until: u64,
    pub state: u64,
}

/// The sum of all those waits of a thread that had no `End`. Sweeps report it, and it is sent through
/// the ring when the thread exits or starts another program.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub thread: u64,
    /// When the current wait began or the thread exited. Zero while it runs.
    pub since: u64,
    /// The waits that were added after the last sweep lie between these two times.
    pub from: u64,
    pub until: u64,
    /// The time waited in each class. These only grow, so the sweep never has to write them.
    pub nanos: [u64; CLASSES],
}

/// What the daemon asks of the next sweep.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct SweepOptions {
    /// Younger waits are left alone.
    pub min_age: u64,
    /// Whether to report every thread, and not only those that have changed.
    pub is_full: u64,
}

/// What a sweep says of one thread. It is cut to `len`: before `header` unless the daemon is to read
/// the stack, and otherwise after the frames of the chain.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Report {
    pub len: u64,
    pub totals: Totals,
    pub header: SampleHeader,
    pub kernel_chain: [[u8; 8]; MAX_CHAIN_FRAMES],
}
