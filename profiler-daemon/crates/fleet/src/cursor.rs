//! How far shipping to one destination has come. It is a small JSON file in the data folder.

use std::{
    collections::VecDeque,
    fs,
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use history::store::Position;
use model::Window;
use serde::{Deserialize, Serialize};

/// Further losses are added to the last one.
const MAX_UNREPORTED: usize = 256;

/// The names of the fields are stored. Fields may be added.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Cursor {
    pub position: Position,
    pub shipped_samples: u64,
    pub lost_samples: u64,
    /// Losses that the destination has yet to hear of, oldest first.
    #[serde(rename = "untold")]
    pub unreported: VecDeque<Loss>,
    /// The last partition that was counted as lost. That happens before it is deleted, so after a
    /// crash in between it would be counted twice.
    last_lost: u64,
    #[serde(skip)]
    path: PathBuf,
    #[serde(skip)]
    is_unsaved: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Loss {
    pub partition: u64,
    pub from: i64,
    pub to: i64,
    pub samples: u64,
}

impl Cursor {
    pub fn load(folder: &Path, destination: &str) -> Self {
        let path = folder.join(format!("{destination}.cursor"));
        let cursor = match fs::read(&path).and_then(|it| Ok(serde_json::from_slice(&it)?)) {
            Ok(cursor) => cursor,
            Err(error) => {
                if error.kind() != io::ErrorKind::NotFound {
                    tracing::warn!(
                        "cannot read {}, so shipping starts over: {error}",
                        path.display()
                    );
                }
                Self::default()
            }
        };
        Self { path, ..cursor }
    }

    /// Shipping goes on if this fails, since it may be the only way left to keep the samples.
    pub fn save(&mut self) {
        let outcome = self.write();
        if let Some(error) = outcome.as_ref().err().filter(|_| !self.is_unsaved) {
            tracing::warn!(
                "cannot write {}, so a restart would offer samples again: {error}",
                self.path.display()
            );
        }
        self.is_unsaved = outcome.is_err();
    }

    fn write(&self) -> io::Result<()> {
        let draft = self.path.with_extension("cursor-draft");
        let mut options = fs::OpenOptions::new();
        options.write(true).create(true).truncate(true).mode(0o600).custom_flags(libc::O_NOFOLLOW);
        let mut file = options.open(&draft)?;
        file.write_all(&serde_json::to_vec(self)?)?;
        file.sync_data()?;
        fs::rename(draft, &self.path)
    }

    pub fn lose(&mut self, partition: u64, Window { from, to }: Window, samples: u64) {
        if self.last_lost == partition {
            return;
        }
        self.last_lost = partition;
        self.lost_samples += samples;
        if self.unreported.len() < MAX_UNREPORTED {
            self.unreported.push_back(Loss { partition, from, to, samples });
        } else if let Some(last) = self.unreported.back_mut() {
            last.from = last.from.min(from);
            last.to = last.to.max(to);
            last.samples += samples;
        }
    }

    pub fn advance(&mut self, position: Position, samples: u64, rejected: u64) {
        // The partition may have been deleted, and counted as lost, while this batch was being sent.
        if let Some(loss) = self.unreported.iter_mut().find(|it| it.partition == position.partition)
        {
            let saved = samples.min(loss.samples);
            loss.samples -= saved;
            self.lost_samples = self.lost_samples.saturating_sub(saved);
        }
        self.unreported.retain(|loss| loss.samples > 0);
        self.position = position;
        self.shipped_samples += samples.saturating_sub(rejected);
        self.lost_samples += rejected.min(samples);
    }
}

#[test]
fn a_partition_that_outlives_a_crash_is_lost_once() {
    let folder = tempfile::tempdir().unwrap();
    for partition in [1, 1, 2] {
        let mut cursor = Cursor::load(folder.path(), "server");
        cursor.lose(partition, Window { from: 0, to: 1 }, 10);
        cursor.save();
    }
    let cursor = Cursor::load(folder.path(), "server");
    assert_eq!((cursor.lost_samples, cursor.unreported.len()), (20, 2));
}
