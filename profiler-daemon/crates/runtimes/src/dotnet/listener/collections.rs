//! Puts the events of each garbage collection together.
//!
//! ```text
//! blocking    suspend ─ start ─ histories ─ end ─ heap stats ─ restart
//! background  suspend ─ start ─ restart ··· suspend ─ restart ··· histories ─ end ─ heap stats
//! ```
//!
//! Blocking collections of the young generations go on during a background one. With the server's
//! collector, the histories of a background collection come after its end.

use model::{Collection, EventDetail, Reason, SampleType};

use super::{
    heap_history::{History, Sizes},
    shared::Shared,
    subscriptions::*,
};
use crate::{
    dotnet::{bytes::Bytes, nettrace::RawEvent},
    event_source::{Measure, Report, ThreadIds},
};

/// A collection has 8 events, and one more of 500 bytes for each further heap.
const MAX_UNSORTED: usize = 20_000;
const MAX_ASKING: usize = 8;
const MAX_PAYLOAD_BYTES: usize = 1024;
/// The reasons for a suspension: a collection, and the second pause of a background one.
const FOR_COLLECTIONS: [u32; 2] = [1, 6];

struct Suspension {
    start: u64,
    thread: u32,
    /// When all threads had stopped.
    complete: u64,
}

#[derive(Default)]
struct Running {
    start: u64,
    thread: u32,
    pause: u64,
    collection: Collection,
    has_ended: bool,
}

#[derive(Default)]
pub struct Collections {
    /// Several threads write them, and the runtime sends one thread's at a time.
    unsorted: Vec<(u64, RawEvent)>,
    dropped: u64,
    /// The threads that wait for their turn to suspend the others, each with the time that it asked.
    asking: Vec<(u32, u64)>,
    suspension: Option<Suspension>,
    restarted_at: u64,
    blocking: Option<Running>,
    background: Option<Running>,
    history: History,
    latest_ended: u32,
    /// The bytes of objects that the last collection left.
    survivors: Option<Sizes>,
    /// The bytes that were allocated before all collections so far.
    pub allocated: u64,
    /// Collections that began before this do not add to that.
    pub counted_from: u64,
    /// The start of the first pause that has not been reported, and the sum of those.
    paused: Option<(u64, u64)>,
}

impl Collections {
    pub fn add(&mut self, time: u64, mut event: RawEvent) {
        event.payload = event.payload[..event.payload.len().min(MAX_PAYLOAD_BYTES)].into();
        if self.unsorted.len() < MAX_UNSORTED {
            self.unsorted.push((time, event));
        } else {
            self.dropped += 1;
        }
    }

    pub fn is_settled(&self) -> bool {
        self.unsorted.is_empty()
    }

    /// Reports the collections that had ended before `until`. Gives `None` if an event is malformed.
    pub fn settle(&mut self, until: u64, shared: &mut Shared) -> Option<()> {
        shared.counts.add(Reason::EventsLost, std::mem::take(&mut self.dropped));
        self.unsorted.sort_by_key(|(time, _)| *time);
        let later = self.unsorted.split_off(self.unsorted.partition_point(|it| it.0 < until));
        for (time, event) in std::mem::replace(&mut self.unsorted, later) {
            self.apply(time, &event, shared)?;
        }
        shared.open_pause = self.suspension.as_ref().map(|it| (it.start, it.thread));
        shared.report(self.paused.take().map(|(time, value)| {
            Report::Measure(Measure {
                sample_type: SampleType::Pause,
                time,
                value,
                thread: ThreadIds::default(),
                stack: [].into(),
                is_cut: false,
                type_name: "".into(),
            })
        }));
        Some(())
    }

    fn apply(&mut self, time: u64, event: &RawEvent, shared: &mut Shared) -> Option<()> {
        let mut payload = Bytes(&event.payload);
        let thread = event.thread;
        match event.number {
            SUSPEND_BEGIN if FOR_COLLECTIONS.contains(&payload.u32()?) => {
                self.asking.truncate(MAX_ASKING);
                self.asking.insert(0, (thread, time));
            }
            SUSPEND_END => {
                let asked = self.asking.extract_if(.., |it| it.0 == thread).map(|it| it.1).max();
                let start = asked.map(|asked| asked.max(self.restarted_at));
                self.suspension = start.map(|start| Suspension { start, thread, complete: time });
            }
            // A background collection is restarted by another thread than the one that asked.
            RESTART_BEGIN => self.restart(time, shared),
            GC_START => self.start(time, thread, payload, shared)?,
            GLOBAL_HISTORY => self.history = History::begin(payload)?,
            HEAP_HISTORY => self.history.add(payload)?,
            GC_END => self.end(payload.u32()?),
            HEAP_STATS => self.add_stats(payload)?,
            _ => {}
        }
        self.add_history();
        let is_whole = |it: &mut Running| {
            let Collection { bytes_before, bytes_after, .. } = &it.collection;
            self.suspension.is_none() && !bytes_before.is_empty() && !bytes_after.is_empty()
        };
        shared.report(self.background.take_if(is_whole).map(Running::into_report));
        Some(())
    }

