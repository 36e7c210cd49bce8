use profiler_common::wait::{CERTAIN, End, Ledger, Start, class, state::SLEEPING};
use sys::{MILLISECOND, SECOND};

use super::ledgers::Ledgers;
use crate::capture::Reach;

const NO_SWEEPS: Reach = Reach { min_age: u64::MAX, interval: SECOND };

/// One thread, as the sampler would report it. A stack is a letter.
struct Sampler {
    ledgers: Ledgers<char>,
    ledger: Ledger,
    now: u64,
}

impl Sampler {
    fn new() -> Self {
        let ledger = Ledger { thread: 1, from: 1, ..Ledger::default() };
        Self { ledgers: Ledgers::new(MILLISECOND), ledger, now: 1 }
    }

    fn begin(&mut self, stack: char, chance: u32) -> u64 {
        self.ledgers.begin(Start { thread: 1, since: self.now, state: SLEEPING, chance }, stack);
        self.now
    }

    fn wait(&mut self, stack: char, nanos: u64, chance: u32) {
        let die = xxhash_rust::xxh3::xxh3_64(&self.now.to_le_bytes()) % u64::from(CERTAIN);
        let since = (die < chance.into()).then(|| self.begin(stack, chance));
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
                self.ledgers.end(end, NO_SWEEPS, |_| true);
            }
            None => self.ledger.totals[class(SLEEPING, nanos)] += nanos,
        }
    }

    fn sweep(&mut self) {
        self.ledger.until = self.now;
        self.ledgers.read(&self.ledger, self.now);
        self.ledgers.settle(Some(self.now));
        self.ledger.from = self.now;
    }

    /// `None` asks for the time that got no stack.
    fn time_of(&self, stack: Option<char>) -> u64 {
        let stretches = self.ledgers.output.stretches.iter();
        stretches.filter(|it| it.is_sampled.then_some(it.stack) == stack).map(|it| it.nanos).sum()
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
    sampler.ledgers.open_waits().for_each(|open| open.is_stored = true);
    sampler.wait('a', 20 * SECOND, 0);
    sampler.sweep();
    sampler.ledgers.close(sampler.now);
    assert_eq!(sampler.ledgers.output.ends, [(1, sampler.now)]);
    assert!(sampler.ledgers.output.stretches.is_empty());
}

#[test]
fn a_census_ends_the_waits_of_threads_that_are_gone() {
    let mut sampler = Sampler::new();
    sampler.begin('a', CERTAIN);
    sampler.ledgers.take_census(SECOND);
    assert_eq!(sampler.ledgers.open_waits().count(), 0);
}
