//! The thread that owns the data folder: it writes commits, and deletes what is too old or too much.

use std::{
    collections::VecDeque,
    fs::{DirBuilder, File, OpenOptions, TryLockError},
    os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
        mpsc::{Receiver, RecvTimeoutError},
    },
    time::Duration,
};

use anyhow::{Context, Result, bail};
use model::{Counts, Labels, OnCommit, Progress, Window};

use super::{Row, closed::Closed, damage, format::Block, partition, partition::Open};

/// SQLite's shared memory and the first pages of a new partition.
const FILE_OVERHEAD: u64 = 96 << 10;
/// With a follower. A sample may wait 16 seconds for names and 3 for a commit, and is to be shipped
/// within 30.
const SEAL_EARLY_AFTER: Duration = Duration::from_millis(9500);

/// Ships sealed blocks.
pub trait Follower: Send + Sync {
    /// There may be new ones.
    fn wake(&self);
    /// This partition is about to go.
    fn release(&self, number: u64, path: &Path);
    /// The number of the partition that it has reached.
    fn reached(&self) -> u64;
}

#[derive(Clone, Copy)]
pub struct Limits {
    pub retention: Duration,
    pub max_bytes: u64,
}

impl Limits {
    pub const NONE: Self = Self { retention: Duration::from_secs(1 << 40), max_bytes: u64::MAX };

    /// Partitions are deleted whole, so each is a small part of either limit.
    pub(super) fn partition_life(self) -> Duration {
        (self.retention / 8).clamp(Duration::from_secs(1), Duration::from_secs(3600))
    }

    fn partition_bytes(self) -> u64 {
        (self.max_bytes / 8).min(64 << 20)
    }

    fn log_bytes(self) -> u64 {
        (self.max_bytes / 64).min(2 << 20)
    }
}

pub(super) struct Commit {
    pub epoch: u64,
    pub block: Option<Block>,
    pub provisional: Vec<Row>,
    pub progress: Progress,
    pub waiting: Vec<OnCommit>,
}

/// What the writer tells the recorder.
#[derive(Default)]
pub(super) struct Feedback {
    /// Asks for a new partition, if above the recorder's epoch.
    pub next_epoch: AtomicU64,
    /// Samples that could not be written.
    pub lost: AtomicU64,
}

pub struct Writer {
    pub(super) limits: Limits,
    pub(super) feedback: Arc<Feedback>,
    folder: PathBuf,
    closed: VecDeque<Closed>,
    /// The most that the folder has held since the start.
    most_bytes: u64,
    open: Option<Open>,
    /// That of the open partition, or of the last one that was.
    epoch: Option<u64>,
    next_number: u64,
    failure: Option<anyhow::Error>,
    /// The tallies of blocks that could not be written, for the next one that can.
    unwritten: Counts,
    host: Labels,
    followers: Vec<Arc<dyn Follower>>,
    /// Whether they have yet to hear of something.
    has_sealed: bool,
    /// It holds the next number, so that none is used twice although partitions are deleted.
    lock: File,
}

