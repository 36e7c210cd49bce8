//! Turns the sampler's records of waits into intervals of time with a stack.
//!
//! A wait whose stack was sampled becomes an interval as it is. All other waits are known only as
//! exact totals, for each thread and class of wait. Each total is shared among the sampled waits of
//! its class. A sampled wait stands for more unseen time the longer it was and the less likely it
//! was to be sampled, so its weight is its length times the odds against its being sampled.

use foldhash::HashMap;
use model::ThreadState;
use profiler_common::wait::{self, CERTAIN, CLASSES, End, LENGTHS, Start, Totals};
use sys::SECOND;

use crate::input::SweepCoverage;

/// How long a total waits for a sample of its class.
const SAMPLE_TIMEOUT: u64 = 5 * SECOND;

/// Times are on the clock of samples.
pub struct Interval<S> {
    pub stack: S,
    /// If not, `stack` tells only whose time this is.
    pub is_sampled: bool,
    pub state: ThreadState,
    pub from: u64,
    pub until: u64,
    /// The time spent waiting between the two.
    pub nanos: u64,
}

/// A sampled wait that has not ended.
pub struct OpenWait<S> {
    pub start: Start,
    pub stack: S,
    /// The store has it as a long wait, and needs only to hear of its end.
    pub is_stored: bool,
}

/// What is to be stored.
pub struct Output<S> {
    pub intervals: Vec<Interval<S>>,
    /// The thread and the end of each long wait that is over.
    pub ends: Vec<(u64, u64)>,
    /// Threads that exited before any of their waits was sampled. Their blocked time is lost.
    pub unknown_threads: u64,
}

struct Thread<S> {
    open: Option<OpenWait<S>>,
    /// Its latest stack, which tells which process it belongs to.
    latest: Option<S>,
    heard_at: u64,
    /// An idle thread needs none.
    balance: Option<Box<Balance<S>>>,
}

/// The part of a thread's totals that has yet to be shared out.
struct Balance<S> {
    /// As the sampler last reported them.
    totals: [u64; CLASSES],
    /// Time that has no stack yet. It is negative where a long wait was stored before the totals had it.
    owed: [i64; CLASSES],
    /// When the waits in `owed` were.
    span: Option<(u64, u64)>,
    /// The samples since the class was last settled, with the unseen time that each suggests.
    samples: Vec<(usize, f64, S)>,
    latest: [Option<S>; CLASSES],
}

/// `S` is a cheap handle to a stack.
pub struct Accounts<S> {
    threads: HashMap<u64, Thread<S>>,
    pub output: Output<S>,
    /// A thread that loses less than one sampling period is not counted as a loss.
    period: u64,
}

fn state_of(number: u32) -> ThreadState {
    ThreadState::try_from(number as i32).unwrap_or(ThreadState::Sleeping)
}

impl<S: Clone> Accounts<S> {
    pub fn new(period: u64) -> Self {
        let output = Output { intervals: vec![], ends: vec![], unknown_threads: 0 };
        Self { threads: HashMap::default(), output, period }
    }

    fn thread(&mut self, key: u64, now: u64) -> (&mut Thread<S>, &mut Output<S>) {
        let blank = || Thread { open: None, latest: None, heard_at: now, balance: None };
        let thread = self.threads.entry(key).or_insert_with(blank);
        thread.heard_at = thread.heard_at.max(now);
        (thread, &mut self.output)
    }

    pub fn begin(&mut self, start: Start, stack: S) {
        let (thread, output) = self.thread(start.thread, start.since);
        // A sweep can ask for a stack at the moment that the switch sends it.
        if thread.open.as_ref().is_some_and(|open| open.start.since >= start.since) {
            return;
        }
        thread.abandon(start.since, output);
        thread.latest = Some(stack.clone());
        thread.open = Some(OpenWait { start, stack, is_stored: false });
    }

