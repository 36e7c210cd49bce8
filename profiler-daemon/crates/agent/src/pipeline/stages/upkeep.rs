//! What the event loop has the stages do between drains, and when they need the next.

use sys::{MILLISECOND, SECOND, lock};

use super::Stages;
use crate::{pipeline::unnamed, thread_time::Frames};

/// How long the end waits for the events that runtimes still hold.
const LAST_EVENTS: u64 = 2 * SECOND;
const DRAINS_PER_AGE: u64 = 32;
const SHORTEST_DRAIN_INTERVAL: u64 = 30 * MILLISECOND;

impl Stages {
    /// A process takes the names in its memory with it when it ends. So that this costs only a small
    /// share of its samples, they are drained sooner while it is young.
    pub fn next_early_drain(&self, now: u64) -> u64 {
        let Some(started) = self.walker.youngest_in_memory else { return u64::MAX };
        let age = now.saturating_sub(started);
        now + (age / DRAINS_PER_AGE).max(SHORTEST_DRAIN_INTERVAL)
    }

    /// Takes the events and fills in the names that have come, and says whether samples still wait for more. `ending` is
    /// when sampling stopped, if it has.
    pub fn settle_names(&mut self, ending: Option<u64>) -> bool {
        let now = self.clock.now();
        let awaits_events =
            ending.is_some_and(|at| self.listened.finish() && now < at + LAST_EVENTS);
        self.listened.collect(ending.unwrap_or(now), &mut self.output, &mut self.counts);
        self.output.settle_names(now, ending, !self.may_wait, &mut self.counts) || awaits_events
    }

    /// Every shard does this about once a second, before `maintain_shared`.
    pub fn share_cgroup_samples(&mut self) {
        lock(&self.throttling).add(std::mem::take(&mut self.cgroup_samples), &mut self.counts);
    }

    /// One shard does this for all.
    pub fn maintain_shared(&mut self, now: u64) {
        lock(&self.throttling).record(&mut self.output, &mut self.counts);
        lock(&self.frequent).forget_old(now);
    }

    /// Whether a late drain could cost names, or blur the times of events.
    pub fn needs_regular_drains(&self, now: u64) -> bool {
        now < self.runtime_sampled_at + unnamed::MAX_WAIT
            || !self.listened.is_empty()
            || self.oldest_pending().is_some()
            || lock(&self.throttling).is_busy(now)
    }

    /// Asks for the source lines of all that has been sampled, without the usual delays.
    pub fn hurry_sources(&mut self) {
        self.walker.files.sources.hurry();
    }

    pub fn finish_sources(&mut self) {
        self.walker.files.sources.finish();
    }

    /// Says whether lines that are in a hurry are still to come.
    pub fn settle_sources(&mut self) -> bool {
        self.walker.files.sources.advance(&mut self.counts);
        self.walker.files.sources.is_hurrying()
    }

    /// Shares out the time of waits that had no stack. Unless `is_urgent`, some may be kept back.
    pub fn settle_waits(&mut self, is_urgent: bool) {
        let now = self.clock.now();
        for (sample, stack) in self.young.update(now, &mut self.inspections, &self.table.log) {
            stack.set(Frames::Pending);
            self.retry_sleeper((sample, stack));
        }
        self.output.waits.accounts.settle((!is_urgent).then_some(now));
    }

    /// Whether a thread that a sweep found has yet to be read.
    pub fn has_unread_sleepers(&self) -> bool {
        self.sleepers.oldest().is_some() || self.pending.has_unread_sleepers()
    }

    /// Gives the sink all that belongs in the next commit. Gives `oldest_pending`.
    pub fn gather(&mut self, drained_at: u64) -> Option<u64> {
        self.output.gather(&std::mem::take(&mut self.counts), drained_at);
        self.oldest_pending()
    }

    /// Lets go of dead processes and unused binaries, and says whether there were any.
    pub fn forget_unused(&mut self) -> bool {
        self.walker.stack.clear();
        let has_forgotten_processes = self.table.sweep(self.clock.now());
        self.workers.maintain();
        self.inspections.sweep();
        self.walker.files.maintain() || has_forgotten_processes
    }

    /// Lets go of all that can be worked out again.
    pub fn shed(&mut self) {
        self.table.shed(self.clock.now());
        self.walker.files.binaries.shed();
        self.kernel.shed();
    }
}
