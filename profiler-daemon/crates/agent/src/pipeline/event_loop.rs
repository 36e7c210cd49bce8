//! When the pipeline drains, commits and cleans up.

use std::sync::{
    Arc, Mutex, PoisonError,
    mpsc::{Receiver, TryRecvError},
};

use anyhow::{Context, Result};
use model::{Counts, OnCommit, Reason, Sink, Window};
use runtimes::Sessions;
use sys::{Clock, MILLISECOND, SECOND, Workers, lock, priority::Governor, settings};

use super::{
    memory_pressure::MemoryPressure,
    options::{Environment, Options},
    shard_sink::SharedSink,
    shards::Shards,
    shared::Shared,
    stages::Stages,
};
use crate::{
    input::{Change, Event, Record, SamplerControl, Source, SweepWhen},
    thread_time::unix_millis,
};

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
/// A smaller step of the clock may come only from reading the two clocks one after the other.
const SMALLEST_STEP_MILLIS: i64 = 1000;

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
    shards: Shards,
    sink: SharedSink,
    /// From the clock of samples to Unix time, as the sink last heard of it.
    unix_offset: i64,
    /// Losses that belong to no one shard.
    counts: Counts,
    sessions: Arc<Sessions>,
    workers: Workers,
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
    ) -> Result<Self> {
        let Environment { clock, cpus, .. } = environment;
        let shared = Shared::new(options, environment, control, sink);
        let mut event_loop = Self {
            source,
            governor: Governor::new(cpus, clock.now()),
            shards: Shards::start(&shared)?,
            sink: shared.sink,
            unix_offset: clock.unix_offset(),
            counts: Counts::default(),
            sessions: shared.host.sessions,
            workers: shared.host.workers,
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
        Ok(event_loop)
    }

    /// Returns after `Request::Stop`, when all samples are in the sink.
    pub fn run(mut self) -> Result<()> {
        let mut drained_at = self.clock.now();
        let mut maintain_at = 0;
        let mut commit_at = drained_at + COMMIT_INTERVAL;
        let mut wake_at = 0;
        let mut is_quiet = false;
        let first_drain = drained_at + FIRST_DRAIN;
        while self.take_requests() {
            // A drain would bring a few new samples, whose jobs would wake us again, and so on.
            let may_skip_drain = self.source.was_only_nudged()
                && self.flushes.waiting.is_empty()
                && self.clock.now() < wake_at;
            if may_skip_drain && self.retry_without_drain() {
                self.sleep_until(wake_at)?;
                continue;
            }
            self.follow_clock(drained_at);
            let now = self.clock.now();
            if let Some(slept) = self.source.take_suspension() {
                // It began no sooner than the last drain, and was over by now.
                let [from, to] = [now.saturating_sub(slept), drained_at + slept]
                    .map(|time| unix_millis(time, self.unix_offset));
                lock(&self.sink).add_gap(Window { from, to });
            }
            // A wake-up that is nearly on time does the periodic work, and so saves another.
            let soon = now + DRAIN_INTERVAL / 4;
            if soon >= maintain_at {
                self.source.follow_cpus();
            }
            let has_new_flush = self.flushes.last_asked > drained_at;
            drained_at = now;
            self.drain(if has_new_flush { SweepWhen::Now } else { SweepWhen::Due });
            // A wake-up costs more than the few samples of a quiet host do.
            let may_sleep_long = if soon >= maintain_at {
                maintain_at = now + DRAIN_INTERVAL;
                self.maintain(now);
                let is_needed = self.needs_regular_drains(now);
                is_quiet = self.source.prepare_long_sleeps(!is_needed);
                is_quiet
            } else {
                is_quiet && !self.needs_regular_drains(now)
            };
            let is_flush_due = self.advance_flushes(now);
            if is_flush_due || soon >= commit_at || self.is_nearly_full() {
                commit_at = now + COMMIT_INTERVAL;
                self.commit(now, is_flush_due);
            }
            let regular = if may_sleep_long { commit_at.max(maintain_at) } else { maintain_at };
            wake_at = self.source.next_sweep().map_or(regular, |at| at.min(regular));
            let early_drains = self.shards.each(move |stages| stages.next_early_drain(now));
            wake_at = early_drains.into_iter().fold(wake_at, u64::min);
            wake_at = wake_at.min(Some(first_drain).filter(|&at| now < at).unwrap_or(u64::MAX));
            self.sleep_until(wake_at.min(self.flush_deadline()))?;
        }
        self.finish()
    }

    fn sleep_until(&mut self, time: u64) -> Result<()> {
        self.workers.start_queued();
        self.source.sleep_until(time)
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
        let Flushes { last_asked, wants_sources, hurried_for, .. } = self.flushes;
        let lacks_samples =
            move |stages: &mut Stages| stages.oldest_pending().is_some_and(|it| it <= last_asked);
        let has_all_samples = !self.flushes.waiting.is_empty() && !self.shards.any(lacks_samples);
        if has_all_samples && wants_sources && hurried_for < last_asked {
            self.flushes.hurried_for = last_asked;
            self.shards.each(Stages::hurry_sources);
        }
        let lacks_sources = self.shards.any(Stages::settle_sources) && wants_sources;
        has_all_samples && !lacks_sources || now >= self.flush_deadline()
    }

    /// Goes on with the samples whose wait is over, and says whether that was all there is to do.
    fn retry_without_drain(&mut self) -> bool {
        let retried: Option<usize> =
            self.shards.each(Stages::retry_without_drain).into_iter().sum();
        retried.is_some_and(|count| count > 0) && !self.is_nearly_full()
    }

    /// Whether a commit should come early, since the sink would soon turn samples away.
    fn is_nearly_full(&mut self) -> bool {
        let waits = self.shards.each(|stages| stages.output.waits.new_intervals());
        lock(&self.sink).is_nearly_full(waits.into_iter().sum())
    }

    /// What was drained before the clock was set keeps the old time, and its partition ends there.
    fn follow_clock(&mut self, drained_at: u64) {
        let offset = self.clock.unix_offset();
        let step = Some((offset - self.unix_offset) / MILLISECOND as i64)
            .filter(|millis| millis.abs() >= SMALLEST_STEP_MILLIS);
        if let Some(millis) = step {
            self.commit(drained_at, false);
            lock(&self.sink).step_clock(millis);
        }
        self.unix_offset = offset;
        self.shards.each(move |stages| stages.output.follow_clock(offset, step));
    }

    fn drain(&mut self, sweep: SweepWhen) {
        self.shards.each(Stages::before_drain);
        let drained_until = self.source.drain(sweep, |event| {
            self.memory_pressure.has_worked = true;
            self.forget_at = 0;
            if let Event::Sideband(Record { change: Change::Lost { .. }, .. }) = event {
                self.counts.add(Reason::SidebandLost, 1);
            }
            self.shards.handle(event);
        });
        self.shards.each(move |stages| stages.after_drain(drained_until));
    }

    fn maintain(&mut self, now: u64) {
        self.governor.update(now);
        self.settle(false);
        self.shards.each(Stages::share_cgroup_samples);
        self.shards.first.maintain_shared(now);
        if lock(&self.sink).wants_sources() {
            self.shards.each(Stages::hurry_sources);
        }
        if now >= self.forget_at || self.has_pending_samples() {
            self.forget_at = now + IDLE_FORGET_INTERVAL;
            self.has_freed |= self.shards.any(Stages::forget_unused);
        }
        let must_shed = self.memory_pressure.must_shed(now);
        if must_shed {
            self.counts.add(Reason::MemoryShed, 1);
            self.shards.each(Stages::shed);
            lock(&self.sink).shed();
        }
        if must_shed || self.has_freed && now > self.released_at + RELEASE_INTERVAL {
            self.has_freed = false;
            self.released_at = now;
            settings::release_free_memory();
        }
    }

    fn settle(&mut self, is_urgent: bool) {
        self.shards.each(move |stages| {
            stages.settle_names(None);
            stages.settle_waits(is_urgent);
        });
    }

    fn needs_regular_drains(&mut self, now: u64) -> bool {
        self.shards.any(move |stages| stages.needs_regular_drains(now))
    }

    fn has_pending_samples(&mut self) -> bool {
        self.shards.any(|stages| stages.oldest_pending().is_some())
    }

    fn commit(&mut self, drained_at: u64, answers_flushes: bool) {
        let mut waiting = vec![];
        if answers_flushes {
            self.settle(true);
            waiting = std::mem::take(&mut self.flushes.waiting);
        }
        let pending = self.shards.each(move |stages| stages.gather(drained_at));
        let oldest_pending = pending.into_iter().flatten().min();
        let mut sink = lock(&self.sink);
        sink.count(&self.source.take_losses());
        sink.count(&std::mem::take(&mut self.counts));
        sink.expect_from(oldest_pending.map(|time| unix_millis(time, self.unix_offset)));
        sink.commit(unix_millis(drained_at, self.unix_offset), waiting);
    }

    /// Lets a moment pass, and takes what has come meanwhile.
    fn pause(&mut self) -> Result<()> {
        self.sleep_until(self.clock.now() + STOP_POLL_INTERVAL)?;
        self.drain(SweepWhen::Never);
        Ok(())
    }

    fn finish(mut self) -> Result<()> {
        // The switches tell whether a thread stayed asleep while it was read, so they stop last.
        let asked = self.clock.now();
        self.drain(SweepWhen::Always);
        while self.shards.any(|stages| stages.has_unread_sleepers())
            && self.clock.now() < asked + FLUSH_TIMEOUT
        {
            self.pause()?;
        }
        self.source.stop_sampling();
        let stopped = self.clock.now();
        loop {
            let may_wait = self.clock.now() < stopped + STOP_TIMEOUT;
            self.shards.each(move |stages| stages.may_wait = may_wait);
            self.drain(SweepWhen::Never);
            let waits_for_names = self.shards.any(move |it| it.settle_names(Some(stopped)));
            if !waits_for_names && !self.has_pending_samples() {
                break;
            }
            self.sleep_until(self.clock.now() + STOP_POLL_INTERVAL)?;
        }
        self.shards.each(Stages::finish_sources);
        while self.shards.any(Stages::settle_sources)
            && self.clock.now() < stopped + SOURCES_TIMEOUT
        {
            self.pause()?;
        }
        self.shards.each(move |stages| stages.output.waits.accounts.close(stopped));
        self.commit(stopped, false);
        self.shards.stop();
        let sink = Arc::into_inner(self.sink).context("a shard still holds the sink")?;
        let stored = Mutex::into_inner(sink).unwrap_or_else(PoisonError::into_inner).finish();
        // Dropping the processes has told each runtime's thread to close its session.
        let deadline = self.clock.now() + CLOSE_TIMEOUT;
        while self.sessions.count() > 0 && self.clock.now() < deadline {
            self.source.sleep_until(self.clock.now() + STOP_POLL_INTERVAL / 4)?;
        }
        stored
    }
}
