//! From walked stacks to the sink. Up to here, times are on the clock of samples; beyond, Unix time.

use std::{rc::Rc, sync::Arc};

use model::{
    Counts, EventDetail, Frame, FrameKind, Process, Reason, SampleHead, SampleType, ThreadState,
    TimedEvent,
};
use profiler_common::SampleHeader;
use runtimes::{Measure, UnnamedCode};
use sys::SECOND;

use super::{
    shard_sink::{ShardSink, SharedSink},
    stack::{Stack, UnnamedFrame},
    unnamed::{Destination, UnnamedSample, UnnamedSamples},
};
use crate::{
    process::{Mappings, Sampled, SharedProcess},
    thread_time::{WaitStack, Waits, unix_millis},
};

const ADVICE_INTERVAL: u64 = SECOND;

pub struct Output {
    pub waits: Waits,
    unnamed: UnnamedSamples,
    sink: ShardSink,
    period: u64,
    /// From the clock of samples to Unix time, as the sink last heard of it.
    unix_offset: i64,
}

impl Output {
    pub fn new(sink: SharedSink, period: u64, unix_offset: i64) -> Self {
        Self {
            waits: Waits::new(period),
            unnamed: UnnamedSamples::default(),
            sink: ShardSink::new(sink),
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
        let is_complete = unnamed.is_empty() && !destination.awaits_events(process, time, frames);
        if is_complete || !self.unnamed.has_room() {
            return destination.deliver(process, time, frames, &mut self.sink);
        }
        self.unnamed.add(UnnamedSample {
            process: shared.clone(),
            time,
            destination,
            frames: frames.clone(),
            unnamed: unnamed.clone(),
        });
    }

    /// Its frames get their names in the same way as those of a CPU sample that had none.
    pub fn add_measure(
        &mut self,
        measure: &Measure,
        shared: &SharedProcess,
        process: &Sampled,
        mappings: &Mappings,
    ) {
        let &Measure { sample_type, time, value, thread, ref stack, is_cut, ref type_name } =
            measure;
        let head = SampleHead {
            time: unix_millis(time, self.unix_offset),
            tid: thread.tid,
            ns_tid: thread.ns_tid,
            thread_name: thread.name,
            state: ThreadState::Running,
            weight_ns: value,
            duration_ns: 0,
        };
        let leaf = (!type_name.is_empty()).then(|| Frame::of_type(type_name).into());
        let destination = Destination::Measure(sample_type, head, leaf);
        let mut frames =
            vec![Frame::unknown(FrameKind::Managed, Reason::NoJitName).into(); stack.len()];
        frames.extend(is_cut.then(|| Frame::truncated(Reason::EventStack).into()));
        if stack.is_empty() || !self.unnamed.has_room() {
            return destination.deliver(process, time, &frames, &mut self.sink);
        }
        let unnamed = stack.iter().enumerate().map(|(index, after_call)| {
            let address = after_call.wrapping_sub(1);
            let is_anonymous = mappings.find(address).is_none_or(|it| it.is_anonymous());
            let code = UnnamedCode { address, time, is_anonymous, callee: None, is_caller: true };
            UnnamedFrame { index, code }
        });
        let (process, unnamed) = (shared.clone(), unnamed.collect());
        self.unnamed.add(UnnamedSample { process, time, destination, frames, unnamed });
    }

    pub fn add_throttled(&mut self, process: &Arc<Process>, time: u64, nanos: u64) {
        let head = SampleHead {
            time: unix_millis(time, self.unix_offset),
            tid: 0,
            ns_tid: 0,
            thread_name: [0; 16],
            state: ThreadState::Running,
            weight_ns: nanos,
            duration_ns: 0,
        };
        self.sink.lock().add_measure(SampleType::Throttle, process, &head, &[]);
    }

    pub fn add_event(
        &mut self,
        process: &Sampled,
        time: u64,
        duration_ns: u64,
        ns_tid: u32,
        detail: EventDetail,
    ) {
        let time_us = (time as i64 + self.unix_offset) / 1000;
        let event = TimedEvent { time_us, duration_ns, ns_tid, detail: Some(detail) };
        self.sink.lock().add_event(&process.about, event);
    }

    /// Says whether samples still wait for names. `ending` is when sampling stopped, if it has.
    pub fn settle_names(
        &mut self,
        now: u64,
        ending: Option<u64>,
        give_up: bool,
        counts: &mut Counts,
    ) -> bool {
        self.unnamed.settle(now, ending, give_up, counts, &mut self.sink);
        !self.unnamed.is_empty()
    }

    /// `step_millis` is how far the system clock was set, if it was.
    pub fn follow_clock(&mut self, unix_offset: i64, step_millis: Option<i64>) {
        if let Some(millis) = step_millis {
            self.unnamed.shift(millis);
        }
        self.unix_offset = unix_offset;
    }

    /// Gives the sink all that belongs in the next commit.
    pub fn gather(&mut self, counts: &Counts, drained_at: u64) {
        let sink = &mut **self.sink.lock();
        sink.count(counts);
        self.waits.record(sink, self.unix_offset);
        self.unnamed.deliver_provisionally(sink);
        self.waits.record_unfinished(sink, drained_at, self.unix_offset);
    }
}
