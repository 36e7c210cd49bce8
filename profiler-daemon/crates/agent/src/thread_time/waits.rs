//! Hands time off a CPU to the sink, once its stacks have their frames.

use std::{rc::Rc, sync::Arc};

use model::{Counts, Frame, Reason, SampleHead, Sink, ThreadState};
use sys::{MILLISECOND, SECOND};

use super::{
    accounts::{Accounts, Interval},
    wait_stack::{Frames, WaitStack},
};

/// An open wait of this age is stored once, and costs nothing more until it ends. A younger one is
/// written again with each commit.
const LONG_WAIT: u64 = 10 * SECOND;

type Stack = Rc<WaitStack>;

pub struct Waits {
    pub accounts: Accounts<Stack>,
    /// The leaf of each state's stacks.
    markers: [Arc<Frame>; 3],
    not_sampled: Arc<Frame>,
    /// How many intervals the last commit had to leave.
    held: usize,
}

/// An interval as the sink takes it.
struct Ready {
    process: Arc<model::Process>,
    head: SampleHead,
    frames: Vec<Arc<Frame>>,
}

impl Waits {
    pub fn new(period: u64) -> Self {
        Self {
            accounts: Accounts::new(period),
            markers: ThreadState::WAITS.map(|state| state.marker().into()),
            not_sampled: Frame::truncated(Reason::WaitNotSampled).into(),
            held: 0,
        }
    }

    pub fn new_intervals(&self) -> usize {
        self.accounts.output.intervals.len() - self.held
    }

    /// Records what is final.
    pub fn record(&mut self, sink: &mut dyn Sink, unix_offset: i64) {
        let mut intervals = std::mem::take(&mut self.accounts.output.intervals);
        intervals.retain(|interval| match &*interval.stack.frames.borrow() {
            Frames::Unwanted => false,
            Frames::Final(frames) => {
                if let Some(it) = self.prepare(interval, frames, unix_offset) {
                    sink.add(&it.process, &it.head, &it.frames);
                }
                false
            }
            _ => true,
        });
        intervals.shrink_to(2 * intervals.len());
        self.held = intervals.len();
        let output = &mut self.accounts.output;
        output.intervals = intervals;
        for (thread, time) in output.ends.drain(..) {
            sink.end_long_wait(thread, unix_millis(time, unix_offset));
        }
        let mut counts = Counts::default();
        counts.add(Reason::WaitsOfUnknownThreads, std::mem::take(&mut output.unknown_threads));
        sink.count(&counts);
    }

    /// Records the waits that go on, or may yet get names, for the next commit.
    pub fn record_unfinished(&mut self, sink: &mut dyn Sink, now: u64, unix_offset: i64) {
        let mut open = vec![];
        for wait in self.accounts.open_waits().filter(|wait| !wait.is_stored) {
            let is_final = match *wait.stack.frames.borrow() {
                Frames::Pending | Frames::Unwanted => continue,
                ref frames => matches!(frames, Frames::Final(_)),
            };
            wait.is_stored = is_final && wait.start.since + LONG_WAIT < now;
            open.push((wait.so_far(now), wait.is_stored.then_some(wait.start.thread)));
        }
        let open = open.iter().map(|(interval, long)| (interval, *long));
        for (interval, long) in
            open.chain(self.accounts.output.intervals.iter().map(|it| (it, None)))
        {
            if let Frames::Provisional(frames) | Frames::Final(frames) =
                &*interval.stack.frames.borrow()
                && let Some(Ready { process, head, frames }) =
                    self.prepare(interval, frames, unix_offset)
            {
                match long {
                    Some(thread) => sink.begin_long_wait(thread, process, head, frames),
                    None => sink.add_provisional(&process, &head, &frames),
                }
            }
        }
    }

    fn prepare(
        &self,
        interval: &Interval<Stack>,
        frames: &[Arc<Frame>],
        unix_offset: i64,
    ) -> Option<Ready> {
        let Interval { stack, is_sampled, state, from, until, nanos } = interval;
        let process = stack.process.borrow().sampled.as_ref().filter(|_| *nanos > 0)?.about.clone();
        let frames = if *is_sampled { frames } else { std::slice::from_ref(&self.not_sampled) };
        let marker = self.markers.get((*state as usize).checked_sub(1)?)?;
        let head = SampleHead {
            time: unix_millis(*from, unix_offset),
            tid: stack.tid,
            ns_tid: stack.ns_tid,
            thread_name: stack.thread_name,
            state: *state,
            weight_ns: *nanos,
            duration_ns: until - from,
        };
        Some(Ready { process, head, frames: [marker].into_iter().chain(frames).cloned().collect() })
    }
}

pub fn unix_millis(time: u64, unix_offset: i64) -> i64 {
    (time as i64 + unix_offset) / MILLISECOND as i64
}
