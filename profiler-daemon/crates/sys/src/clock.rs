//! The clock of samples and side-band records, which runs on through a suspend.

use rustix::time::{ClockId, clock_gettime};

pub const SECOND: u64 = 1_000_000_000;
pub const MILLISECOND: u64 = 1_000_000;

#[derive(Clone, Copy)]
pub struct Clock {
    /// A time namespace shifts the clock for us, but not for BPF or perf.
    namespace_offset: i64,
}

impl Clock {
    pub fn new() -> Self {
        let offsets = std::fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
        let offset = offsets.lines().find_map(|line| {
            let mut words =
                line.strip_prefix("boottime")?.split_whitespace().map(str::parse::<i64>);
            Some(words.next()?.ok()? * 1_000_000_000 + words.next()?.ok()?)
        });
        Self { namespace_offset: offset.unwrap_or(0) }
    }

    /// Nanoseconds since boot.
    pub fn now(self) -> u64 {
        (nanos(ClockId::Boottime) - self.namespace_offset) as u64
    }

    /// The CPU time that the calling thread has used.
    pub fn thread_time() -> u64 {
        nanos(ClockId::ThreadCPUTime) as u64
    }

    /// Add this to a time since boot to get Unix nanoseconds. It moves when the clock is set.
    pub fn unix_offset(self) -> i64 {
        nanos(ClockId::Realtime) - self.now() as i64
    }

    /// Add this to a time of `CLOCK_MONOTONIC`, which stops in a suspend, to get the time since boot.
    pub fn monotonic_offset(self) -> i64 {
        self.now() as i64 - nanos(ClockId::Monotonic)
    }

    /// The inverse of `ticks`, to within one.
    pub fn since_boot(self, ticks: u64) -> u64 {
        (ticks * (1_000_000_000 / procfs::ticks_per_second()))
            .wrapping_add_signed(-self.namespace_offset)
    }

    /// A time since boot as `/proc/PID/stat` would show it to us.
    pub fn ticks(self, time: u64) -> u64 {
        time.wrapping_add_signed(self.namespace_offset)
            / (1_000_000_000 / procfs::ticks_per_second())
    }
}

fn nanos(clock: ClockId) -> i64 {
    let time = clock_gettime(clock);
    time.tv_sec * 1_000_000_000 + time.tv_nsec
}
