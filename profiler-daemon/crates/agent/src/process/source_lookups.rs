//! Has the inlined functions and lines of new addresses looked up, in batches.
//!
//! Samples never wait for this: a location gets its source after it has been stored.

use std::{
    rc::Rc,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use anyhow::{Context, Result, ensure};
use binaries::{
    Binary, Loader, SourceFile,
    sources::{Answer, Query, ask_helper},
};
use foldhash::HashMap;
use model::{Counts, Location, Reason, Source};
use sys::{Clock, Job, ProcFs, SECOND, Workers};

use super::{
    file_locator::{FileAccess, FileLocator},
    held_file::HeldFile,
    mappings::Mapping,
    source_schedule::{LONGEST_DELAY, Schedule, Waiting},
};

/// Even when queries keep asking, a binary rests this many times as long, if that is over a second.
const HURRIED_REST_FACTOR: u64 = 4;
/// A file stays open for the first batches, in case the process ends and the file is deleted.
const FILE_LIFE: u64 = 7 * SECOND;
/// One helper runs at a time, but one that takes this long no longer holds up the others.
const SLOW_BATCH: u64 = 5 * SECOND;
const MAX_BATCHES: usize = 4;

/// A process through which a binary's file can be opened again.
struct Origin {
    locator: FileLocator,
    access: FileAccess,
}

/// One binary that has debug information.
struct Entry {
    binary: Rc<Binary>,
    /// With the time until which it is kept.
    file: Option<(Arc<HeldFile>, u64)>,
    /// If it has new addresses: since when, and where the latest was seen.
    waiting: Option<(u64, Arc<Origin>)>,
    loaded: u64,
    batches: usize,
    /// The CPU time of the last batch.
    last_cost: u64,
    rests_until: u64,
    running: Option<Batch>,
}

struct Batch {
    locations: Vec<Arc<Location>>,
    origin: Arc<Origin>,
    began: u64,
    is_idle: bool,
    gives_up: Arc<AtomicBool>,
    job: Job<Result<Option<Answer>>>,
}

impl Drop for Batch {
    fn drop(&mut self) {
        self.gives_up.store(true, Ordering::Relaxed);
    }
}

pub struct SourceLookups {
    /// By the binary's key.
    entries: HashMap<u64, Entry>,
    /// Addresses that were new at or before this time are wanted now.
    wanted_until: u64,
    schedule: Schedule,
    launcher: Launcher,
}

struct Launcher {
    loader: Loader,
    workers: Workers,
    proc_fs: ProcFs,
    clock: Clock,
}

impl SourceLookups {
    pub fn new(loader: Loader, workers: Workers, proc_fs: ProcFs, clock: Clock) -> Self {
        let launcher = Launcher { loader, workers, proc_fs, clock };
        Self {
            entries: HashMap::default(),
            wanted_until: 0,
            schedule: Schedule::default(),
            launcher,
        }
    }

    fn entry(&mut self, binary: &Rc<Binary>) -> &mut Entry {
        self.entries.entry(binary.key()).or_insert_with(|| Entry {
            binary: binary.clone(),
            file: None,
            waiting: None,
            loaded: self.launcher.clock.now(),
            batches: 0,
            last_cost: 0,
            rests_until: 0,
            running: None,
        })
    }

    /// For a binary that has just been loaded.
    pub fn offer_file(&mut self, binary: &Rc<Binary>, file: HeldFile) {
        let until = self.launcher.clock.now() + FILE_LIFE;
        let entry = self.entry(binary);
        if entry.batches == 0 && entry.file.is_none() {
            entry.file = Some((Arc::new(file), until));
        }
    }

    /// Says that `binary`, whose file is that of `mapping`, has new addresses.
    pub fn add(&mut self, binary: &Rc<Binary>, mapping: &Mapping, access: &FileAccess) {
        let Some(file) = mapping.file() else { return };
        let clock = self.launcher.clock;
        let locator = file.locator(mapping.start..mapping.end, clock);
        let waiting = &mut self.entry(binary).waiting;
        let since = waiting.as_ref().map_or(clock.now(), |(since, _)| *since);
        *waiting = Some((since, Arc::new(Origin { locator, access: access.clone() })));
    }

    /// Asks for the sources of all addresses so far, without the usual delays and not at idle priority.
    pub fn hurry(&mut self) {
        self.wanted_until = self.launcher.clock.now();
    }

    /// As `hurry`, for the last time.
    pub fn finish(&mut self) {
        self.entries.values_mut().for_each(|entry| entry.rests_until = 0);
        self.hurry();
    }

    /// Whether some of what `hurry` asked for is still to come.
    pub fn is_hurrying(&self) -> bool {
        self.entries.values().any(|entry| {
            let since = entry.waiting.as_ref().map(|(since, _)| *since);
            entry.running.as_ref().is_some_and(|batch| !batch.is_idle)
                || since.is_some_and(|since| since <= self.wanted_until)
        })
    }

    /// Takes the results of batches that have ended, and starts the next one if it is due.
    pub fn advance(&mut self, counts: &mut Counts) {
        let now = self.launcher.clock.now();
        for entry in self.entries.values_mut() {
            // What a query has asked for is that query's cost.
            let is_charged = entry.running.as_ref().is_some_and(|batch| batch.is_idle);
            if entry.collect(now, counts).is_some() && is_charged {
                self.schedule.charge(entry.last_cost, now);
            }
            // On a busy host it might never get a CPU.
            let is_wanted = |batch: &mut Batch| batch.is_idle && batch.began <= self.wanted_until;
            if let Some(mut batch) = entry.running.take_if(is_wanted) {
                let locations = std::mem::take(&mut batch.locations);
                entry.running =
                    Some(self.launcher.start(entry, locations, batch.origin.clone(), false));
            }
            entry.file.take_if(|(_, until)| *until < now);
        }
        self.entries.retain(|_, it| it.waiting.is_some() || it.running.is_some() || it.is_in_use());

        let running = || self.entries.values().filter_map(|entry| entry.running.as_ref());
        if running().count() >= MAX_BATCHES || running().any(|it| now < it.began + SLOW_BATCH) {
            return;
        }
        let entries = self.entries.values_mut().filter(|entry| entry.running.is_none());
        let due =
            entries.filter_map(|it| Some((it.due_at(self.wanted_until, &self.schedule)?, it)));
        if let Some((_, entry)) = due.filter(|(at, _)| *at <= now).min_by_key(|(at, _)| *at)
            && let Some(waiting) = entry.describe_wait()
            && let Some((_, origin)) = entry.waiting.take()
        {
            let locations = entry.binary.take_without_source();
            let batch =
                self.launcher.start(entry, locations, origin, waiting.since > self.wanted_until);
            entry.batches += 1;
            entry.running = Some(batch);
        }
    }
}

impl Entry {
    /// Besides this entry, only the cache of binaries holds an unused one.
    fn is_in_use(&self) -> bool {
        Rc::strong_count(&self.binary) > 2
    }

    fn describe_wait(&self) -> Option<Waiting> {
        let (since, origin) = self.waiting.as_ref()?;
        // Our hold on the root of a container that has ended would keep it mounted.
        let holds_root =
            origin.access.root.as_ref().is_some_and(|root| Arc::strong_count(root) == 1);
        let holds_file = self.file.is_some() && !self.is_in_use();
        Some(Waiting {
            since: *since,
            samples: self.binary.samples_without_source(),
            loaded: self.loaded,
            batches: self.batches,
            last_cost: self.last_cost,
            is_leaving: holds_root || holds_file,
        })
    }

    fn due_at(&self, wanted_until: u64, schedule: &Schedule) -> Option<u64> {
        let waiting = self.describe_wait()?;
        let at = if waiting.since <= wanted_until { 0 } else { schedule.due_at(waiting) };
        Some(at.max(self.rests_until))
    }

    /// If the running batch has ended, gives each location its source.
    fn collect(&mut self, now: u64, counts: &mut Counts) -> Option<()> {
        let batch = self.running.as_ref()?;
        let outcome = match batch.job.poll() {
            Err(_) if now < batch.began + LONGEST_DELAY => return None,
            outcome => outcome.ok().flatten().and_then(Result::transpose),
        };
        let batch = self.running.take()?;
        let answer = outcome.context("it took too long").flatten().unwrap_or_else(|error| {
            let path = batch.origin.locator.path.as_os_str().as_encoded_bytes().escape_ascii();
            tracing::info!("cannot read the debug information of {path}: {error:#}");
            counts.add(Reason::DebugInfoUnread, batch.locations.len() as u64);
            // What the helper spent is not known, and its wall time is at least as long.
            Answer { sources: vec![], cpu_nanos: now - batch.began }
        });
        let sources = answer.sources.into_iter().chain(std::iter::repeat(Source::default()));
        for (location, source) in batch.locations.iter().zip(sources) {
            location.source.set(source).ok();
        }
        self.rests_until = now
            + (HURRIED_REST_FACTOR * answer.cpu_nanos).saturating_sub(SECOND).min(LONGEST_DELAY);
        self.last_cost = answer.cpu_nanos;
        Some(())
    }
}

impl Launcher {
    fn start(
        &self,
        entry: &Entry,
        locations: Vec<Arc<Location>>,
        origin: Arc<Origin>,
        is_idle: bool,
    ) -> Batch {
        let addresses: Vec<_> = locations.iter().map(|it| it.address.unwrap_or(0)).collect();
        let held = entry.file.as_ref().map(|(file, _)| file.clone());
        let gives_up = Arc::<AtomicBool>::default();
        let job = self.workers.run({
            let loader = self.loader.clone();
            let proc_fs = self.proc_fs.clone();
            let origin = origin.clone();
            let gives_up = gives_up.clone();
            let key = entry.binary.key();
            move || {
                let reopened =
                    held.is_none().then(|| origin.open(&loader, &proc_fs, key)).flatten();
                let source = held.as_deref().map(|held| &**held).or(reopened.as_ref());
                let SourceFile { file, id } = source.context("it is gone or has changed")?;
                let query = Query { file, addresses: &addresses, wants_names: false, is_idle };
                let answer = ask_helper(&query, || gives_up.load(Ordering::Relaxed))?;
                ensure!(id.has_same_bytes(file), "it has changed");
                Ok(answer)
            }
        });
        Batch { locations, origin, began: self.clock.now(), is_idle, gives_up, job }
    }
}

impl Origin {
    /// The file with the source lines of the binary that has this `key`. This blocks.
    fn open(&self, loader: &Loader, proc_fs: &ProcFs, key: u64) -> Option<SourceFile> {
        let file = self.locator.open(proc_fs, &self.access)?;
        let loaded = loader.load(file, &self.locator.path, self.access.root.as_deref()).ok()??;
        loaded.source_file.filter(|_| loaded.key == key)
    }
}
