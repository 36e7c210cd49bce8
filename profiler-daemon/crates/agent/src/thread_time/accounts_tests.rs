use profiler_common::wait::{CERTAIN, End, Start, Totals, class, state::SLEEPING};
use sys::{MILLISECOND, SECOND};

use super::accounts::Accounts;
use crate::input::SweepCoverage;

const NO_SWEEPS: SweepCoverage = SweepCoverage { min_age: u64::MAX, interval: SECOND };

/// One thread, as the sampler would report it. A stack is a letter.
struct Sampler {
    accounts: Accounts<char>,
    totals: Totals,
    now: u64,
}

impl Sampler {
    fn new() -> Self {
        let totals = Totals { thread: 1, from: 1, ..Totals::default() };
        Self { accounts: Accounts::new(MILLISECOND), totals, now: 1 }
    }

    fn begin(&mut self, stack: char, chance: u32) -> u64 {
        self.accounts.begin(Start { thread: 1, since: self.now, state: SLEEPING, chance }, stack);
        self.now
    }

    fn wait(&mut self, stack: char, nanos: u64, chance: u32) {
        let random = xxhash_rust::xxh3::xxh3_64(&self.now.to_le_bytes()) % u64::from(CERTAIN);
        let since = (random < chance.into()).then(|| self.begin(stack, chance));
        self.now += nanos;
        match since {
            Some(since) => {
                let end = End {
                    thread: 1,
                    since,
                    woke: self.now,
                    until: self.now,
                    state: SLEEPING.into(),
                };
                self.accounts.end(end, NO_SWEEPS, |_| true);
            }
            None => self.totals.nanos[class(SLEEPING, nanos)] += nanos,
        }
    }

    fn sweep(&mut self) {
        self.totals.until = self.now;
        self.accounts.read(&self.totals, self.now);
        self.accounts.settle(Some(self.now));
        self.totals.from = self.now;
    }

    /// `None` asks for the time that got no stack.
    fn time_of(&self, stack: Option<char>) -> u64 {
        let intervals = self.accounts.output.intervals.iter();
        intervals.filter(|it| it.is_sampled.then_some(it.stack) == stack).map(|it| it.nanos).sum()
    }
}

#[test]
fn shares_follow_time_and_not_counts_or_chances() {
    let mut sampler = Sampler::new();
    for round in 1..=2_000_000 {
        // All are of one class.
        sampler.wait('a', 40_000, CERTAIN / 200);
        sampler.wait('b', 160_000, CERTAIN / 50);
        if round % 5_000 == 0 {
            sampler.sweep();
        }
    }
    let (a, b) = (sampler.time_of(Some('a')), sampler.time_of(Some('b')));
    assert_eq!(a + b, 400 * SECOND);
    assert!((a as f64 / (a + b) as f64 - 0.2).abs() < 0.006, "{a} and {b}");
}

#[test]
fn a_class_with_no_sample_borrows_no_stack() {
    let mut sampler = Sampler::new();
    (0..1000).for_each(|_| sampler.wait('a', 20_000, CERTAIN / 10));
    sampler.wait('b', 5 * MILLISECOND, 0);
    sampler.sweep();
    assert_eq!((sampler.time_of(Some('a')), sampler.time_of(None)), (20 * MILLISECOND, 0));
    sampler.now += 10 * SECOND;
    sampler.sweep();
    assert_eq!(sampler.time_of(None), 5 * MILLISECOND);
}

#[test]
fn a_long_wait_whose_end_was_lost_counts_once() {
    let mut sampler = Sampler::new();
    sampler.begin('a', CERTAIN);
    sampler.accounts.open_waits().for_each(|open| open.is_stored = true);
    sampler.wait('a', 20 * SECOND, 0);
    sampler.sweep();
    sampler.accounts.close(sampler.now);
    assert_eq!(sampler.accounts.output.ends, [(1, sampler.now)]);
    assert!(sampler.accounts.output.intervals.is_empty());
}

#[test]
fn a_full_sweep_ends_the_waits_of_threads_that_are_gone() {
    let mut sampler = Sampler::new();
    sampler.begin('a', CERTAIN);
    sampler.accounts.forget_threads_missing_at(SECOND);
    assert_eq!(sampler.accounts.open_waits().count(), 0);
}
