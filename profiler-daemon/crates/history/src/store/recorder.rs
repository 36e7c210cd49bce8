//! Turns the agent's samples into blocks, and queues those for the writer. It runs on the agent's
//! thread, and so never waits for the disk.

use std::{
    sync::{
        Arc,
        atomic::Ordering,
        mpsc::{SyncSender, TrySendError, sync_channel},
    },
    thread::JoinHandle,
    time::Duration,
};

use anyhow::{Result, anyhow};
use model::{
    Counts, Frame, OnCommit, Process, Progress, Reason, SampleHead, SampleType, Sink, ThreadState,
    TimedEvent, Window,
};
use sys::{memory, priority::Urgent};

use super::{
    block::Block,
    format::{EventRecord, Row},
    interner::Interner,
    long_waits::{LongWait, LongWaits},
    writer::{Commit, Feedback, Writer},
};

/// A partition is closed when its dictionaries take this much memory, or a 64th of a memory limit:
/// a query takes many times as much for them.
const MAX_INTERNER_BYTES: usize = 48 << 20;
/// Sources come after their samples, and belong in the same partition. So one that is full stays
/// open for up to this long, or for a quarter of its life, while they are being looked up.
const SOURCES_GRACE: Duration = Duration::from_secs(6);
const MAX_QUEUED_COMMITS: usize = 8;
/// While the disk takes nothing, samples pile up to this many, and then are counted as lost.
const MAX_UNSENT_ROWS: usize = 500_000;
const MAX_UNSENT_EVENTS: usize = 50_000;

pub struct Recorder {
    interner: Interner,
    max_interner_bytes: usize,
    /// Goes up whenever the interner starts afresh, which tells the writer to start a new partition.
    epoch: u64,
    epoch_began: i64,
    /// When the partition reached its age, or its dictionaries their size.
    full_since: Option<i64>,
    /// The epoch of the last commit that was queued.
    sent_epoch: u64,
    partition_life: Duration,
    block: Block,
    provisional: Vec<Row>,
    had_provisional: bool,
    long_waits: LongWaits,
    /// The sampling period, if waits are recorded.
    wait_period: Option<u64>,
    /// The end of the last block.
    written_until: i64,
    /// One partition must not hold times from both sides of a step of the clock.
    needs_partition: bool,
    /// The writer had no room for the last commit.
    is_stalled: bool,
    /// The time of the oldest sample that the agent has yet to add.
    expected_from: Option<i64>,
    counts: Counts,
    /// The time of the last commit.
    counted_since: i64,
    /// The time of the last commit that made a block.
    watched_since: i64,
    progress: Progress,
    feedback: Arc<Feedback>,
    commits: SyncSender<Commit>,
    writer: JoinHandle<Result<()>>,
}

impl Recorder {
    pub fn start(writer: Writer, wait_period: Option<u64>) -> Result<Self> {
        Self::start_at(writer, wait_period, model::now())
    }

    /// Starts at the time `now`. Later times come from the commits.
    pub fn start_at(writer: Writer, wait_period: Option<u64>, now: i64) -> Result<Self> {
        let (commits, inbox) = sync_channel(MAX_QUEUED_COMMITS);
        Ok(Self {
            interner: Interner::default(),
            max_interner_bytes: MAX_INTERNER_BYTES
                .min(memory::limit().unwrap_or(u64::MAX) as usize / 64),
            epoch: 0,
            epoch_began: now,
            full_since: None,
            sent_epoch: 0,
            partition_life: writer.limits.partition_life(),
            block: Block::default(),
            provisional: vec![],
            had_provisional: false,
            long_waits: LongWaits::default(),
            wait_period,
            written_until: 0,
            needs_partition: false,
            is_stalled: false,
            expected_from: None,
            counts: Counts::default(),
            counted_since: now,
            watched_since: now,
            progress: Progress::default(),
            feedback: writer.feedback.clone(),
            commits,
            writer: std::thread::Builder::new().name("store".into()).spawn(move || {
                let _urgent = Urgent::begin();
                writer.run(&inbox)
            })?,
        })
    }

    /// Returns when everything is on disk. The time since the last commit does not count as
    /// watched: the agent may have spent it waiting for names, with sampling stopped.
    pub fn finish(mut self) -> Result<()> {
        let last = self.prepare(self.counted_since, vec![], true);
        self.commits.send(last).ok();
        drop(self.commits);
        self.writer.join().map_err(|_| anyhow!("the store's writer crashed"))?
    }

