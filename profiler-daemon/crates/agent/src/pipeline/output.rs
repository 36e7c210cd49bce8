//! From walked stacks to commits. Up to here, times are on the clock of samples; beyond, Unix time.

use std::rc::Rc;

use anyhow::Result;
use model::{Counts, OnCommit, SampleHead, Sink, State, Window};
use profiler_common::SampleHeader;
use sys::{MILLISECOND, SECOND};

use super::{
    late::{Late, LateSample, Purpose},
    wait_stack::WaitStack,
    waits::{Waits, unix_millis},
    walk::Walk,
};
use crate::process::{Sampled, Services, Shared};

const ADVICE_INTERVAL: u64 = SECOND;
/// Less may be no more than our two readings of the clocks lying apart.
const SMALLEST_STEP_MILLIS: i64 = 1000;

pub struct Output {
    pub waits: Waits,
    late: Late,
    recorder: Box<dyn Sink>,
    period: u64,
    /// From the clock of samples to Unix time, as the store last heard of it.
    unix_offset: i64,
}

impl Output {
    pub fn new(recorder: Box<dyn Sink>, period: u64, unix_offset: i64) -> Self {
        Self { waits: Waits::new(period), late: Late::default(), recorder, period, unix_offset }
    }

    /// `process` is part of `shared`, which is borrowed.
    pub fn add(
        &mut self,
        header: &SampleHeader,
        wait: Option<&Rc<WaitStack>>,
        Walk { frames, nameless, .. }: &Walk,
        shared: &Shared,
        process: &mut Sampled,
    ) {
        let (time, task) = (header.time, &header.task);
        let purpose = wait.cloned().map_or(
            Purpose::Cpu(SampleHead {
                time: unix_millis(time, self.unix_offset),
                tid: task.ids.tid,
                ns_tid: task.ids.ns_tid,
                thread_name: task.thread_name,
                state: State::Running,
                weight_ns: self.period,
                duration_ns: 0,
            }),
            Purpose::Wait,
        );
        // Advice changes seldom, and takes a while to spell.
        if time > process.advised_at + ADVICE_INTERVAL {
            process.update_advice(time);
        }
        if nameless.is_empty() || !self.late.has_room() {
            return purpose.fulfil(process, frames, &mut *self.recorder);
        }
        let (process, frames, nameless) = (shared.clone(), frames.clone(), nameless.clone());
        self.late.add(LateSample { process, time, purpose, frames, nameless });
    }

    /// Says whether samples still wait for names. `ending` is when sampling stopped, if it has.
    pub fn settle_names(
        &mut self,
        ending: Option<u64>,
        give_up: bool,
        services: &mut Services,
    ) -> bool {
        self.late.settle(ending, give_up, services, &mut *self.recorder);
        !self.late.is_empty()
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
            self.late.shift(self.step_millis(unix_offset));
            self.recorder.step_clock(self.step_millis(unix_offset));
        }
        self.unix_offset = unix_offset;
    }

    /// The host was suspended between these times.
    pub fn add_gap(&mut self, from: u64, to: u64) {
        let [from, to] = [from, to].map(|time| unix_millis(time, self.unix_offset));
        self.recorder.add_gap(Window { from, to });
    }

    /// Whether a commit should come early, since the recorder would soon turn samples away.
    pub fn is_brimming(&self) -> bool {
        self.recorder.is_brimming(self.waits.new_stretches())
    }

    pub fn shed(&mut self) {
        self.recorder.shed();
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
        self.recorder.expect_from(oldest_pending.map(|time| unix_millis(time, self.unix_offset)));
        self.recorder.commit(unix_millis(drained_at, self.unix_offset), waiting);
    }

    /// Returns when everything is on disk.
    pub fn finish(mut self, counts: &Counts, stopped: u64) -> Result<()> {
        self.waits.ledgers.close(stopped);
        self.gather(counts, stopped);
        drop((self.waits, self.late));
        self.recorder.finish()
    }

    fn gather(&mut self, counts: &Counts, drained_at: u64) {
        self.recorder.count(counts);
        self.waits.record(&mut *self.recorder, self.unix_offset);
        self.late.record_provisionally(&mut *self.recorder);
        self.waits.record_unfinished(&mut *self.recorder, drained_at, self.unix_offset);
    }
}
