//! A partition that is no longer written, until it is deleted.

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use rusqlite::{Connection, OpenFlags};

use super::{damage, partition};

/// Finishing takes CPU time, even if it then finds no room.
const RETRY_AFTER: Duration = Duration::from_secs(60);

pub struct Closed {
    pub path: PathBuf,
    pub bytes: u64,
    pub ends: i64,
    /// `None` once it is finished or set aside.
    finish_at: Option<Instant>,
    /// Its provisional samples are written again to a later partition.
    was_abandoned: bool,
    /// The first to open a file that has a log builds its index anew, which a full disk prevents.
    kept_open: Option<Connection>,
}

impl Closed {
    pub fn new(path: PathBuf, was_abandoned: bool) -> Self {
        let (bytes, ends) = (partition::bytes(&path), partition::modified(&path));
        // One that has been set aside has no number.
        let finish_at = partition::number(&path).map(|_| Instant::now());
        Self { path, bytes, ends, finish_at, was_abandoned, kept_open: None }
    }

    /// The disk takes writes again.
    pub fn retry(&mut self) {
        self.finish_at = self.finish_at.map(|_| Instant::now());
    }

    pub fn is_due(&self) -> bool {
        self.finish_at.is_some_and(|at| at <= Instant::now())
    }

    /// Finishes it if that is due, and gives the damage that it has, if any.
    pub fn tend(&mut self, is_suspect: bool) -> Option<anyhow::Error> {
        if is_suspect
            && let Some(damage) = damage::check(&self.path).err().filter(damage::is_damage)
        {
            return Some(damage);
        }
        self.is_due().then_some(())?;
        match partition::finish(&self.path, self.was_abandoned) {
            Ok(finished) => {
                let was_busy = finished.is_some_and(|(_, was_busy)| was_busy);
                self.ends = finished.map_or(i64::MIN, |(window, _)| window.to);
                (self.finish_at, self.kept_open) = (was_busy.then(Instant::now), None);
            }
            Err(error) if damage::is_damage(&error) => return Some(error),
            Err(error) => {
                if self.kept_open.is_none() {
                    tracing::warn!("cannot finish {} for now: {error:#}", self.path.display());
                    let opened = partition::open(&self.path, OpenFlags::SQLITE_OPEN_READ_ONLY);
                    self.kept_open = opened.ok().flatten();
                }
                self.finish_at = Some(Instant::now() + RETRY_AFTER);
            }
        }
        self.bytes = partition::bytes(&self.path);
        None
    }

    pub fn set_aside(&mut self, damage: &anyhow::Error) {
        (self.finish_at, self.kept_open) = (None, None);
        tracing::warn!("{} is damaged, and is set aside: {damage:#}", self.path.display());
        match partition::set_aside(&self.path) {
            Ok(path) => *self = Self::new(path, false),
            Err(error) => tracing::warn!("cannot rename {}: {error}", self.path.display()),
        }
    }
}
