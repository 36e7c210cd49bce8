//! When the pipeline drains, commits and tidies up.

use std::sync::mpsc::{Receiver, TryRecvError};

use anyhow::Result;
use binaries::Binaries;
use model::{Counts, OnCommit, Sink};
use sys::{Bell, Clock, MILLISECOND, PidView, Workers, memory, settings};

use super::{
    Options, Request, output::Output, parked::Parked, shedding::Shedding, stages::Stages,
    steering::Steering,
};
use crate::{
    capture::{Capture, When},
    process::{Inspector, Services},
    runtime::Contacts,
};

const DRAIN_INTERVAL: u64 = 1_000 * MILLISECOND;
/// A crash loses at most this much. Queries do not wait for it: they ask for a flush.
const COMMIT_INTERVAL: u64 = 3_000 * MILLISECOND;
/// While nothing happens, looking for what to forget is most of the daemon's work.
const IDLE_SWEEP_INTERVAL: u64 = 5_000 * MILLISECOND;
/// Giving memory back takes a system call for each hole in the heap.
const RELEASE_INTERVAL: u64 = 15_000 * MILLISECOND;
/// How long a flush waits for samples that wait for a file.
const FLUSH_PATIENCE: u64 = 1_000 * MILLISECOND;
/// How long the end waits for files and names.
const STOP_PATIENCE: u64 = 12_000 * MILLISECOND;
const CLOSE_PATIENCE: u64 = 2_000 * MILLISECOND;

pub struct Thread {
    capture: Capture,
    stages: Stages,
    contacts: Contacts,
    clock: Clock,
    shedding: Shedding,
    inbox: Receiver<Request>,
    /// Those who wait for a flush, and when the first and the last of them asked.
    flushes: Vec<OnCommit>,
    flush_times: (u64, u64),
    /// Whether memory has been freed since the kernel last got some back, and when that was.
    has_freed: bool,
    released_at: u64,
    sweep_at: u64,
}

impl Thread {
    pub fn start(
        options: Options,
        open_sink: impl FnOnce(Option<u64>) -> Result<Box<dyn Sink>>,
        inbox: Receiver<Request>,
        bell: Bell,
    ) -> Result<Self> {
        let (pids, clock) = (PidView::detect()?, Clock::new());
        let (capture, control) =
            memory::count_kernel_memory_of(|| Capture::start(options.capture, &pids, clock))?;
        capture.wake_on(bell.waker())?;
        let contacts = Contacts::default();
        let services = Services {
            workers: Workers::new(bell, capture.sizes.workers),
            binaries: Binaries::new(),
            inspector: Inspector::new(pids, clock),
            clock,
            attach: options.attach,
            contacts: contacts.clone(),
            counts: Counts::default(),
        };
        let period = options.capture.period_ns();
        let recorder = open_sink(options.capture.thread_time.then_some(period))?;
        let stages = Stages::new(
            Steering::new(options, control, clock),
            services,
            Parked::new(capture.sizes.parked_bytes),
            Output::new(recorder, period, clock.unix_offset()),
        );
        let mut thread = Self {
            capture,
            stages,
            contacts,
            clock,
            shedding: Shedding::default(),
            inbox,
            flushes: vec![],
            flush_times: (0, 0),
            has_freed: false,
            released_at: 0,
            sweep_at: 0,
        };
        // Threads that are already asleep count from here.
        thread.drain(When::Edge);
        Ok(thread)
    }

    pub fn run(mut self) -> Result<()> {
        let (mut tidy_at, mut commit_at) = (0, self.clock.now() + COMMIT_INTERVAL);
        let mut drained_at = self.clock.now();
        while self.take_requests() {
            self.follow_clock(drained_at);
            let now = self.clock.now();
            if let Some(slept) = self.capture.take_suspension() {
                // It began no sooner than the last drain, and was over by now.
                self.stages.output.add_gap(now.saturating_sub(slept), drained_at + slept);
            }
            // A wake-up that is nearly on time does the chores, and saves one of their own.
            let soon = now + DRAIN_INTERVAL / 4;
            if soon >= tidy_at {
                self.capture.follow_cpus();
            }
            let is_asked = self.flush_times.1 > std::mem::replace(&mut drained_at, now);
            self.drain(if is_asked { When::Now } else { When::Due });
            if soon >= tidy_at {
                tidy_at = now + DRAIN_INTERVAL;
                self.tidy(now);
            }
            let is_flush_due = !self.flushes.is_empty()
                && (now > self.flush_times.0 + FLUSH_PATIENCE
                    || self
                        .stages
                        .oldest_pending()
                        .is_none_or(|oldest| oldest > self.flush_times.1));
            if is_flush_due || soon >= commit_at || self.stages.output.is_brimming() {
                commit_at = now + COMMIT_INTERVAL;
                self.commit(now, is_flush_due);
            }
            self.capture
                .sleep_until(self.capture.next_sweep().map_or(tidy_at, |at| at.min(tidy_at)))?;
        }
        self.finish()
    }

