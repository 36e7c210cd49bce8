//! The thread that owns the data folder: it writes commits, and deletes what is too old or too much.

use std::{
    collections::VecDeque,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
        mpsc::{Receiver, RecvTimeoutError},
    },
    time::Duration,
};

use anyhow::Result;
use model::{Counts, Labels, OnCommit, Progress, Window};

use super::{
    block::Block,
    closed_partition::{ClosedPartition, remove_excess_events},
    damage, files, folder,
    folder::FolderLock,
    format::Row,
    open_partition::OpenPartition,
    warnings::Warnings,
};

/// SQLite's shared memory and the first pages of a new partition.
const FILE_OVERHEAD: u64 = 96 << 10;
/// Blocks are sealed this soon if they are shipped. A sample may wait 16 seconds for names and 3 for
/// a commit, and should reach the server within 30.
const SEAL_EARLY_AFTER: Duration = Duration::from_millis(9500);
/// Small blocks are held in memory until they are sealed, so that must happen even if no more come.
const SEAL_IDLE_AFTER: Duration = Duration::from_secs(65);

/// Something that reads the sealed blocks as they come, to ship them.
pub trait Follower: Send + Sync {
    /// Tells it that there may be new sealed blocks.
    fn wake(&self);
    /// Tells it that this partition is about to be deleted or set aside.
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

    /// Partitions are deleted whole, so each is a small part of either limit. But each repeats the
    /// names of the last, which in a busy hour take half as much room as its samples.
    pub(super) fn partition_life(self) -> Duration {
        (self.retention / 8).clamp(Duration::from_secs(1), Duration::from_secs(2 * 3600))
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
    /// Asks for a block even if nothing was sampled, to find out whether writing works again.
    pub is_failing: AtomicBool,
}

pub struct Writer {
    pub(super) limits: Limits,
    pub(super) feedback: Arc<Feedback>,
    folder: PathBuf,
    closed: VecDeque<ClosedPartition>,
    /// The most that the folder has held since the start.
    most_bytes: u64,
    open: Option<OpenPartition>,
    /// The recorder's epoch for the open partition, or for the last one that was open.
    epoch: Option<u64>,
    next_number: u64,
    warnings: Warnings,
    /// The counters of blocks that could not be written, for the next one that can.
    unwritten: Counts,
    host: Labels,
    followers: Vec<Arc<dyn Follower>>,
    /// Whether the followers are due to be woken.
    has_sealed: bool,
    /// `None` after the lock's file was deleted, until the folder can be locked again.
    lock: Option<FolderLock>,
}

impl Writer {
    pub fn open(folder: &Path, limits: Limits) -> Result<Self> {
        let mut writer = Self {
            limits,
            feedback: Arc::default(),
            folder: folder.into(),
            next_number: 1,
            closed: VecDeque::new(),
            most_bytes: 0,
            open: None,
            epoch: None,
            warnings: Warnings::default(),
            unwritten: Counts::default(),
            host: Labels::new(),
            followers: vec![],
            has_sealed: true,
            lock: None,
        };
        writer.lock_folder()?;
        Ok(writer)
    }

    fn lock_folder(&mut self) -> Result<()> {
        let (lock, contents) = FolderLock::take(&self.folder)?;
        self.lock = Some(lock);
        self.next_number = self.next_number.max(contents.next_number);
        let open = self.open.as_ref().map(|open| &open.path);
        let closed = contents.partitions.into_iter().filter(|path| Some(path) != open);
        self.closed = closed.map(|path| ClosedPartition::new(path, false)).collect();
        self.most_bytes = 0;
        Ok(())
    }

    /// Notices if someone has deleted the open partition, the lock or the whole folder.
    fn check_files(&mut self) {
        if let Some(open) = &self.open
            && let Some(file) = open.deleted_file()
        {
            let now = model::now();
            let until_now = Window { from: now, to: now + 1 };
            let window = open.window.map_or(until_now, |window| window.union(until_now));
            self.warnings.add_deletion(file, window);
            if !open.path.exists() {
                files::remove(&open.path);
            }
            self.give_up_partition();
        }
        if !self.lock.as_ref().is_some_and(FolderLock::is_in_place) {
            self.lock = None;
            if let Err(error) = self.lock_folder() {
                self.fail(error);
                // They may now be another writer's.
                self.closed.clear();
            }
        }
    }

