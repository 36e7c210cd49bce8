//! Makes up for the ticks that a thread misses if its turns on a CPU are very short.
//!
//! A timer's interrupt comes late, most of all in a virtual machine. The interrupt that wakes a thread
//! then also serves the tick that was due in the first microseconds of its turn, and finds the CPU
//! idle. With thread time, the switches tell exactly how long the starts of its turns were in all. So
//! the samples that do land there can stand for those that are missing.

use aya_ebpf::helpers::generated::bpf_ktime_get_boot_ns;

/// The part of a turn that counts as its start, in nanoseconds.
const START: u64 = 100_000;
/// So that no one stack gets all that has been missed so far.
const MOST_PER_SAMPLE: u64 = 7;
/// More are given up, or they would be made up long after, when the thread does something else.
const MOST_BEHIND: u64 = 64;

/// Time on a CPU, and the ticks that its samples stand for.
#[repr(C)]
struct Account {
    nanos: u64,
    ticks: u64,
}

/// Only the thread's own CPU touches this, and a tick cannot interrupt a switch.
#[repr(C)]
pub struct Turns {
    /// When the latest began, or zero.
    pub began: u64,
    starts: Account,
    /// Ticks can fall in step with the turns, and then miss their starts with no time lost.
    whole: Account,
    /// Whether more ticks were ever missed than chance explains. From then on all are made up.
    is_undersampled: u64,
}

impl Turns {
    #[inline(always)]
    pub fn end(&mut self, now: u64) {
        if self.began != 0 {
            let length = now.saturating_sub(self.began);
            self.starts.nanos += length.min(START);
            self.whole.nanos += length;
        }
    }

    /// Counts a tick, and gives how many more it is to stand for.
    #[inline(always)]
    pub fn tick(&mut self, period: u64) -> u8 {
        // SAFETY: the helper takes no arguments and cannot fail.
        let elapsed = unsafe { bpf_ktime_get_boot_ns() }.wrapping_sub(self.began);
        self.whole.ticks += 1;
        if elapsed > START {
            return 0;
        }
        self.starts.ticks += 1;
        let due = |account: &Account| (account.nanos + elapsed) / period.max(1);
        let behind = |account: &Account| due(account).saturating_sub(account.ticks);
        let behind = behind(&self.starts).min(behind(&self.whole));
        // That is two standard deviations. Without the test, every thread would gain a little time.
        if behind.wrapping_mul(behind) > 4 * due(&self.starts) {
            self.is_undersampled = 1;
        }
        if self.is_undersampled == 0 {
            return 0;
        }
        let missed = behind.min(MOST_PER_SAMPLE);
        let settled = missed + behind.saturating_sub(MOST_BEHIND);
        self.starts.ticks += settled;
        self.whole.ticks += settled;
        missed as u8
    }
}