    fn row(&mut self, process: &Arc<Process>, head: &SampleHead, frames: &[Arc<Frame>]) -> Row {
        self.rotate_if_due();
        let thread = self.interner.thread(process, head, &mut self.block);
        let (stack, leaf) = self.interner.stack(frames, &mut self.block);
        Row {
            time: head.time,
            thread,
            stack,
            kind: head.state as u32,
            count: (head.state == ThreadState::Running).into(),
            weight_ns: head.weight_ns,
            duration_ns: head.duration_ns,
            leaf,
        }
    }

    /// Says whether the block can take another row, and counts the loss if not.
    fn admit_row(&mut self) -> bool {
        let is_full = self.block.rows.len() >= MAX_UNSENT_ROWS
            || self.interner.bytes() > 4 * MAX_INTERNER_BYTES && !self.is_blank();
        self.counts.add(Reason::StoreBehind, is_full.into());
        !is_full
    }

    /// These have a room of their own, so that they never take that of thread time.
    fn admit_event(&mut self) -> bool {
        let is_full = self.block.measures.len() >= MAX_UNSENT_ROWS / 2
            || self.block.events.entries.len() >= MAX_UNSENT_EVENTS
            || self.interner.bytes() > 2 * MAX_INTERNER_BYTES && !self.is_blank();
        self.counts.add(Reason::EventsLost, is_full.into());
        !is_full
    }

    /// Whether all that refers to the interner's numbers has been queued, so a new partition can start.
    fn is_blank(&self) -> bool {
        self.block.rows.is_empty()
            && self.block.measures.is_empty()
            && self.block.events.entries.is_empty()
            && self.block.names.sources.is_empty()
            && self.provisional.is_empty()
            && self.block.keys.wait_ends.is_empty()
            && self.block.window == Window::default()
    }

    fn rotate_if_due(&mut self) {
        let now = self.counted_since;
        let since = |time: i64| Duration::from_millis(now.abs_diff(time));
        if since(self.epoch_began) >= self.partition_life
            || self.interner.bytes() > self.max_interner_bytes
        {
            self.full_since.get_or_insert(now);
        }
        let has_had_grace = |full| since(full) >= SOURCES_GRACE.min(self.partition_life / 4);
        let is_due = self.feedback.next_epoch.load(Ordering::Relaxed) > self.epoch
            || self.needs_partition
            || self
                .full_since
                .is_some_and(|full| !self.interner.awaits_sources() || has_had_grace(full));
        if is_due && self.is_blank() {
            self.interner = Interner::default();
            self.epoch += 1;
            self.epoch_began = self.counted_since;
            self.long_waits.start_partition(self.written_until);
            self.needs_partition = false;
            self.full_since = None;
        }
    }

    fn prepare(&mut self, now: i64, waiting: Vec<OnCommit>, is_last: bool) -> Commit {
        self.interner.write_sources(&mut self.block, is_last || self.full_since.is_some());
        self.rotate_if_due();
        self.interner.forget_recent();
        self.counts.add(Reason::StoreFailed, self.feedback.lost.swap(0, Ordering::Relaxed));
        let counts = std::mem::take(&mut self.counts);
        let since_last_commit = Window { from: self.counted_since.min(now - 1), to: now };
        self.counted_since = now;
        self.block.counters.add(since_last_commit, &counts);
        self.progress.counts.add_all(&counts);
        self.progress.complete_until = self.expected_from.map_or(now, |time| time.min(now));

        // An idle machine causes no writes: the next block will cover the idle time. But a long wait
        // is known to last only until the end of the last block, so with thread time each commit writes.
        let has_news = is_last
            || self.wait_period.is_some()
            || self.feedback.is_failing.load(Ordering::Relaxed)
            || self.had_provisional
            || !self.is_blank()
            || !self.block.counters.entries.is_empty();
        self.had_provisional = !self.provisional.is_empty();
        let block = has_news.then(|| self.take_block(since_last_commit));
        // A query that asked for this commit may end within the millisecond `now`.
        self.progress.idle = Some(Window { from: self.watched_since, to: now + 1 });
        let provisional = std::mem::take(&mut self.provisional);
        Commit { epoch: self.epoch, block, provisional, progress: self.progress.clone(), waiting }
    }

