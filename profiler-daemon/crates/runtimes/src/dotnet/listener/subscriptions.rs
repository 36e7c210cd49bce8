//! Which of the runtime's events make up each kind, and what they cost the process.

use model::{EventKind, EventKinds};

use crate::dotnet::ipc::Subscription;

pub const GC_START: u32 = 1;
pub const GC_END: u32 = 2;
pub const HEAP_STATS: u32 = 4;
pub const RESTART_BEGIN: u32 = 7;
pub const SUSPEND_END: u32 = 8;
pub const SUSPEND_BEGIN: u32 = 9;
pub const ALLOCATION_TICK: u32 = 10;
pub const WORKER_START: u32 = 50;
pub const WORKER_STOP: u32 = 51;
pub const POOL_ADJUSTMENT: u32 = 55;
pub const WORKER_WAIT: u32 = 57;
pub const THROW: u32 = 80;
pub const CONTENTION_START: u32 = 81;
pub const CONTENTION_STOP: u32 = 91;
pub const METHOD_LOAD: u32 = 143;
pub const JIT_START: u32 = 145;
pub const HEAP_HISTORY: u32 = 204;
pub const GLOBAL_HISTORY: u32 = 205;
pub const ALLOCATION_SAMPLE: u32 = 303;

pub const OF_COLLECTIONS: [u32; 8] = [
    SUSPEND_BEGIN,
    SUSPEND_END,
    GC_START,
    GLOBAL_HISTORY,
    HEAP_HISTORY,
    GC_END,
    HEAP_STATS,
    RESTART_BEGIN,
];

const ERROR: u32 = 2;
const INFORMATION: u32 = 4;
const VERBOSE: u32 = 5;
/// Before this release, to stop a trace whose buffer is full can corrupt the process's memory.
pub const FIRST_GOVERNED_RELEASE: u32 = 8;
/// It samples allocations without bias, and lets a trace choose events by number.
const FILTERING_RELEASE: u32 = 10;

/// The traces that give `kinds`, each with the first kind in it. A trace delays the process's exit by
/// 100 ms, so the kinds that are never paused share one where the release can leave out what else their
/// keywords and levels would bring together.
pub fn traces(kinds: EventKinds, release: u32) -> Vec<(EventKind, Subscription)> {
    let is_shared = |kind| {
        release >= FILTERING_RELEASE && (cost(kind, 0).is_none() || kind == EventKind::ThreadPool)
    };
    let mut traces: Vec<(EventKind, Subscription)> = vec![];
    for kind in kinds.iter() {
        let own = subscription(kind, release);
        match traces.iter_mut().find(|(first, _)| is_shared(*first) && is_shared(kind)) {
            Some((_, shared)) => {
                shared.keywords |= own.keywords;
                shared.level = shared.level.max(own.level);
                shared.numbers.extend(own.numbers);
            }
            None => traces.push((kind, own)),
        }
    }
    traces
}

fn subscription(kind: EventKind, release: u32) -> Subscription {
    let filters = release >= FILTERING_RELEASE;
    let (keywords, level, numbers): (u64, u32, &[u32]) = match kind {
        EventKind::Collection => (0x1, INFORMATION, &OF_COLLECTIONS),
        EventKind::Allocation if filters => (0x800_0000_0000, INFORMATION, &[ALLOCATION_SAMPLE]),
        EventKind::Allocation => (0x1, VERBOSE, &[ALLOCATION_TICK]),
        // At this level, nothing is sent for each `catch` and `finally`.
        EventKind::Exception => (0x8000, ERROR, &[THROW]),
        EventKind::Lock => (0x4000, INFORMATION, &[CONTENTION_START, CONTENTION_STOP]),
        EventKind::Compilation => (0x10, VERBOSE, &[JIT_START, METHOD_LOAD]),
        EventKind::ThreadPool if filters => {
            (0x1_0000, INFORMATION, &[WORKER_START, WORKER_STOP, POOL_ADJUSTMENT])
        }
        // The waits are frequent. They cannot be left out, so the governor must hear of them.
        EventKind::ThreadPool => {
            (0x1_0000, INFORMATION, &[WORKER_START, WORKER_STOP, POOL_ADJUSTMENT, WORKER_WAIT])
        }
    };
    let has_stacks = matches!(kind, EventKind::Allocation | EventKind::Exception | EventKind::Lock);
    Subscription { keywords, level, numbers: numbers.into(), has_stacks, ..Subscription::PLAIN }
}

/// The CPU time that one event takes of the process, in nanoseconds. It is `None` for the kinds that are
/// never paused, whose events take a small part of the work that they tell of.
pub fn cost(kind: EventKind, frames: usize) -> Option<u64> {
    let without_stack = match kind {
        EventKind::Collection | EventKind::Compilation => return None,
        // In a web app, whose caches are cold, one with 10 frames took 16 µs. A tight loop pays less.
        EventKind::Allocation => 11_000,
        EventKind::Exception => 4000,
        EventKind::Lock | EventKind::ThreadPool => 2000,
    };
    Some(without_stack + 500 * frames as u64)
}