impl Writer {
    pub fn open(folder: &Path, limits: Limits) -> Result<Self> {
        let cannot_use = || format!("cannot use {} as the data folder", folder.display());
        DirBuilder::new().recursive(true).mode(0o700).create(folder).with_context(cannot_use)?;
        for (_, path) in partition::list(folder).with_context(cannot_use)? {
            partition::refuse_newer(&path)?;
        }
        let mut options = OpenOptions::new();
        options.read(true).write(true).create(true).mode(0o600).custom_flags(libc::O_NOFOLLOW);
        let lock = options.open(folder.join("lock")).with_context(cannot_use)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => {
                bail!(
                    "another profiler is already writing to {}: stop it, or choose another --data-dir",
                    folder.display()
                )
            }
            outcome => outcome.with_context(cannot_use)?,
        }
        let mut files = partition::list(folder).with_context(cannot_use)?;
        files.extend(partition::list_damaged(folder).with_context(cannot_use)?);
        files.sort();
        let noted = std::io::read_to_string(&lock).ok().and_then(|text| text.trim().parse().ok());
        let after_last = files.last().map_or(1, |(number, _)| number.saturating_add(1));
        Ok(Self {
            limits,
            feedback: Arc::default(),
            folder: folder.into(),
            next_number: after_last.max(noted.unwrap_or(0)),
            closed: files.into_iter().map(|(_, path)| Closed::new(path, false)).collect(),
            most_bytes: 0,
            open: None,
            epoch: None,
            failure: None,
            unwritten: Counts::default(),
            host: Labels::new(),
            followers: vec![],
            has_sealed: true,
            lock,
        })
    }

    /// Labels that every process is to have.
    pub fn set_host(&mut self, host: Labels) {
        self.host = host;
    }

    pub fn add_follower(&mut self, follower: Arc<dyn Follower>) {
        self.next_number = self.next_number.max(follower.reached().saturating_add(1));
        self.followers.push(follower);
    }

    /// Makes what a crash left behind final.
    pub fn recover(&mut self) {
        self.tidy(0);
    }

    fn until_seal(&self) -> Option<Duration> {
        let open = self.open.as_ref()?;
        if open.is_due_for_sealing() {
            return Some(Duration::ZERO);
        }
        let since = open.unsealed_since.filter(|_| !self.followers.is_empty())?;
        Some(SEAL_EARLY_AFTER.saturating_sub(since.elapsed()))
    }

    /// Fails if the last commit could not be written.
    pub(super) fn run(mut self, commits: &Receiver<Commit>) -> Result<()> {
        loop {
            if self.until_seal() == Some(Duration::ZERO) {
                if let Some(Err(error)) = self.open.as_mut().map(Open::seal) {
                    self.abandon(error);
                }
                self.has_sealed = true;
            }
            self.tidy(0);
            if std::mem::take(&mut self.has_sealed) {
                self.followers.iter().for_each(|it| it.wake());
            }
            let patience = self.until_seal().unwrap_or(Duration::from_secs(60));
            match commits.recv_timeout(self.limits.partition_life().min(patience)) {
                Ok(commit) => self.handle(commit),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        self.close();
        self.tidy(0);
        self.failure.map_or(Ok(()), Err)
    }

    fn handle(&mut self, commit: Commit) {
        // However old the open partition is, only the recorder knows that no more of it will come.
        if self.epoch != Some(commit.epoch) {
            self.close();
        }
        if let Some(mut block) = commit.block {
            let samples = block.rows.len() as u64;
            block.tallies.add(block.window, &std::mem::take(&mut self.unwritten));
            let counts = block.tallies.within(Window::ALL);
            // The last partition gets its roll-ups first, since they take room too.
            self.tidy(block.largest_size());
            match self.write(commit.epoch, block, &commit.provisional) {
                Ok(()) if self.failure.take().is_some() => {
                    tracing::info!("writing to the data folder works again");
                    self.closed.iter_mut().for_each(Closed::retry);
                }
                Ok(()) => {}
                Err(error) => {
                    self.abandon(error);
                    self.unwritten = counts;
                    self.feedback.lost.fetch_add(samples, Ordering::Relaxed);
                }
            }
        }
        commit.waiting.into_iter().for_each(|reply| reply(commit.progress.clone()));
    }

    /// Later blocks of the open partition could lack definitions, so another one is asked for.
    fn abandon(&mut self, error: anyhow::Error) {
        let error = error.context(format!("cannot write to {}", self.folder.display()));
        if self.failure.is_none() {
            tracing::error!("{error:#}; samples are lost until that works again");
            self.failure = Some(error);
        }
        let abandoned = self.open.take().map(|open| open.path);
        self.closed.extend(abandoned.map(|path| Closed::new(path, true)));
        self.ask_for_partition();
    }

    fn ask_for_partition(&self) {
        self.feedback.next_epoch.store(self.epoch.map_or(0, |it| it + 1), Ordering::Relaxed);
    }

    fn write(&mut self, epoch: u64, mut block: Block, provisional: &[Row]) -> Result<()> {
        if self.epoch.replace(epoch) != Some(epoch) {
            let path = partition::path(&self.folder, self.next_number);
            self.next_number += 1;
            block.keys.host = self.host.clone();
            block.keys.salt = fastrand::u64(..);
            self.has_sealed = true;
            self.lock.write_all_at(format!("{}\n", self.next_number).as_bytes(), 0).ok();
            let created = Open::create(path.clone(), self.limits.log_bytes());
            self.open = Some(created.inspect_err(|_| partition::remove(&path))?);
        }
        self.open.as_mut().context("an earlier write failed")?.append(block, provisional)
    }

    fn close(&mut self) {
        if let Some(open) = self.open.take() {
            let path = open.path.clone();
            if let Err(error) = open.close() {
                tracing::warn!("cannot close {}: {error:#}", path.display());
            }
            self.closed.push_back(Closed::new(path, false));
        }
    }

    fn tend_closed(&mut self) {
        let suspects = damage::take_suspects(&self.folder);
        if let Some(open) = self.open.as_ref().filter(|open| suspects.contains(&open.path)) {
            // It is looked into once it has ended.
            damage::suspect(&open.path);
            self.ask_for_partition();
        }
        for closed in &mut self.closed {
            self.has_sealed |= closed.is_due();
            if let Some(damage) = closed.tend(suspects.contains(&closed.path)) {
                if let Some(number) = partition::number(&closed.path) {
                    self.followers.iter().for_each(|it| it.release(number, &closed.path));
                }
                closed.set_aside(&damage);
            }
        }
    }

    /// Blocks that are kept for root count until a write has failed.
    fn free_bytes(&self) -> u64 {
        let disk = rustix::fs::fstatvfs(&self.lock).ok().filter(|disk| disk.f_blocks > 0);
        disk.map_or(u64::MAX, |disk| {
            let blocks = if self.failure.is_some() { disk.f_bavail } else { disk.f_bfree };
            blocks.saturating_mul(disk.f_frsize)
        })
    }

    /// Also makes room for a block of `incoming` bytes.
    fn tidy(&mut self, incoming: u64) {
        let oldest = model::now().saturating_sub(self.limits.retention.as_millis() as i64);
        self.tend_closed();

        let open_bytes = self.open.as_ref().map_or(0, |open| partition::bytes(&open.path));
        if open_bytes > self.limits.partition_bytes() {
            self.ask_for_partition();
        }
        // All that is written is in the log and in the file for a while, and sealing writes it again.
        let needed = 3 * incoming + FILE_OVERHEAD + self.limits.log_bytes();
        let room = self.limits.max_bytes.saturating_sub(open_bytes + needed);
        let mut total = open_bytes + self.closed.iter().map(|closed| closed.bytes).sum::<u64>();
        let lacking = if incoming > 0 { needed.saturating_sub(self.free_bytes()) } else { 0 };
        let room_on_disk = total.saturating_sub(lacking);
        self.most_bytes = self.most_bytes.max(total);
        let mut may_give_way = true;
        self.closed.retain(|closed| {
            // Whoever has filled the disk may take all that is freed, so half of the history stays.
            may_give_way &= total - closed.bytes >= self.most_bytes.div_ceil(2);
            let gives_way = may_give_way && total > room_on_disk;
            let keep = total <= room && closed.ends >= oldest && !gives_way;
            if gives_way {
                tracing::warn!("the disk is full, so {} is deleted early", closed.path.display());
            }
            if !keep {
                if let Some(number) = partition::number(&closed.path) {
                    self.followers.iter().for_each(|it| it.release(number, &closed.path));
                }
                partition::remove(&closed.path);
                total -= closed.bytes;
            }
            keep
        });
    }
}
