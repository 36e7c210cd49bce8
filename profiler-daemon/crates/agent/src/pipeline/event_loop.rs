//! When the pipeline drains, commits and cleans up.

use std::sync::{
    Arc,
    mpsc::{Receiver, TryRecvError},
};

use anyhow::Result;
use model::{Counts, OnCommit, Sink};
use runtimes::{Host, Sessions};
use sys::{Clock, MILLISECOND, SECOND, priority::Governor, settings};

use super::{
    memory_pressure::MemoryPressure,
    options::{Environment, Options},
    stages::Stages,
};
use crate::input::{SamplerControl, Source, SweepWhen};

const DRAIN_INTERVAL: u64 = SECOND;
/// A process is listened to from its first drained sample on, which matters to a short recording.
const FIRST_DRAIN: u64 = 50 * MILLISECOND;
/// A crash loses at most this much. Queries do not wait for it: they ask for a flush.
const COMMIT_INTERVAL: u64 = 3 * SECOND;
/// While nothing happens, looking for what to forget is most of the daemon's work.
const IDLE_FORGET_INTERVAL: u64 = 5 * SECOND;
/// Giving memory back takes a system call for each hole in the heap.
const RELEASE_INTERVAL: u64 = 15 * SECOND;
/// How long a flush waits for samples that wait for a file.
const FLUSH_TIMEOUT: u64 = SECOND;
/// How long the end waits for files and names, and then for the sessions with runtimes to close.
const STOP_TIMEOUT: u64 = 12 * SECOND;
const CLOSE_TIMEOUT: u64 = 2 * SECOND;
/// The wait for source lines ends this long after sampling has.
const SOURCES_TIMEOUT: u64 = 15 * SECOND;
const STOP_POLL_INTERVAL: u64 = 20 * MILLISECOND;

pub enum Request {
    /// Commit all that has been sampled so far.
    Flush {
        reply: OnCommit,
        /// Whether the inlined functions and lines of those samples are wanted too.
        wants_sources: bool,
    },
    Stop,
}

/// The requests for a flush that have not been answered.
#[derive(Default)]
struct Flushes {
    waiting: Vec<OnCommit>,
    first_asked: u64,
    last_asked: u64,
    wants_sources: bool,
    /// The latest of the requests for which the sources have been hurried.
    hurried_for: u64,
}

pub struct EventLoop<S> {
    source: S,
    stages: Stages,
    sessions: Arc<Sessions>,
    clock: Clock,
    memory_pressure: MemoryPressure,
    governor: Governor,
    inbox: Receiver<Request>,
    flushes: Flushes,
    /// Whether memory has been freed since the kernel last got some back, and when that was.
    has_freed: bool,
    released_at: u64,
    forget_at: u64,
}

impl<S: Source> EventLoop<S> {
    pub fn new(
        options: Options,
        environment: Environment,
        source: S,
        control: Box<dyn SamplerControl>,
        sink: Box<dyn Sink>,
        inbox: Receiver<Request>,
    ) -> Self {
        let clock = environment.clock;
        let host = Host {
            clock,
            proc_fs: environment.proc_fs.clone(),
            workers: environment.workers.clone(),
            sessions: Arc::default(),
        };
        let mut event_loop = Self {
            source,
            governor: Governor::new(environment.cpus, clock.now()),
            sessions: host.sessions.clone(),
            stages: Stages::new(options, environment, host, control, sink),
            clock,
            memory_pressure: MemoryPressure::default(),
            inbox,
            flushes: Flushes::default(),
            has_freed: false,
            released_at: 0,
            forget_at: 0,
        };
        // Threads that are already asleep count from here.
        event_loop.drain(SweepWhen::Always);
        event_loop
    }

    /// Returns after `Request::Stop`, when all samples are in the sink.
    pub fn run(mut self) -> Result<()> {
        let mut drained_at = self.clock.now();
        let mut maintain_at = 0;
        let mut commit_at = drained_at + COMMIT_INTERVAL;
        let mut wake_at = 0;
        let first_drain = drained_at + FIRST_DRAIN;
        while self.take_requests() {
            // A drain would bring a few new samples, whose jobs would wake us again, and so on.
            let may_skip_drain = self.source.was_only_nudged()
                && self.flushes.waiting.is_empty()
                && self.clock.now() < wake_at;
            if may_skip_drain && self.stages.retry_without_drain() {
                self.source.sleep_until(wake_at)?;
                continue;
            }
            self.follow_clock(drained_at);
            let now = self.clock.now();
            if let Some(slept) = self.source.take_suspension() {
                // It began no sooner than the last drain, and was over by now.
                self.stages.output.add_gap(now.saturating_sub(slept), drained_at + slept);
            }
            // A wake-up that is nearly on time does the periodic work, and so saves another.
            let soon = now + DRAIN_INTERVAL / 4;
            if soon >= maintain_at {
                self.source.follow_cpus();
            }
            let has_new_flush = self.flushes.last_asked > drained_at;
            drained_at = now;
            self.drain(if has_new_flush { SweepWhen::Now } else { SweepWhen::Due });
            if soon >= maintain_at {
                maintain_at = now + DRAIN_INTERVAL;
                self.maintain(now);
            }
            let is_flush_due = self.advance_flushes(now);
            if is_flush_due || soon >= commit_at || self.stages.output.is_nearly_full() {
                commit_at = now + COMMIT_INTERVAL;
                self.commit(now, is_flush_due);
            }
            wake_at = self.source.next_sweep().map_or(maintain_at, |at| at.min(maintain_at));
            wake_at = wake_at.min(self.stages.next_early_drain(now));
            wake_at = wake_at.min(Some(first_drain).filter(|&at| now < at).unwrap_or(u64::MAX));
            self.source.sleep_until(wake_at.min(self.flush_deadline()))?;
        }
        self.finish()
    }

