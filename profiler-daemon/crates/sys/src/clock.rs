//! The clock of samples and side-band records: `CLOCK_BOOTTIME`, which runs on through a suspend.

use std::sync::atomic::{AtomicU64, Ordering};

use rustix::time::{ClockId, clock_gettime};

pub const SECOND: u64 = 1_000_000_000;
pub const MILLISECOND: u64 = 1_000_000;

#[derive(Clone, Copy)]
pub struct Clock {
    /// A time namespace shifts the clock for us, but not for BPF or perf.
    namespace_offset: i64,
    manual: Option<&'static ManualClock>,
}

/// A time that moves only when a test moves it.
pub struct ManualClock {
    now: AtomicU64,
    unix_offset: i64,
}

impl ManualClock {
    /// It is never freed, so that a `Clock` can be `Copy`.
    pub fn new(now: u64, unix_offset: i64) -> &'static Self {
        Box::leak(Box::new(Self { now: now.into(), unix_offset }))
    }

    pub fn clock(&'static self) -> Clock {
        Clock { namespace_offset: 0, manual: Some(self) }
    }

    pub fn advance_to(&self, time: u64) {
        self.now.fetch_max(time, Ordering::Relaxed);
    }
}

impl Clock {
    pub fn system() -> Self {
        let offsets = std::fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
        let offset = offsets.lines().find_map(|line| {
            let mut words =
                line.strip_prefix("boottime")?.split_whitespace().map(str::parse::<i64>);
            Some(words.next()?.ok()? * SECOND as i64 + words.next()?.ok()?)
        });
        Self { namespace_offset: offset.unwrap_or(0), manual: None }
    }

    /// Nanoseconds since boot.
    pub fn now(self) -> u64 {
        match self.manual {
            Some(manual) => manual.now.load(Ordering::Relaxed),
            None => (nanos(ClockId::Boottime) - self.namespace_offset) as u64,
        }
    }

    /// The CPU time that the calling thread has used.
    pub fn thread_time() -> u64 {
        nanos(ClockId::ThreadCPUTime) as u64
    }

    /// Add this to a time since boot to get Unix nanoseconds. It moves when the clock is set.
    pub fn unix_offset(self) -> i64 {
        match self.manual {
            Some(manual) => manual.unix_offset,
            None => nanos(ClockId::Realtime) - self.now() as i64,
        }
    }

    /// Add this to a time of `CLOCK_MONOTONIC`, which stops in a suspend, to get the time since boot.
    pub fn monotonic_offset(self) -> i64 {
        match self.manual {
            Some(_) => 0,
            None => self.now() as i64 - nanos(ClockId::Monotonic),
        }
    }

    /// The inverse of `ticks`, to within one tick.
    pub fn since_boot(self, ticks: u64) -> u64 {
        (ticks * (SECOND / procfs::ticks_per_second())).wrapping_add_signed(-self.namespace_offset)
    }

    /// A time since boot as `/proc/PID/stat` would show it to us.
    pub fn ticks(self, time: u64) -> u64 {
        time.wrapping_add_signed(self.namespace_offset) / (SECOND / procfs::ticks_per_second())
    }
}

fn nanos(clock: ClockId) -> i64 {
    let time = clock_gettime(clock);
    time.tv_sec * SECOND as i64 + time.tv_nsec
}
