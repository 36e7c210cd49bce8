//! Listens to a process's events over EventPipe, all the time and within a budget.
//!
//! A thread for each process keeps a trace for each costly kind of event, so that the `governor` can
//! pause that alone. The pipeline takes what it has found from `Shared`.
//!
//! ```text
//! gc                     ─► collections ─────────────────┐
//! jit, threadpool        ─► decoder ─────────────────────┼─► Shared ─► Listener ─► pipeline
//! alloc, exception, lock ─► decoder ─► tally ─► channel ─┘
//! ```
//!
//! `docs/events.md` says what it costs, and how the time in which a kind is paused is estimated.

mod attach;
mod channel;
mod collections;
mod decoder;
mod governor;
mod heap_history;
mod session;
mod shared;
mod subscriptions;
mod tally;
#[cfg(test)]
mod tests;
mod threads;
mod throw_counter;

use std::{
    ops::Range,
    sync::{Arc, Mutex},
};

use model::{Counts, EventDetail, EventKind, EventKinds, Frame, FrameKind, Listening, SampleHead};
use sys::{Clock, MILLISECOND, SECOND, Waker, lock};

#[cfg(any(test, fuzzing))]
pub use self::decoder::decode_any;
use self::shared::Shared;
use super::names::{RUNTIME_LIBRARY, RUNTIME_MODULE};
use crate::{
    event_source::{EventSource, Report},
    target::Target,
};

/// Each has a thread. This leaves room for the processes that must be asked for names.
const MAX_SESSIONS: usize = 384;
/// A collection is known by then: the runtime sends its events every 100 ms, and we sort them.
const COLLECTION_DELAY: u64 = 700 * MILLISECOND;
/// A span of listening reaches no further back, since the daemon may not have been watching.
const LONGEST_SPAN: u64 = 5 * SECOND;
/// The kernel keeps 15 bytes of a name.
const COLLECTOR_THREADS: [&[u8]; 2] = [b".NET Server GC", b".NET BGC"];
/// The methods by which the runtime throws, allocates and waits.
const PLUMBING: [&str; 6] = [
    "System.Runtime.EH.",
    "System.Diagnostics.Tracing.NativeRuntimeEventSource.",
    "System.RuntimeTypeHandle.<InternalAlloc",
    "System.RuntimeTypeHandle.InternalAlloc",
    "System.Threading.Lock.",
    "System.Threading.Monitor.",
];

pub struct Listener {
    shared: Arc<Mutex<Shared>>,
    /// Wakes the thread, if there is one.
    waker: Option<Waker>,
    wanted: EventKinds,
    /// Spans of listening have been reported up to this time.
    reported_until: u64,
    has_reported_end: bool,
    collector: Arc<Frame>,
    clock: Clock,
}

impl Listener {
    pub fn new(target: &Target, may_attach: bool, wanted: EventKinds) -> Self {
        let shared = Arc::<Mutex<Shared>>::default();
        let waker = if wanted == EventKinds::default() {
            Err(String::new())
        } else if !may_attach {
            Err("--attach leaves out dotnet".into())
        } else if target.host.sessions.count() >= MAX_SESSIONS {
            Err(format!("{MAX_SESSIONS} other .NET processes are attached"))
        } else {
            attach::spawn(target.clone(), wanted, shared.clone()).map_err(|it| it.to_string())
        };
        let waker = waker.map_err(|why| lock(&shared).end(why)).ok();
        Self {
            shared,
            waker,
            wanted,
            reported_until: 0,
            has_reported_end: false,
            collector: Frame::collector(RUNTIME_MODULE).into(),
            clock: target.host.clock,
        }
    }
}

/// The place of the frames that the runtime's own native code may have, under those of the kernel.
fn native_top(frames: &[Arc<Frame>]) -> Range<usize> {
    let count = |from: usize, kind| frames[from..].iter().take_while(|it| it.kind == kind).count();
    let start = count(0, FrameKind::Kernel);
    start..start + count(start, FrameKind::Native)
}

fn span(during: Range<u64>, listening: Listening) -> Option<Report> {
    let duration_ns = during.end.checked_sub(during.start).filter(|&length| length > 0)?;
    let detail = EventDetail::Listening(listening);
    Some(Report::Event { time: during.start, duration_ns, ns_tid: 0, detail })
}

impl EventSource for Listener {
    fn take(&mut self, now: u64, sampled: Range<u64>, counts: &mut Counts) -> Vec<Report> {
        let mut shared = lock(&self.shared);
        counts.add_all(&std::mem::take(&mut shared.counts));
        let mut reports = std::mem::take(&mut shared.reports);
        let is_last = shared.has_ended && shared.recorded != EventKinds::default();
        let is_news = is_last && !std::mem::replace(&mut self.has_reported_end, true);
        if reports.is_empty() && sampled.end < self.reported_until && !is_news {
            self.reported_until = self.reported_until.max(now.saturating_sub(SECOND));
            return reports;
        }
        let start = self.reported_until.max(sampled.start).max(now.saturating_sub(LONGEST_SPAN));
        self.reported_until = now;
        let unheard = Listening { wanted: self.wanted.0, ..Listening::default() };
        if shared.recorded == EventKinds::default() {
            reports.extend(span(start..now, Listening { why: shared.why.clone(), ..unheard }));
            return reports;
        }
        let since = shared.since.clamp(start.min(now), now);
        let before = Listening { why: shared.why_not_before.clone(), ..unheard.clone() };
        reports.extend(span(start..since, before));
        let paused = shared.paused;
        let heard = Listening {
            recorded: shared.recorded.0,
            estimated: std::mem::replace(&mut shared.estimated, paused).0,
            why: shared.why.clone(),
            workers: shared.workers,
            listened_ms: now.saturating_sub(shared.since) / MILLISECOND,
            is_last,
            ..unheard
        };
        reports.extend(span(since..now, heard));
        reports
    }

    fn finish(&mut self) -> bool {
        let mut shared = lock(&self.shared);
        if !std::mem::replace(&mut shared.is_finishing, true) {
            self.waker.iter().for_each(Waker::wake);
        }
        !shared.has_ended
    }

    fn awaits_events(&self, time: u64, frames: &[Arc<Frame>]) -> bool {
        // A single-file app has the runtime linked in.
        let may_collect =
            |it: &Arc<Frame>| &*it.module == RUNTIME_LIBRARY || !it.module.contains(".so");
        frames[native_top(frames)].iter().any(may_collect)
            && self.clock.now() < time + COLLECTION_DELAY
            && {
                let shared = lock(&self.shared);
                shared.recorded.has(EventKind::Collection) && !shared.has_ended
            }
    }

    fn collector(
        &self,
        time: u64,
        head: &SampleHead,
        frames: &[Arc<Frame>],
    ) -> Option<(usize, Arc<Frame>)> {
        let native = Some(native_top(frames)).filter(|it| !it.is_empty())?;
        let is_collecting = COLLECTOR_THREADS.iter().any(|name| head.thread_name.starts_with(name))
            || lock(&self.shared).was_collecting(head.ns_tid, time);
        is_collecting.then(|| (native.end, self.collector.clone()))
    }

    fn is_plumbing(&self, frame: &Frame) -> bool {
        PLUMBING.iter().any(|start| frame.name.starts_with(start))
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.finish();
    }
}