    /// Ends the current block. It covers all the time since the last one, and every row.
    fn take_block(&mut self, since_last_commit: Window) -> Block {
        let to = since_last_commit.to;
        let watched = Window { from: self.watched_since.min(since_last_commit.from), to };
        self.watched_since = to;
        let first_wait = self.long_waits.write(&mut self.interner, &mut self.block);
        let waits = first_wait.map(|from| Window { from, to });
        let rows = self.block.rows.iter().chain(&self.block.measures).chain(&self.provisional);
        let events = self.block.events.entries.iter().map(|record| record.event.span());
        let window = rows.map(Row::span).chain(events).chain(waits).fold(watched, Window::union);
        self.written_until = self.written_until.max(window.to);
        self.block.keys.wait_period_ns = self.wait_period.unwrap_or(0);
        self.block.append(Block { window, ..Block::default() });
        std::mem::take(&mut self.block)
    }
}

impl Sink for Recorder {
    fn add(&mut self, process: &Arc<Process>, head: &SampleHead, frames: &[Arc<Frame>]) {
        if !self.admit_row() {
            return;
        }
        let row = self.row(process, head, frames);
        self.block.rows.push(row);
        self.progress.samples += row.count;
        self.counts.add_flaws(frames.iter().filter_map(|frame| frame.flaw), row.count);
    }

    fn add_measure(
        &mut self,
        sample_type: SampleType,
        process: &Arc<Process>,
        head: &SampleHead,
        frames: &[Arc<Frame>],
    ) {
        if self.admit_event() {
            let row = Row { kind: sample_type as u32, count: 1, ..self.row(process, head, frames) };
            self.block.measures.push(row);
        }
    }

    fn add_event(&mut self, process: &Arc<Process>, event: TimedEvent) {
        if self.admit_event() {
            self.rotate_if_due();
            let process = self.interner.process(process, &mut self.block);
            self.block.events.entries.push(EventRecord { process, event });
        }
    }

    fn begin_long_wait(
        &mut self,
        key: u64,
        process: Arc<Process>,
        head: SampleHead,
        frames: Vec<Arc<Frame>>,
    ) {
        self.long_waits.begin(key, LongWait { process, head, frames });
    }

    fn end_long_wait(&mut self, key: u64, time: i64) {
        self.rotate_if_due();
        if let Some(wait) = self.long_waits.end(key, time, &mut self.block) {
            self.add(&wait.process, &wait.head, &wait.frames);
        }
    }

    fn add_provisional(
        &mut self,
        process: &Arc<Process>,
        head: &SampleHead,
        frames: &[Arc<Frame>],
    ) {
        let row = self.row(process, head, frames);
        self.provisional.push(row);
    }

    fn step_clock(&mut self, millis: i64) {
        self.long_waits.shift_unwritten(millis);
        self.counted_since += millis;
        self.watched_since += millis;
        self.written_until = self.counted_since;
        self.needs_partition = true;
    }

    fn add_gap(&mut self, gap: Window) {
        if gap.millis() > 0 {
            let mut counts = Counts::default();
            counts.add(Reason::Suspended, (gap.millis() as u64).div_ceil(1000));
            self.block.counters.add(gap, &counts);
            self.progress.counts.add_all(&counts);
        }
    }

    fn wants_sources(&self) -> bool {
        self.full_since.is_some() && self.interner.awaits_sources()
    }

    fn shed(&mut self) {
        self.needs_partition |= self.interner.bytes() > MAX_INTERNER_BYTES / 16;
    }

    fn is_nearly_full(&self, more_rows: usize) -> bool {
        !self.is_stalled && self.block.rows.len() + more_rows > MAX_UNSENT_ROWS / 4
    }

    fn count(&mut self, counts: &Counts) {
        self.counts.add_all(counts);
    }

    fn expect_from(&mut self, time: Option<i64>) {
        self.expected_from = time;
    }

    fn commit(&mut self, now: i64, waiting: Vec<OnCommit>) {
        let commit = self.prepare(now, waiting, false);
        if commit.block.is_none() && commit.waiting.is_empty() && self.sent_epoch == self.epoch {
            return;
        }
        let sent = self.commits.try_send(commit);
        self.is_stalled = sent.is_err();
        if let Err(TrySendError::Full(unsent) | TrySendError::Disconnected(unsent)) = sent {
            // The next commit takes this block along.
            self.block = unsent.block.unwrap_or_default();
            self.had_provisional = true;
            let stalled = Progress { complete_until: 0, idle: None, ..unsent.progress };
            for reply in unsent.waiting {
                reply(stalled.clone());
            }
        } else {
            self.sent_epoch = self.epoch;
        }
    }

    fn finish(self: Box<Self>) -> Result<()> {
        (*self).finish()
    }
}