    /// Says whether to go on.
    fn take_requests(&mut self) -> bool {
        loop {
            match self.inbox.try_recv() {
                Ok(Request::Flush { reply, wants_sources }) => {
                    let flushes = &mut self.flushes;
                    flushes.last_asked = self.clock.now();
                    if flushes.waiting.is_empty() {
                        flushes.first_asked = flushes.last_asked;
                        flushes.wants_sources = false;
                    }
                    flushes.wants_sources |= wants_sources;
                    flushes.waiting.push(reply);
                }
                Err(TryRecvError::Empty) => return true,
                Ok(Request::Stop) | Err(TryRecvError::Disconnected) => return false,
            }
        }
    }

    /// When the waiting flushes are answered with whatever there is.
    fn flush_deadline(&self) -> u64 {
        if self.flushes.waiting.is_empty() {
            u64::MAX
        } else {
            self.flushes.first_asked + FLUSH_TIMEOUT
        }
    }

    /// Says whether the waiting flushes can be answered.
    fn advance_flushes(&mut self, now: u64) -> bool {
        let Flushes { waiting, last_asked, wants_sources, hurried_for, .. } = &mut self.flushes;
        let has_all_samples = !waiting.is_empty()
            && self.stages.oldest_pending().is_none_or(|oldest| oldest > *last_asked);
        if has_all_samples && *wants_sources && hurried_for < last_asked {
            *hurried_for = *last_asked;
            self.stages.hurry_sources();
        }
        let lacks_sources = self.stages.settle_sources() && *wants_sources;
        has_all_samples && !lacks_sources || now >= self.flush_deadline()
    }

    /// What was drained before the clock was set keeps the old time, and its partition ends there.
    fn follow_clock(&mut self, drained_at: u64) {
        let offset = self.clock.unix_offset();
        if self.stages.output.is_step(offset) {
            self.commit(drained_at, false);
        }
        self.stages.output.follow_clock(offset);
    }

    fn drain(&mut self, sweep: SweepWhen) {
        self.stages.before_drain();
        let drained_until = self.source.drain(sweep, |event| {
            self.memory_pressure.has_worked = true;
            self.forget_at = 0;
            self.stages.handle(event);
        });
        self.stages.after_drain(drained_until);
    }

    fn maintain(&mut self, now: u64) {
        self.governor.update(now);
        self.stages.settle_names(None);
        self.stages.settle_waits(false);
        self.stages.record_throttling();
        if self.stages.output.wants_sources() {
            self.stages.hurry_sources();
        }
        if now >= self.forget_at || self.stages.oldest_pending().is_some() {
            self.forget_at = now + IDLE_FORGET_INTERVAL;
            self.has_freed |= self.stages.forget_unused();
        }
        let must_shed = self.memory_pressure.must_shed(now);
        if must_shed {
            self.stages.shed();
        }
        if must_shed || self.has_freed && now > self.released_at + RELEASE_INTERVAL {
            self.has_freed = false;
            self.released_at = now;
            settings::release_free_memory();
        }
    }

    fn commit(&mut self, drained_at: u64, answers_flushes: bool) {
        let mut waiting = vec![];
        if answers_flushes {
            self.stages.settle_names(None);
            self.stages.settle_waits(true);
            waiting = std::mem::take(&mut self.flushes.waiting);
        }
        let counts = self.take_counts();
        let oldest_pending = self.stages.oldest_pending();
        self.stages.output.commit(&counts, drained_at, oldest_pending, waiting);
    }

    fn take_counts(&mut self) -> Counts {
        let mut counts = self.source.take_losses();
        counts.add_all(&self.stages.take_counts());
        counts
    }

    fn finish(mut self) -> Result<()> {
        // The switches tell whether a thread stayed asleep while it was read, so they stop last.
        let asked = self.clock.now();
        self.drain(SweepWhen::Always);
        while self.stages.has_unread_sleepers() && self.clock.now() < asked + FLUSH_TIMEOUT {
            self.source.sleep_until(self.clock.now() + STOP_POLL_INTERVAL)?;
            self.drain(SweepWhen::Never);
        }
        self.source.stop_sampling();
        let stopped = self.clock.now();
        loop {
            self.stages.may_wait = self.clock.now() < stopped + STOP_TIMEOUT;
            self.drain(SweepWhen::Never);
            let waits_for_names = self.stages.settle_names(Some(stopped));
            if !waits_for_names && self.stages.oldest_pending().is_none() {
                break;
            }
            self.source.sleep_until(self.clock.now() + STOP_POLL_INTERVAL)?;
        }
        self.stages.finish_sources();
        while self.stages.settle_sources() && self.clock.now() < stopped + SOURCES_TIMEOUT {
            self.source.sleep_until(self.clock.now() + STOP_POLL_INTERVAL)?;
            self.drain(SweepWhen::Never);
        }
        let counts = self.take_counts();
        let stored = self.stages.into_output().finish(&counts, stopped);
        // Dropping the processes has told each runtime's thread to close its session.
        let deadline = self.clock.now() + CLOSE_TIMEOUT;
        while self.sessions.count() > 0 && self.clock.now() < deadline {
            self.source.sleep_until(self.clock.now() + STOP_POLL_INTERVAL / 4)?;
        }
        stored
    }
}