    fn start(
        &mut self,
        time: u64,
        thread: u32,
        mut payload: Bytes<'_>,
        shared: &mut Shared,
    ) -> Option<()> {
        let [number, generation, reason, kind] = [(); 4].map(|()| payload.u32());
        let (start, complete) =
            self.suspension.as_ref().map_or((time, time), |it| (it.start, it.complete));
        let collection = Collection {
            number: number?,
            generation: generation?.min(2),
            reason: reason?,
            kind: kind?,
            suspension_ns: complete.saturating_sub(start),
            ..Collection::default()
        };
        let slot =
            if collection.is_background() { &mut self.background } else { &mut self.blocking };
        // One pause can hold two blocking collections. The second then gets all of it.
        let earlier = slot.replace(Running { start, thread, collection, ..Running::default() });
        shared.report(earlier.map(Running::into_report));
        Some(())
    }

    fn end(&mut self, number: u32) {
        let mut running = self.blocking.iter_mut().chain(&mut self.background);
        let Some(ended) = running.find(|it| it.collection.number == number) else { return };
        ended.has_ended = true;
        // One that was announced for the background blocks if no thread is ready to run it.
        if ended.collection.is_background()
            && self.suspension.as_ref().is_some_and(|it| it.start == ended.start)
        {
            ended.collection.kind = 0;
        }
    }

    /// Gives a history that is whole to the collection that has ended without one.
    fn add_history(&mut self) {
        let mut running = self.blocking.iter_mut().chain(&mut self.background);
        let is_due = |it: &&mut Running| it.has_ended && it.collection.bytes_before.is_empty();
        let Some(ended) = running.find(is_due).filter(|_| self.history.is_whole()) else { return };
        let (history, collection) = (std::mem::take(&mut self.history), &mut ended.collection);
        let is_latest =
            std::mem::replace(&mut self.latest_ended, collection.number) < collection.number;
        collection.allocated_bytes = history.allocated(&mut self.survivors, is_latest);
        collection.mechanisms = history.mechanisms;
        collection.bytes_before = history.before.into();
        collection.free_bytes_after = history.free_after.into();
        if ended.start >= self.counted_from {
            self.allocated = self.allocated.saturating_add(collection.allocated_bytes);
        }
    }

    fn add_stats(&mut self, mut payload: Bytes<'_>) -> Option<()> {
        let mut pairs: Vec<_> = (0..8).map(|_| payload.u64()).collect::<Option<_>>()?;
        // The pinned objects came with .NET 5, after the counts of finalizers and handles.
        payload.take(30);
        pairs.extend([(); 2].map(|()| payload.u64().unwrap_or(0)));
        let is_due = |it: &&mut Running| it.has_ended && it.collection.bytes_after.is_empty();
        let due = self.blocking.iter_mut().chain(&mut self.background).find(is_due);
        if let Some(Running { collection, .. }) = due {
            (collection.bytes_after, collection.promoted_bytes) =
                pairs.chunks(2).map(|pair| (pair[0], pair[1])).unzip();
        }
        Some(())
    }

    fn restart(&mut self, time: u64, shared: &mut Shared) {
        let Some(Suspension { start, thread, .. }) = self.suspension.take() else {
            return;
        };
        self.restarted_at = time;
        shared.add_pause(start..time, thread);
        let Some(running) = self.blocking.as_mut().or(self.background.as_mut()) else { return };
        let pause = time.saturating_sub(start);
        running.pause = running.pause.saturating_add(pause);
        let (_, total) = self.paused.get_or_insert((start, 0));
        *total = total.saturating_add(pause);
        shared.report(self.blocking.take().map(Running::into_report));
    }
}

impl Running {
    fn into_report(self) -> Report {
        let detail = EventDetail::Collection(self.collection);
        Report::Event { time: self.start, duration_ns: self.pause, ns_tid: self.thread, detail }
    }
}
