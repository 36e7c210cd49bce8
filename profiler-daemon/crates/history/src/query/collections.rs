//! What the garbage collector, the JIT and the thread pool of each process did in a window.

use std::{cmp::Reverse, collections::BTreeMap};

use anyhow::{Result, bail, ensure};
use foldhash::HashMap;
use model::{
    Counts, EventDetail, EventKind, EventKinds, Process, Progress, Reason, Refusal, TimedEvent,
    Window,
};

use super::{
    container_match::ContainerMatch,
    coverage::{Coverage, how_to_record},
    explain::why_unwatched,
    selection::Selection,
    watched::Watched,
};
use crate::{
    budget,
    store::{Events, GroupBy, History, ScanRequest},
};

/// Their pauses take 400 MiB.
const MAX_COLLECTIONS: usize = 50_000_000;

#[derive(Clone, Copy, Default)]
pub struct CountAndTime {
    pub count: u64,
    pub nanos: u64,
}

impl CountAndTime {
    fn add(&mut self, nanos: u64) {
        self.count += 1;
        self.nanos = self.nanos.saturating_add(nanos);
    }
}

#[derive(Default)]
pub struct ProcessCollections {
    pub process: Process,
    /// By generation, reason, and whether they ran in the background. The time is that of their pauses.
    pub causes: BTreeMap<(u32, &'static str, bool), CountAndTime>,
    /// In nanoseconds, shortest first.
    pub pauses: Vec<u64>,
    pub allocated_bytes: u64,
    /// After the last collection.
    pub heap_bytes: u64,
    /// The most before any collection.
    pub peak_heap_bytes: u64,
    pub compilations: CountAndTime,
    pub most_workers: u32,
    /// How often the thread pool grew because it was starved, and because its workers were blocked.
    pub starvations: u64,
    pub blockings: u64,
    /// For how long in the window it was listened to. Rates divide by this.
    pub listened_millis: u64,
    listened: Option<Window>,
    last_collection_us: i64,
}

pub struct Collections {
    pub selection: Selection,
    /// The most paused first.
    pub processes: Vec<ProcessCollections>,
    pub counts: Counts,
    pub warnings: Vec<String>,
}

impl ProcessCollections {
    pub fn paused_nanos(&self) -> u64 {
        self.pauses.iter().fold(0, |sum, &pause| sum.saturating_add(pause))
    }

    fn add(&mut self, event: &TimedEvent) {
        let sum = |sizes: &[u64]| sizes.iter().fold(0, |sum: u64, &size| sum.saturating_add(size));
        match &event.detail {
            Some(EventDetail::Collection(it)) => {
                let cause = (it.generation, it.reason_name(), it.is_background());
                self.causes.entry(cause).or_default().add(event.duration_ns);
                self.pauses.push(event.duration_ns);
                self.allocated_bytes = self.allocated_bytes.saturating_add(it.allocated_bytes);
                self.peak_heap_bytes = self.peak_heap_bytes.max(sum(&it.bytes_before));
                if event.time_us >= self.last_collection_us && !it.bytes_after.is_empty() {
                    self.last_collection_us = event.time_us;
                    self.heap_bytes = sum(&it.bytes_after);
                }
            }
            Some(EventDetail::Compilation(_)) => self.compilations.add(event.duration_ns),
            Some(EventDetail::Starvation(it)) if it.is_blocking => self.blockings += 1,
            Some(EventDetail::Starvation(_)) => self.starvations += 1,
            Some(EventDetail::Listening(it))
                if EventKinds(it.recorded).has(EventKind::Collection) =>
            {
                self.most_workers = self.most_workers.max(it.workers);
                // An idle process has no spans, so listening is taken to go on until it is seen to end.
                let end = event.span().to;
                let from = end.saturating_sub_unsigned(it.listened_ms);
                let from = self.listened.map_or(from, |known| known.from.min(from));
                self.listened = Some(Window { from, to: if it.is_last { end } else { i64::MAX } });
            }
            _ => {}
        }
    }
}

/// Fails if none of the selected processes was listened to.
pub fn collections(
    history: &dyn History,
    selection: &Selection,
    progress: Option<&Progress>,
    is_cancelled: &dyn Fn() -> bool,
) -> Result<Collections> {
    let request = ScanRequest {
        group_by: GroupBy::Processes,
        events: Events::All,
        is_cancelled,
        ..ScanRequest::without_rows(selection.window, &selection.filter)
    };
    let mut processes = HashMap::<u64, ProcessCollections>::default();
    let mut coverages = [EventKind::Collection, EventKind::ThreadPool].map(Coverage::new);
    let mut containers = ContainerMatch::default();
    let mut counts = Counts::default();
    let mut watched = vec![];
    let damage = history.scan(&request, &mut |snapshot| {
        let count: usize = processes.values().map(|it| it.pauses.len()).sum();
        let advice = "the window holds too many collections: shorten it, or add a filter";
        ensure!(count < MAX_COLLECTIONS, Refusal::TooLarge(advice.into()));
        budget::reserve(size_of::<u64>() * (count + snapshot.events.len()))?;
        for (process, event) in selection.events(snapshot) {
            let new = || ProcessCollections { process: process.clone(), ..Default::default() };
            processes.entry(process.id).or_insert_with(new).add(event);
        }
        let mut has_events = vec![false; snapshot.processes.len()];
        snapshot.events.iter().for_each(|(process, _)| has_events[*process as usize] = true);
        containers.add(selection, snapshot, &has_events);
        coverages.iter_mut().for_each(|coverage| coverage.add(selection, snapshot));
        counts.add(Reason::EventsLost, snapshot.counts.get(Reason::EventsLost));
        watched.extend(&snapshot.watched);
        Ok(Ok(()))
    })?;
    if let Some(corrected) = containers.correction(selection)? {
        return collections(history, &corrected, progress, is_cancelled);
    }

    let watched = Watched::new(watched, progress, selection.window);
    let [of_collections, of_pool] = coverages;
    let mut warnings = [of_collections.notes(), watched.warnings(), damage].concat();
    if !of_collections.was_recorded {
        let why = match watched.millis_within(Window::ALL) {
            0 => why_unwatched(history, selection)?,
            _ => how_to_record(EventKind::Collection),
        };
        warnings.insert(0, format!("nothing from {}: {why}", selection.window));
        bail!(Refusal::Empty(warnings.join("; ")));
    }
    if of_pool.is_estimate() {
        warnings.push("a busy thread pool was heard for only part of the time".into());
    }
    let finish = |mut it: ProcessCollections| {
        it.listened_millis = watched.millis_within(it.listened?);
        it.pauses.sort_unstable();
        Some(it)
    };
    let mut processes: Vec<_> = processes.into_values().filter_map(finish).collect();
    processes.sort_by_cached_key(|it| (Reverse(it.paused_nanos()), it.process.pid));
    Ok(Collections { selection: selection.clone(), processes, counts, warnings })
}
