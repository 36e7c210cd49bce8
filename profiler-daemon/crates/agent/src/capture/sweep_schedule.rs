//! How often to sweep, and which waits to take, so that a sweep's cost does not grow with the host.

use sys::{MILLISECOND, SECOND};

use crate::input::SweepCoverage;

/// A younger wait is likely to be over before its stack has been read.
const YOUNGEST: u64 = 2 * MILLISECOND;
const OLDEST: u64 = 30 * SECOND;
const READ_ALL_INTERVAL: u64 = SECOND;
/// Sweeps are this far apart, or further if they are expensive.
const SHORTEST_INTERVAL: u64 = 100 * MILLISECOND;
const LONGEST_INTERVAL: u64 = 5 * SECOND;
/// Sweeps may take this much CPU time in each period, which is about what one sample does.
const BUDGET: u64 = 20_000;

pub struct SweepSchedule {
    pub coverage: SweepCoverage,
    pub next_at: u64,
    period: u64,
    cpus: u64,
    swept_at: Option<u64>,
    read_all_at: u64,
}

impl SweepSchedule {
    pub fn new(period: u64, cpus: usize) -> Self {
        let coverage = SweepCoverage { min_age: YOUNGEST, interval: SHORTEST_INTERVAL };
        Self { coverage, next_at: 0, period, cpus: cpus as u64, swept_at: None, read_all_at: 0 }
    }

    /// After a sweep that took `cost` of CPU time, and asked for the stacks of `sleepers` threads.
    pub fn note_sweep(&mut self, now: u64, cost: u64, sleepers: u64) {
        let SweepCoverage { min_age, interval } = &mut self.coverage;
        // The first sweep meets every thread of the host, and says nothing of later ones.
        let Some(last) = self.swept_at.replace(now) else { return };
        let affordable = self.cpus * (now - last).max(*interval) / self.period / 2 + 1;
        if sleepers > affordable {
            *min_age = (2 * *min_age).min(OLDEST);
        } else if sleepers <= affordable / 4 {
            *min_age = (*min_age / 2).max(YOUNGEST);
        }

        // A sweep that met a burst of sleepers says little of what the next will cost.
        *interval = (cost.saturating_mul(self.period) / BUDGET)
            .min(2 * *interval)
            .clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL);
        // Uneven, so that no program's rhythm can lock on.
        let random = xxhash_rust::xxh3::xxh3_64(&now.to_ne_bytes());
        self.next_at = now + *interval * 3 / 4 + random % (*interval / 2);
    }

    /// A wait with no stack is in no result while it lasts, so a query is worth reading them all.
    /// A client that keeps asking gets that only now and then.
    pub fn min_age_for_query(&mut self, now: u64, is_forced: bool) -> u64 {
        if is_forced || now > self.read_all_at + READ_ALL_INTERVAL {
            self.read_all_at = now;
            return YOUNGEST;
        }
        self.coverage.min_age
    }
}

#[test]
fn expensive_sweeps_are_rare_and_many_sleepers_are_read_only_when_old() {
    let mut schedule = SweepSchedule::new(10 * MILLISECOND, 2);
    let mut settle = |cost, sleepers| {
        (0..20).for_each(|_| schedule.note_sweep(schedule.next_at.max(1), cost, sleepers));
        (schedule.coverage.interval, schedule.coverage.min_age)
    };
    assert_eq!(settle(6 * MILLISECOND, 10_000), (3 * SECOND, OLDEST));
    assert_eq!(settle(50_000, 1), (100 * MILLISECOND, YOUNGEST));
}
