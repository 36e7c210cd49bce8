//! How long the daemon was watching, which is what makes a time into a rate.

use anyhow::Result;

use super::Refusal;
use crate::{
    profile::Window,
    store::{Detail, Progress, Reader},
};

/// In order, and none touches another.
pub struct Watched(Vec<Window>);

impl Watched {
    /// `stored` is what the partitions cover.
    pub fn new(mut stored: Vec<Window>, progress: Option<&Progress>) -> Self {
        let idle_since = progress.and_then(|it| it.idle_since);
        stored.extend(idle_since.map(|from| Window { from, to: i64::MAX }));
        stored.sort_unstable_by_key(|it| it.from);
        stored.dedup_by(|next, kept| {
            let touches = next.from <= kept.to;
            if touches {
                *kept = kept.union(*next);
            }
            touches
        });
        Self(stored)
    }

    pub fn read(
        reader: &Reader,
        window: Window,
        progress: Option<&Progress>,
        is_cancelled: &dyn Fn() -> bool,
    ) -> Result<Self> {
        let mut stored = vec![];
        reader.scan(reader.clip(window), Detail::NoRows, |snapshot| {
            anyhow::ensure!(!is_cancelled(), Refusal::Cancelled);
            stored.extend(&snapshot.watched);
            Ok(Ok(()))
        })?;
        Ok(Self::new(stored, progress))
    }

    pub fn millis_within(&self, window: Window) -> u64 {
        self.0.iter().map(|it| it.within(window).millis().max(0) as u64).sum()
    }

    pub fn into_windows(self) -> Vec<Window> {
        self.0
    }
}

#[test]
fn overlaps_count_once_and_gaps_not_at_all() {
    let window = |from, to| Window { from, to };
    let progress = Progress { idle_since: Some(90), ..Progress::default() };
    let stored = vec![window(50, 60), window(10, 30), window(20, 40), window(22, 25)];
    let watched = Watched::new(stored, Some(&progress));
    assert_eq!(watched.millis_within(window(0, 100)), 30 + 10 + 10);
    assert_eq!(watched.millis_within(window(35, 55)), 10);
}
