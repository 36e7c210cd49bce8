//! Turns the sampler's records of waits into stretches of time with a stack.
//!
//! A wait whose stack was taken stands for itself. The rest are known only as exact totals, by
//! thread and class. Each total is shared among the sampled waits of its class by how much unseen
//! time each of them suggests: its length, times the odds against its being sampled.

use foldhash::HashMap;
use model::State;
use profiler_common::wait::{self, CERTAIN, CLASSES, End, LENGTHS, Ledger, Start};
use sys::SECOND;

use crate::capture::Reach;

/// How long a total waits for a sample of its class.
const PATIENCE: u64 = 5 * SECOND;

/// Times are on the clock of samples.
pub struct Stretch<S> {
    pub stack: S,
    /// If not, `stack` tells only whose time this is.
    pub is_sampled: bool,
    pub state: State,
    pub from: u64,
    pub until: u64,
    /// The time spent waiting between the two.
    pub nanos: u64,
}

pub struct Open<S> {
    pub start: Start,
    pub stack: S,
    /// The store has it as a long wait, and needs only to hear of its end.
    pub is_stored: bool,
}

/// What is to be stored.
pub struct Output<S> {
    pub stretches: Vec<Stretch<S>>,
    /// The thread and the end of each long wait that is over.
    pub ends: Vec<(u64, u64)>,
    /// Threads that took time to their graves, since we never learnt who they were.
    pub unknown_threads: u64,
}

struct Thread<S> {
    open: Option<Open<S>>,
    latest: Option<S>,
    heard_at: u64,
    /// An idle thread needs none.
    book: Option<Box<Book<S>>>,
}

struct Book<S> {
    /// As in the last ledger.
    totals: [u64; CLASSES],
    /// Time that has no stack yet. Below zero, time that was stored before it was in the ledger.
    owed: [i64; CLASSES],
    /// When the waits in `owed` were.
    span: Option<(u64, u64)>,
    /// The samples since the class was last settled, with the unseen time that each suggests.
    samples: Vec<(usize, f64, S)>,
    latest: [Option<S>; CLASSES],
}

/// `S` is a cheap handle to a stack.
pub struct Ledgers<S> {
    threads: HashMap<u64, Thread<S>>,
    pub output: Output<S>,
    /// Less than this is not worth telling of.
    period: u64,
}

fn state_of(number: u32) -> State {
    State::try_from(number as i32).unwrap_or(State::Sleeping)
}

impl<S: Clone> Ledgers<S> {
    pub fn new(period: u64) -> Self {
        let output = Output { stretches: vec![], ends: vec![], unknown_threads: 0 };
        Self { threads: HashMap::default(), output, period }
    }

    fn thread(&mut self, key: u64, now: u64) -> (&mut Thread<S>, &mut Output<S>) {
        let blank = || Thread { open: None, latest: None, heard_at: now, book: None };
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
        thread.open = Some(Open { start, stack, is_stored: false });
    }

