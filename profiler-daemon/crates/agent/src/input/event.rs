//! Everything that a source can deliver. `docs/thread-time.md` explains the events about waits.

use profiler_common::wait;

use super::{
    sample::{OwnedSample, Sample},
    sideband::Record,
};

#[expect(clippy::large_enum_variant, reason = "an event is passed on at once, and never kept")]
pub enum Event<'a> {
    Sample(Sample<'a>),
    Sideband(Record),
    /// A thread that a sweep found waiting. Its stack is still to be read.
    Sleeper(OwnedSample),
    WaitEnd(wait::End, SweepCoverage),
    /// A thread's totals, with the time at which a sweep read them.
    WaitTotals(wait::Totals, u64),
    ThreadExit(wait::Totals),
    /// The totals of every thread that existed at this time have just been delivered.
    FullSweep(u64),
}

/// What decides whether a sweep catches a wait.
#[derive(Clone, Copy)]
pub struct SweepCoverage {
    /// Younger waits are passed over.
    pub min_age: u64,
    /// The time between sweeps.
    pub interval: u64,
}

impl SweepCoverage {
    /// How likely it is that a sweep comes while a wait of this length is old enough.
    pub fn chance(self, nanos: u64) -> f64 {
        (nanos.saturating_sub(self.min_age) as f64 / self.interval as f64).min(1.0)
    }
}