    /// Says whether to go on.
    fn take_requests(&mut self) -> bool {
        loop {
            match self.inbox.try_recv() {
                Ok(Request::Flush(reply)) => {
                    let now = self.clock.now();
                    self.flush_times =
                        (if self.flushes.is_empty() { now } else { self.flush_times.0 }, now);
                    self.flushes.push(reply);
                }
                Err(TryRecvError::Empty) => return true,
                Ok(Request::Stop) | Err(TryRecvError::Disconnected) => return false,
            }
        }
    }

    /// What was drained before the clock was set keeps the old time, and its partition ends there.
    fn follow_clock(&mut self, drained_at: u64) {
        let offset = self.clock.unix_offset();
        if self.stages.output.is_step(offset) {
            self.commit(drained_at, false);
        }
        self.stages.output.follow_clock(offset);
    }

    fn drain(&mut self, sweep: When) {
        self.stages.resume();
        self.capture.drain(sweep, |event| {
            (self.shedding.has_worked, self.sweep_at) = (true, 0);
            self.stages.handle(event);
        });
        self.stages.drained();
    }

    fn tidy(&mut self, now: u64) {
        self.stages.settle_names(None);
        self.stages.settle_waits(false);
        if now >= self.sweep_at || self.stages.oldest_pending().is_some() {
            self.sweep_at = now + IDLE_SWEEP_INTERVAL;
            self.has_freed |= self.stages.sweep();
        }
        let must_shed = self.shedding.is_due(now);
        if must_shed {
            self.stages.shed();
        }
        if must_shed || self.has_freed && now > self.released_at + RELEASE_INTERVAL {
            (self.has_freed, self.released_at) = (false, now);
            settings::release_free_memory();
        }
    }

    fn commit(&mut self, drained_at: u64, answers_flushes: bool) {
        if answers_flushes {
            self.stages.settle_names(None);
            self.stages.settle_waits(true);
        }
        let waiting = if answers_flushes { std::mem::take(&mut self.flushes) } else { vec![] };
        let (counts, oldest) = (self.take_counts(), self.stages.oldest_pending());
        self.stages.output.commit(&counts, drained_at, oldest, waiting);
    }

    fn take_counts(&mut self) -> Counts {
        let mut counts = self.capture.take_losses();
        counts.add_all(&self.stages.take_counts());
        counts
    }

    fn finish(mut self) -> Result<()> {
        // The switches tell whether a thread stayed put while it was read, so they stop last.
        let asked = self.clock.now();
        self.drain(When::Edge);
        while self.stages.has_unread_sleepers() && self.clock.now() < asked + FLUSH_PATIENCE {
            self.capture.sleep_until(self.clock.now() + 20 * MILLISECOND)?;
            self.drain(When::Never);
        }
        self.capture.stop_sampling();
        let stopped = self.clock.now();
        loop {
            self.stages.is_patient = self.clock.now() < stopped + STOP_PATIENCE;
            self.drain(When::Never);
            if !self.stages.settle_names(Some(stopped)) && self.stages.oldest_pending().is_none() {
                break;
            }
            self.capture.sleep_until(self.clock.now() + 20 * MILLISECOND)?;
        }
        let counts = self.take_counts();
        let stored = self.stages.into_output().finish(&counts, stopped);
        // Each runtime's thread has been told to close its traces.
        let deadline = self.clock.now() + CLOSE_PATIENCE;
        while self.contacts.others() > 0 && self.clock.now() < deadline {
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
        stored
    }
}