    /// `is_sound` says whether the stack was read before the wait was over.
    pub fn end(&mut self, end: End, reach: Reach, is_sound: impl FnOnce(&S) -> bool) {
        let End { thread: key, since, woke, until, state } = end;
        let (thread, output) = self.thread(key, until);
        let open = thread.open.take_if(|open| open.start.since == since);

        let parts = [(state as u32, since, woke), (wait::state::RUNNABLE, woke, until)];
        let parts = parts.into_iter().filter(|(_, from, until)| from < until);
        let Some(Open { start, stack, is_stored }) =
            open.filter(|open| open.is_stored || is_sound(&open.stack))
        else {
            for (state, from, until) in parts {
                thread.book().owe(wait::class(state, until - from), until - from, (from, until));
            }
            return;
        };

        let at_switch = f64::from(start.chance) / f64::from(CERTAIN);
        let chance = 1.0 - (1.0 - at_switch) * (1.0 - reach.chance(until - since));
        let odds = 1.0 / chance.max(1.0 / f64::from(CERTAIN)) - 1.0;
        output.ends.extend(
            is_stored
                .then_some((key, if start.state == wait::state::RUNNABLE { until } else { woke })),
        );
        for (state, from, until) in parts {
            let (stack, nanos) = (stack.clone(), until - from);
            thread.book().add_sample(wait::class(state, nanos), nanos as f64 * odds, &stack);
            if !is_stored || state != start.state {
                let state = state_of(state);
                output.stretches.push(Stretch {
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
    pub fn read(&mut self, ledger: &Ledger, read_at: u64) {
        let (thread, output) = self.thread(ledger.thread, read_at);
        let is_over =
            |open: &Open<S>| open.start.since < read_at && open.start.since != ledger.since;
        if thread.open.as_ref().is_some_and(is_over) {
            thread.abandon(read_at, output);
        }
        for (class, &total) in ledger.totals.iter().enumerate().filter(|(_, total)| **total > 0) {
            let book = thread.book();

            let added = total.saturating_sub(book.totals[class]);
            book.totals[class] += added;
            book.owe(class, added, (ledger.from, ledger.until));
        }
    }

    pub fn exit(&mut self, ledger: &Ledger) {
        self.read(ledger, ledger.since);
        if let Some(thread) = self.threads.remove(&ledger.thread) {
            thread.bury(ledger.since, self.period, &mut self.output);
        }
    }

    /// Forgets the threads that a census at this time did not find.
    pub fn take_census(&mut self, time: u64) {
        for (_, thread) in self.threads.extract_if(|_, thread| thread.heard_at < time) {
            thread.bury(time, self.period, &mut self.output);
        }
    }

    /// Shares out the totals. Without `now`, none is left to wait for a sample.
    pub fn settle(&mut self, now: Option<u64>) {
        let overdue = now.map_or(u64::MAX, |now| now.saturating_sub(PATIENCE));
        self.threads.values_mut().for_each(|thread| thread.settle(overdue, &mut self.output));
        self.threads.shrink_to(2 * self.threads.len());
    }

    pub fn open_waits(&mut self) -> impl Iterator<Item = &mut Open<S>> {
        self.threads.values_mut().filter_map(|thread| thread.open.as_mut())
    }

    /// Ends every wait, since we will not hear more.
    pub fn close(&mut self, now: u64) {
        self.settle(None);
        for open in self.threads.drain().filter_map(|(_, thread)| thread.open) {
            match open.is_stored {
                true => self.output.ends.push((open.start.thread, now)),
                false => self.output.stretches.push(open.so_far(now)),
            }
        }
    }
}

impl<S: Clone> Open<S> {
    pub fn so_far(&self, now: u64) -> Stretch<S> {
        let (from, until) = (self.start.since, now.max(self.start.since));
        let (stack, state) = (self.stack.clone(), state_of(self.start.state));
        Stretch { stack, is_sampled: true, state, from, until, nanos: until - from }
    }
}

impl<S: Clone> Thread<S> {
    fn book(&mut self) -> &mut Book<S> {
        self.book.get_or_insert_with(|| {
            let (totals, owed, span, samples, latest) = Default::default();
            Box::new(Book { totals, owed, span, samples, latest })
        })
    }

    fn bury(mut self, now: u64, period: u64, output: &mut Output<S>) {
        self.abandon(now, output);
        self.settle(u64::MAX, output);
        let left = self.book.map_or(0, |book| book.owed.iter().sum());
        output.unknown_threads += u64::from(left >= period as i64);
    }

    /// The open wait is over, and its `End` found no room, so its time is in the ledger.
    fn abandon(&mut self, now: u64, output: &mut Output<S>) {
        if let Some(Open { start, .. }) = self.open.take().filter(|open| open.is_stored) {
            let stored = now.saturating_sub(start.since);
            output.ends.push((start.thread, now));
            self.book().owed[wait::class(start.state, stored)] -= stored as i64;
        }
    }

    /// Time from before `overdue` goes out even if its class has no sample.
    fn settle(&mut self, overdue: u64, output: &mut Output<S>) {
        let (Some(book), Some(whose)) = (&mut self.book, &self.latest) else { return };
        let Some((from, until)) = book.span.take() else { return };
        for class in 0..CLASSES {
            let Ok(owed @ 1..) = u64::try_from(book.owed[class]) else { continue };
            let state = state_of((class / LENGTHS) as u32 + 1);
            // A sweep may have read the span between two of the sampler's writes.
            let from = from.min(until.saturating_sub(owed));
            let mut give = |stack: &S, is_sampled, nanos| {
                let stack = stack.clone();
                output.stretches.push(Stretch { stack, is_sampled, state, from, until, nanos });
            };
            let samples: Vec<_> = book.samples.extract_if(.., |sample| sample.0 == class).collect();
            let (mut left, mut suggested) = (owed, samples.iter().map(|it| it.1).sum::<f64>());
            for (index, (_, share, stack)) in samples.iter().enumerate() {
                let part = if index + 1 == samples.len() { 1.0 } else { share / suggested };
                let nanos = left.min((left as f64 * part) as u64);
                give(stack, true, nanos);
                (left, suggested) = (left - nanos, suggested - share);
            }
            match book.stand_in(class, from < overdue) {
                _ if !samples.is_empty() => {}
                Some(stack) => give(stack, true, owed),
                None if from < overdue => give(whose, false, owed),
                None => {
                    book.span = Some((from, until));
                    continue;
                }
            }
            book.owed[class] = 0;
        }
    }
}

impl<S: Clone> Book<S> {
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

    /// How long a thread waits for a CPU says little of where, so at last any such wait will do.
    fn stand_in(&self, class: usize, is_overdue: bool) -> Option<&S> {
        let runnable = wait::class(wait::state::RUNNABLE, 0);
        let others =
            &self.latest[runnable..if is_overdue && class >= runnable { class } else { runnable }];
        self.latest[class].as_ref().or_else(|| others.iter().rev().flatten().next())
    }
}