    /// `is_sound` says whether the stack was read before the wait was over.
    pub fn end(&mut self, end: End, coverage: SweepCoverage, is_sound: impl FnOnce(&S) -> bool) {
        let End { thread: key, since, woke, until, state } = end;
        let (thread, output) = self.thread(key, until);
        let open = thread.open.take_if(|open| open.start.since == since);

        let parts = [(state as u32, since, woke), (wait::state::RUNNABLE, woke, until)];
        let parts = parts.into_iter().filter(|(_, from, until)| from < until);
        let Some(OpenWait { start, stack, is_stored }) =
            open.filter(|open| open.is_stored || is_sound(&open.stack))
        else {
            for (state, from, until) in parts {
                thread.balance().owe(wait::class(state, until - from), until - from, (from, until));
            }
            return;
        };

        let at_switch = f64::from(start.chance) / f64::from(CERTAIN);
        let chance = 1.0 - (1.0 - at_switch) * (1.0 - coverage.chance(until - since));
        let odds = 1.0 / chance.max(1.0 / f64::from(CERTAIN)) - 1.0;
        if is_stored {
            let ended = if start.state == wait::state::RUNNABLE { until } else { woke };
            output.ends.push((key, ended));
        }
        for (state, from, until) in parts {
            let stack = stack.clone();
            let nanos = until - from;
            thread.balance().add_sample(wait::class(state, nanos), nanos as f64 * odds, &stack);
            if !is_stored || state != start.state {
                let state = state_of(state);
                output.intervals.push(Interval {
                    stack,
                    is_sampled: true,
                    state,
                    from,
                    until,
                    nanos,
                });
            }
        }
    }

    /// All that the thread sent before `read_at` must have been handled.
    pub fn read(&mut self, totals: &Totals, read_at: u64) {
        let (thread, output) = self.thread(totals.thread, read_at);
        let is_over =
            |open: &OpenWait<S>| open.start.since < read_at && open.start.since != totals.since;
        if thread.open.as_ref().is_some_and(is_over) {
            thread.abandon(read_at, output);
        }
        for (class, &total) in totals.nanos.iter().enumerate().filter(|(_, total)| **total > 0) {
            let balance = thread.balance();
            let added = total.saturating_sub(balance.totals[class]);
            balance.totals[class] += added;
            balance.owe(class, added, (totals.from, totals.until));
        }
    }

    pub fn exit(&mut self, totals: &Totals) {
        self.read(totals, totals.since);
        if let Some(thread) = self.threads.remove(&totals.thread) {
            thread.finish(totals.since, self.period, &mut self.output);
        }
    }

    /// Forgets the threads that a full sweep at this time did not find.
    pub fn forget_threads_missing_at(&mut self, time: u64) {
        for (_, thread) in self.threads.extract_if(|_, thread| thread.heard_at < time) {
            thread.finish(time, self.period, &mut self.output);
        }
    }

    /// Shares out the totals. Without `now`, none is left to wait for a sample.
    pub fn settle(&mut self, now: Option<u64>) {
        let overdue = now.map_or(u64::MAX, |now| now.saturating_sub(SAMPLE_TIMEOUT));
        self.threads.values_mut().for_each(|thread| thread.settle(overdue, &mut self.output));
        self.threads.shrink_to(2 * self.threads.len());
    }

    pub fn open_waits(&mut self) -> impl Iterator<Item = &mut OpenWait<S>> {
        self.threads.values_mut().filter_map(|thread| thread.open.as_mut())
    }

    /// Ends every wait, since we will not hear more.
    pub fn close(&mut self, now: u64) {
        self.settle(None);
        for open in self.threads.drain().filter_map(|(_, thread)| thread.open) {
            match open.is_stored {
                true => self.output.ends.push((open.start.thread, now)),
                false => self.output.intervals.push(open.so_far(now)),
            }
        }
    }
}

impl<S: Clone> OpenWait<S> {
    pub fn so_far(&self, now: u64) -> Interval<S> {
        let from = self.start.since;
        let until = now.max(from);
        let stack = self.stack.clone();
        let state = state_of(self.start.state);
        Interval { stack, is_sampled: true, state, from, until, nanos: until - from }
    }
}

