//! A partition that is no longer written, until it is deleted.

use std::{
    collections::VecDeque,
    path::PathBuf,
    time::{Duration, Instant},
};

use rusqlite::{Connection, OpenFlags};

use super::{
    damage, database,
    database::{NewerFormat, UnknownFormat},
    event_removal, files,
    finish::finish,
};

/// Finishing takes CPU time even if the disk then has no room, so it is not tried again at once.
const RETRY_AFTER: Duration = Duration::from_secs(60);
/// On a full store, the runtimes' events keep one part in this many.
const SHARE_OF_EVENTS: u64 = 8;

pub struct ClosedPartition {
    pub path: PathBuf,
    pub bytes: u64,
    /// The part of those that can be freed by removing its events. Zero until it is finished.
    event_bytes: u64,
    /// The time of its latest sample, at most.
    pub ends: i64,
    /// Its format is not ours, so it must not be written, renamed or deleted.
    pub is_foreign: bool,
    /// When to finish it. `None` once it is finished or set aside.
    finish_at: Option<Instant>,
    /// A write to it failed, so its provisional samples are written again to a later partition.
    was_abandoned: bool,
    /// Keeps it readable on a full disk. Whoever opens a file first must rebuild the index of its
    /// log, and that takes room.
    kept_open: Option<Connection>,
}

impl ClosedPartition {
    pub fn new(path: PathBuf, was_abandoned: bool) -> Self {
        // A partition that has been set aside has no number.
        let finish_at = files::number(&path).map(|_| Instant::now());
        Self {
            bytes: files::bytes(&path),
            event_bytes: 0,
            ends: files::modified(&path),
            path,
            is_foreign: false,
            finish_at,
            was_abandoned,
            kept_open: None,
        }
    }

    /// Call this when the disk takes writes again.
    pub fn retry(&mut self) {
        self.finish_at = self.finish_at.map(|_| Instant::now());
    }

    pub fn is_due(&self) -> bool {
        self.finish_at.is_some_and(|at| at <= Instant::now())
    }

    /// Checks it if it is suspect, and finishes it if that is due. Returns any damage that is found.
    pub fn check_and_finish(&mut self, is_suspect: bool) -> Option<anyhow::Error> {
        if (is_suspect || self.is_due()) && self.has_foreign_format() {
            return None;
        }
        if is_suspect
            && let Some(damage) = damage::check(&self.path).err().filter(damage::is_damage)
        {
            return Some(damage);
        }
        if !self.is_due() {
            return None;
        }
        match finish(&self.path, self.was_abandoned) {
            Ok(finished) => {
                let was_busy = finished.as_ref().is_some_and(|finished| finished.was_busy);
                self.ends = finished.map_or(i64::MIN, |finished| finished.window.to);
                self.finish_at = was_busy.then(Instant::now);
                self.kept_open = None;
                if !was_busy {
                    self.event_bytes = event_removal::event_bytes(&self.path).unwrap_or(0);
                }
            }
            Err(error) if damage::is_damage(&error) => return Some(error),
            Err(error) => {
                if self.kept_open.is_none() {
                    tracing::warn!("cannot finish {} for now: {error:#}", self.path.display());
                    let opened = database::open(&self.path, OpenFlags::SQLITE_OPEN_READ_ONLY);
                    self.kept_open = opened.ok().flatten();
                }
                self.finish_at = Some(Instant::now() + RETRY_AFTER);
            }
        }
        self.bytes = files::bytes(&self.path);
        None
    }

    /// If this fails it is not tried again, and the partition is deleted whole in its turn.
    fn remove_events(&mut self) {
        self.event_bytes = 0;
        if let Err(error) = event_removal::remove_events(&self.path) {
            tracing::warn!("cannot remove the events of {}: {error:#}", self.path.display());
        }
        self.bytes = files::bytes(&self.path);
    }

    fn has_foreign_format(&mut self) -> bool {
        let error = database::peek_format(&self.path).err();
        let error = error.filter(|error| error.is::<UnknownFormat>() || error.is::<NewerFormat>());
        if let Some(error) = &error
            && !self.is_foreign
        {
            tracing::warn!("{} is skipped, and left untouched: {error}", self.path.display());
            self.finish_at = None;
        }
        self.is_foreign = error.is_some();
        self.is_foreign
    }

    pub fn set_aside(&mut self, damage: &anyhow::Error) {
        self.finish_at = None;
        self.kept_open = None;
        tracing::warn!("{} is damaged, and is set aside: {damage:#}", self.path.display());
        match files::set_aside(&self.path) {
            Ok(path) => *self = Self::new(path, false),
            Err(error) => tracing::warn!("cannot rename {}: {error}", self.path.display()),
        }
    }
}

/// While the partitions take more than `room`, and their events more than their share of `max_bytes`,
/// the oldest events go.
pub fn remove_excess_events(closed: &mut VecDeque<ClosedPartition>, room: u64, max_bytes: u64) {
    let mut total: u64 = closed.iter().map(|it| it.bytes).sum();
    let mut events: u64 = closed.iter().map(|it| it.event_bytes).sum();
    for partition in closed.iter_mut().filter(|it| it.event_bytes > 0) {
        if total <= room || events <= max_bytes / SHARE_OF_EVENTS {
            break;
        }
        events -= partition.event_bytes;
        total -= partition.bytes;
        partition.remove_events();
        total += partition.bytes;
    }
}
