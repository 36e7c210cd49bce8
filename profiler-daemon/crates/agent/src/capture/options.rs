//! What is sampled, and how often.

use sys::MILLISECOND;

#[derive(Clone, Copy)]
pub struct Options {
    /// Samples a second on each CPU.
    pub frequency: u32,
    /// The most bytes that are copied of one stack.
    pub stack_copy: u32,
    pub thread_time: bool,
}

impl Options {
    pub fn period_ns(self) -> u64 {
        1_000_000_000 / u64::from(self.frequency)
    }

    /// How often a CPU may copy the stack of a wait. Totals are exact at any rate, so a high one would
    /// mostly slow the threads that switch.
    pub(super) fn wait_period_ns(self) -> u64 {
        self.period_ns().max(5 * MILLISECOND)
    }
}