impl<S: Clone> Thread<S> {
    fn balance(&mut self) -> &mut Balance<S> {
        self.balance.get_or_insert_with(|| {
            Box::new(Balance {
                totals: [0; _],
                owed: [0; _],
                span: None,
                samples: vec![],
                latest: [const { None }; _],
            })
        })
    }

    fn finish(mut self, now: u64, period: u64, output: &mut Output<S>) {
        self.abandon(now, output);
        self.settle(u64::MAX, output);
        let left = self.balance.map_or(0, |balance| balance.owed.iter().sum());
        output.unknown_threads += u64::from(left >= period as i64);
    }

    /// The open wait is over, and its `End` found no room, so its time is in the totals.
    fn abandon(&mut self, now: u64, output: &mut Output<S>) {
        if let Some(OpenWait { start, .. }) = self.open.take().filter(|open| open.is_stored) {
            let stored = now.saturating_sub(start.since);
            output.ends.push((start.thread, now));
            self.balance().owed[wait::class(start.state, stored)] -= stored as i64;
        }
    }

    /// Time from before `overdue` goes out even if its class has no sample.
    fn settle(&mut self, overdue: u64, output: &mut Output<S>) {
        let (Some(balance), Some(whose)) = (&mut self.balance, &self.latest) else { return };
        let Some((from, until)) = balance.span.take() else { return };
        for class in 0..CLASSES {
            let Ok(owed @ 1..) = u64::try_from(balance.owed[class]) else { continue };
            let state = state_of((class / LENGTHS) as u32 + 1);
            // A sweep may have read the span between two of the sampler's writes.
            let from = from.min(until.saturating_sub(owed));
            let mut give = |stack: &S, is_sampled, nanos| {
                let stack = stack.clone();
                output.intervals.push(Interval { stack, is_sampled, state, from, until, nanos });
            };
            let samples: Vec<_> =
                balance.samples.extract_if(.., |sample| sample.0 == class).collect();
            let mut left = owed;
            let mut suggested: f64 = samples.iter().map(|(_, share, _)| share).sum();
            for (index, (_, share, stack)) in samples.iter().enumerate() {
                let part = if index + 1 == samples.len() { 1.0 } else { share / suggested };
                let nanos = left.min((left as f64 * part) as u64);
                give(stack, true, nanos);
                left -= nanos;
                suggested -= share;
            }
            match balance.stand_in(class, from < overdue) {
                _ if !samples.is_empty() => {}
                Some(stack) => give(stack, true, owed),
                None if from < overdue => give(whose, false, owed),
                None => {
                    balance.span = Some((from, until));
                    continue;
                }
            }
            balance.owed[class] = 0;
        }
    }
}

impl<S: Clone> Balance<S> {
    /// A class that owes nothing for long must not pile up samples.
    const MAX_SAMPLES: usize = 16_384;

    fn add_sample(&mut self, class: usize, suggested: f64, stack: &S) {
        if self.samples.len() >= Self::MAX_SAMPLES {
            self.samples.drain(..Self::MAX_SAMPLES / 2);
        }
        self.samples.extend((suggested > 0.0).then(|| (class, suggested, stack.clone())));
        self.latest[class] = Some(stack.clone());
    }

    fn owe(&mut self, class: usize, nanos: u64, (from, until): (u64, u64)) {
        if nanos > 0 {
            self.owed[class] += nanos as i64;
            self.span =
                Some(self.span.map_or((from, until), |it| (it.0.min(from), it.1.max(until))));
        }
    }

    /// A stack for time whose class has no new sample. How long a thread waits for a CPU says little
    /// about where it was, so once such time is overdue, a wait for a CPU of any length will do.
    fn stand_in(&self, class: usize, is_overdue: bool) -> Option<&S> {
        let runnable = wait::class(wait::state::RUNNABLE, 0);
        let others =
            &self.latest[runnable..if is_overdue && class >= runnable { class } else { runnable }];
        self.latest[class].as_ref().or_else(|| others.iter().rev().flatten().next())
    }
}