    /// Labels that every process is to have.
    pub fn set_host(&mut self, host: Labels) {
        self.host = host;
    }

    pub fn add_follower(&mut self, follower: Arc<dyn Follower>) {
        self.next_number = self.next_number.max(follower.reached().saturating_add(1));
        self.followers.push(follower);
    }

    /// Finishes the partitions that a crash left behind.
    pub fn recover(&mut self) {
        self.tidy(0);
    }

    fn until_seal(&self) -> Option<Duration> {
        let open = self.open.as_ref()?;
        if open.is_due_for_sealing() {
            return Some(Duration::ZERO);
        }
        let delay = if self.followers.is_empty() { SEAL_IDLE_AFTER } else { SEAL_EARLY_AFTER };
        Some(delay.saturating_sub(open.unsealed_since?.elapsed()))
    }

    /// Fails if the last commit could not be written.
    pub(super) fn run(mut self, commits: &Receiver<Commit>) -> Result<()> {
        loop {
            if self.until_seal() == Some(Duration::ZERO) {
                let is_idle = self.followers.is_empty()
                    && !self.open.as_ref().is_some_and(OpenPartition::is_due_for_sealing);
                if let Some(Err(error)) = self.open.as_mut().map(OpenPartition::seal) {
                    self.fail(error);
                }
                if is_idle {
                    sys::settings::release_free_memory();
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
                Err(RecvTimeoutError::Timeout) => self.check_files(),
                Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        self.close();
        self.tidy(0);
        self.warnings.failure.map_or(Ok(()), Err)
    }

    fn handle(&mut self, commit: Commit) {
        self.check_files();
        // Only the recorder can end a partition, however old: its blocks rely on the earlier ones.
        if self.epoch != Some(commit.epoch) {
            self.close();
        }
        if let Some(mut block) = commit.block {
            let samples = block.rows.len() as u64;
            block.counters.add(block.window, &std::mem::take(&mut self.unwritten));
            let counts = block.counters.within(Window::ALL);
            // The last partition gets its roll-ups first, since they take room too.
            self.tidy(block.largest_size());
            let is_written =
                self.write(commit.epoch, block, &commit.provisional).unwrap_or_else(|error| {
                    self.fail(error);
                    false
                });
            if !is_written {
                self.unwritten = counts;
                self.feedback.lost.fetch_add(samples, Ordering::Relaxed);
            } else if self.warnings.failure.take().is_some() {
                tracing::info!("writing to the data folder works again");
                self.feedback.is_failing.store(false, Ordering::Relaxed);
                self.closed.iter_mut().for_each(ClosedPartition::retry);
            }
        }
        let progress =
            Progress { warnings: self.warnings.list(self.oldest_kept()), ..commit.progress };
        for reply in commit.waiting {
            reply(progress.clone());
        }
    }

    fn fail(&mut self, error: anyhow::Error) {
        let error = error.context(format!("cannot write to {}", self.folder.display()));
        if self.warnings.failure.is_none() {
            tracing::error!("{error:#}; samples are lost until that works again");
        }
        self.warnings.failure = Some(error);
        self.feedback.is_failing.store(true, Ordering::Relaxed);
        self.give_up_partition();
    }

    /// Once a block is missing from the open partition, later ones could refer to what it defined.
    /// So the recorder is asked for a new partition.
    fn give_up_partition(&mut self) {
        if let Some(path) = self.open.take().map(|open| open.path) {
            self.closed.push_back(ClosedPartition::new(path, true));
        }
        self.ask_for_partition();
    }

    fn ask_for_partition(&self) {
        self.feedback.next_epoch.store(self.epoch.map_or(0, |it| it + 1), Ordering::Relaxed);
    }

    /// Returns false if the block belongs to a partition that has been given up, or the folder is
    /// not locked. The cause of either has been reported.
    fn write(&mut self, epoch: u64, mut block: Block, provisional: &[Row]) -> Result<bool> {
        if self.epoch != Some(epoch) {
            self.epoch = Some(epoch);
            let Some(lock) = &self.lock else {
                self.ask_for_partition();
                return Ok(false);
            };
            let number = self.next_number;
            self.next_number += 1;
            lock.note_next_number(self.next_number);
            block.keys.host = self.host.clone();
            block.keys.salt = fastrand::u64(..);
            self.has_sealed = true;
            self.open = Some(OpenPartition::create(&self.folder, number, self.limits.log_bytes())?);
        }
        let Some(open) = &mut self.open else { return Ok(false) };
        open.append(block, provisional)?;
        Ok(true)
    }

    fn close(&mut self) {
        if let Some(open) = self.open.take() {
            let path = open.path.clone();
            if let Err(error) = open.close(self.limits.max_bytes) {
                tracing::warn!("cannot close {}: {error:#}", path.display());
            }
            self.closed.push_back(ClosedPartition::new(path, false));
        }
    }

    fn check_and_finish_closed(&mut self) {
        let suspects = damage::take_suspects(&self.folder);
        if let Some(open) = self.open.as_ref().filter(|open| suspects.contains(&open.path)) {
            // It will be checked once it is closed.
            damage::suspect(&open.path);
            self.ask_for_partition();
        }
        for closed in &mut self.closed {
            self.has_sealed |= closed.is_due();
            if let Some(damage) = closed.check_and_finish(suspects.contains(&closed.path)) {
                if let Some(number) = files::number(&closed.path) {
                    self.followers.iter().for_each(|it| it.release(number, &closed.path));
                }
                closed.set_aside(&damage);
            }
        }
    }

    /// The room on the disk. What the file system reserves for root counts until a write has failed.
    fn free_bytes(&self) -> u64 {
        folder::free_bytes(&self.folder, self.warnings.failure.is_none()).unwrap_or(u64::MAX)
    }

    /// The time before which history is past the retention.
    fn oldest_kept(&self) -> i64 {
        model::now().saturating_sub(self.limits.retention.as_millis() as i64)
    }

    /// Finishes closed partitions, and deletes those that are past a limit. It also makes room for a
    /// block of `incoming` bytes.
    fn tidy(&mut self, incoming: u64) {
        let oldest = self.oldest_kept();
        self.check_and_finish_closed();

        let open_bytes = self.open.as_ref().map_or(0, |open| files::bytes(&open.path));
        if open_bytes > self.limits.partition_bytes() {
            self.ask_for_partition();
        }
        // All that is written is in the log and in the file for a while, and sealing writes it again.
        let needed = 3 * incoming + FILE_OVERHEAD + self.limits.log_bytes();
        let bytes_to_seal = self.open.as_ref().map_or(0, |open| open.bytes_to_seal(open_bytes));
        let room = self.limits.max_bytes.saturating_sub(open_bytes + bytes_to_seal + needed);
        remove_excess_events(
            &mut self.closed,
            room.saturating_sub(open_bytes),
            self.limits.max_bytes,
        );
        let mut total = open_bytes + self.closed.iter().map(|closed| closed.bytes).sum::<u64>();
        let lacking = if incoming > 0 { needed.saturating_sub(self.free_bytes()) } else { 0 };
        let room_on_disk = total.saturating_sub(lacking);
        self.most_bytes = self.most_bytes.max(total);
        let mut may_delete_early = true;
        self.closed.retain(|closed| {
            if closed.is_foreign {
                return closed.path.exists();
            }
            // Whoever filled the disk may take all that we free, so we keep half of the history.
            may_delete_early &= total - closed.bytes >= self.most_bytes.div_ceil(2);
            let is_deleted_early = may_delete_early && total > room_on_disk;
            let keep = total <= room && closed.ends >= oldest && !is_deleted_early;
            if is_deleted_early {
                self.warnings.add_early_deletion(&closed.path, closed.ends);
            }
            if !keep {
                if let Some(number) = files::number(&closed.path) {
                    self.followers.iter().for_each(|it| it.release(number, &closed.path));
                }
                files::remove(&closed.path);
                total -= closed.bytes;
            }
            keep
        });
    }
}
