//! What is known of each build id, and the limits on that.

use std::{
    collections::HashMap,
    fs::File,
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use binaries::FileId;
use model::Source;
use sys::lock;

/// For all downloads together, finished or not. Their files have no name, and go when the profiler ends.
pub const MAX_BYTES: u64 = 2 << 30;
/// Each may hold a file open.
const MAX_ENTRIES: usize = 512;
/// About 50 MiB, over all files.
const MAX_ADDRESSES: usize = 200_000;

pub struct DebugFile {
    pub file: File,
    pub id: FileId,
    pub has_dwarf: bool,
    /// What has been looked up in it, by address.
    pub sources: Mutex<HashMap<u64, Source>>,
}

pub struct Outcome {
    pub file: Option<DebugFile>,
    /// Why places could not be asked, or why their answer was of no use.
    pub problems: Vec<String>,
    pub ended: Instant,
}

/// The search for one build id.
#[derive(Default)]
pub struct Entry {
    pub outcome: OnceLock<Outcome>,
    pub downloaded_bytes: AtomicU64,
}

impl Entry {
    pub fn file(&self) -> Option<&DebugFile> {
        self.outcome.get()?.file.as_ref()
    }

    /// Whether a query that was made at the time `asked` can use it. Anything but a file with DWARF
    /// may be bettered, and so lasts only for `life`.
    fn holds(&self, asked: Instant, life: Duration) -> bool {
        self.outcome.get().is_none_or(|outcome| outcome.ended + life > asked)
            || self.file().is_some_and(|it| it.has_dwarf && it.id.has_same_bytes(&it.file))
    }
}

/// By build id, each with the time of its last use.
type Entries = HashMap<Vec<u8>, (Arc<Entry>, Instant)>;

#[derive(Default)]
pub struct Cache(Mutex<Entries>);

impl Cache {
    /// Also says whether the entry is new, in which case the caller must search and set its outcome.
    pub fn entry(&self, id: &[u8], asked: Instant, life: Duration) -> (Arc<Entry>, bool) {
        let known = lock(&self.0).get(id).map(|(entry, _)| entry.clone());
        // This looks at the file, which can block.
        let known = known.filter(|entry| entry.holds(asked, life));
        let is_new = known.is_none();
        let entry = known.unwrap_or_default();
        lock(&self.0).insert(id.into(), (entry.clone(), Instant::now()));
        self.make_room();
        (entry, is_new)
    }

    /// Drops the entries that have been unused for longest, and says whether the rest fit the limits.
    pub fn make_room(&self) -> bool {
        let mut entries = lock(&self.0);
        loop {
            let bytes: u64 =
                entries.values().map(|(it, _)| it.downloaded_bytes.load(Ordering::Relaxed)).sum();
            if bytes <= MAX_BYTES && entries.len() <= MAX_ENTRIES {
                return true;
            }
            let unused = entries.iter().filter(|(_, (entry, _))| Arc::strong_count(entry) == 1);
            let Some((id, _)) = unused.min_by_key(|(_, (_, used))| *used) else {
                return bytes <= MAX_BYTES;
            };
            let id = id.clone();
            entries.remove(&id);
        }
    }

    pub fn forget_sources_if_many(&self) {
        let entries = lock(&self.0);
        let sources = || entries.values().filter_map(|(entry, _)| Some(&entry.file()?.sources));
        if sources().map(|sources| lock(sources).len()).sum::<usize>() > MAX_ADDRESSES {
            sources().for_each(|sources| *lock(sources) = HashMap::new());
        }
    }
}

#[test]
fn the_entries_that_were_unused_for_longest_make_room() {
    let cache = Cache::default();
    let add = |id: u8| {
        let (entry, is_new) = cache.entry(&[id], Instant::now(), Duration::ZERO);
        entry.downloaded_bytes.store(MAX_BYTES / 2, Ordering::Relaxed);
        (entry, is_new, cache.make_room())
    };
    let is_new = [1, 2, 1, 3, 1, 2].map(|id| add(id).1);
    assert_eq!(is_new, [true, true, false, true, false, true]);
    let in_use = [4, 5, 6].map(add);
    assert_eq!(in_use.each_ref().map(|(.., has_room)| *has_room), [true, true, false]);
}
