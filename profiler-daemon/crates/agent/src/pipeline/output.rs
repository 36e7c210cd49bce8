//! From walked stacks to commits. Up to here, times are on the clock of samples; beyond, Unix time.

use std::rc::Rc;

use anyhow::Result;
use model::{Counts, OnCommit, SampleHead, Sink, ThreadState, Window};
use profiler_common::SampleHeader;
use sys::{MILLISECOND, SECOND};

use super::{
    stack::Stack,
    unnamed::{Destination, UnnamedSample, UnnamedSamples},
};
use crate::{
    process::{Sampled, SharedProcess},
    thread_time::{WaitStack, Waits, unix_millis},
};

const ADVICE_INTERVAL: u64 = SECOND;
/// A smaller step may come only from reading the two clocks one after the other.
const SMALLEST_STEP_MILLIS: i64 = 1000;

pub struct Output {
    pub waits: Waits,
    unnamed: UnnamedSamples,
    sink: Box<dyn Sink>,
    period: u64,
    /// From the clock of samples to Unix time, as the sink last heard of it.
    unix_offset: i64,
}

impl Output {
    pub fn new(sink: Box<dyn Sink>, period: u64, unix_offset: i64) -> Self {
        Self {
            waits: Waits::new(period),
            unnamed: UnnamedSamples::default(),
            sink,
            period,
            unix_offset,
        }
    }

    /// `process` is part of `shared`, which is borrowed.
    pub fn add(
        &mut self,
        header: &SampleHeader,
        wait: Option<&Rc<WaitStack>>,
        Stack { frames, unnamed, .. }: &Stack,
        shared: &SharedProcess,
        process: &mut Sampled,
    ) {
        let &SampleHeader { time, ref task, .. } = header;
        let destination = match wait {
            Some(stack) => Destination::Wait(stack.clone()),
            None => Destination::Cpu(SampleHead {
                time: unix_millis(time, self.unix_offset),
                tid: task.ids.tid,
                ns_tid: task.ids.ns_tid,
                thread_name: task.thread_name,
                state: ThreadState::Running,
                weight_ns: self.period,
                duration_ns: 0,
            }),
        };
        // Advice changes seldom, and takes a while to spell.
        if time > process.advised_at + ADVICE_INTERVAL {
            process.update_advice(time);
        }
        if unnamed.is_empty() || !self.unnamed.has_room() {
            return destination.deliver(process, frames, &mut *self.sink);
        }
        self.unnamed.add(UnnamedSample {
            process: shared.clone(),
            time,
            destination,
            frames: frames.clone(),
            unnamed: unnamed.clone(),
        });
    }

    /// Says whether samples still wait for names. `ending` is when sampling stopped, if it has.
    pub fn settle_names(
        &mut self,
        now: u64,
        ending: Option<u64>,
        give_up: bool,
        counts: &mut Counts,
    ) -> bool {
        self.unnamed.settle(now, ending, give_up, counts, &mut *self.sink);
        !self.unnamed.is_empty()
    }

    /// Whether the clock has been set. If so, commit, and then call `follow_clock`.
    pub fn is_step(&self, unix_offset: i64) -> bool {
        self.step_millis(unix_offset).abs() >= SMALLEST_STEP_MILLIS
    }

    fn step_millis(&self, unix_offset: i64) -> i64 {
        (unix_offset - self.unix_offset) / MILLISECOND as i64
    }

    pub fn follow_clock(&mut self, unix_offset: i64) {
        if self.is_step(unix_offset) {
            self.unnamed.shift(self.step_millis(unix_offset));
            self.sink.step_clock(self.step_millis(unix_offset));
        }
        self.unix_offset = unix_offset;
    }

    /// The host was suspended between these times.
    pub fn add_gap(&mut self, from: u64, to: u64) {
        let [from, to] = [from, to].map(|time| unix_millis(time, self.unix_offset));
        self.sink.add_gap(Window { from, to });
    }

    /// Whether a commit should come early, since the sink would soon turn samples away.
    pub fn is_nearly_full(&self) -> bool {
        self.sink.is_nearly_full(self.waits.new_intervals())
    }

    pub fn wants_sources(&self) -> bool {
        self.sink.wants_sources()
    }

    pub fn shed(&mut self) {
        self.sink.shed();
    }

    /// `oldest_pending` is the time of the oldest sample that has been drained and is yet to be added.
    pub fn commit(
        &mut self,
        counts: &Counts,
        drained_at: u64,
        oldest_pending: Option<u64>,
        waiting: Vec<OnCommit>,
    ) {
        self.gather(counts, drained_at);
        self.sink.expect_from(oldest_pending.map(|time| unix_millis(time, self.unix_offset)));
        self.sink.commit(unix_millis(drained_at, self.unix_offset), waiting);
    }

    /// Returns when everything is on disk.
    pub fn finish(mut self, counts: &Counts, stopped: u64) -> Result<()> {
        self.waits.accounts.close(stopped);
        self.commit(counts, stopped, None, vec![]);
        drop((self.waits, self.unnamed));
        self.sink.finish()
    }

    fn gather(&mut self, counts: &Counts, drained_at: u64) {
        self.sink.count(counts);
        self.waits.record(&mut *self.sink, self.unix_offset);
        self.unnamed.deliver_provisionally(&mut *self.sink);
        self.waits.record_unfinished(&mut *self.sink, drained_at, self.unix_offset);
    }
}
