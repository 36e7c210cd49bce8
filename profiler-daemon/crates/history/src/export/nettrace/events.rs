//! Makes the runtime's events anew, with the fields that PerfView reads. Those that were not kept are zero.

use model::{Collection, Compilation, EventDetail, TimedEvent};

use super::blocks::{EventType, Payload};

const PROVIDER: &str = "Microsoft-Windows-DotNETRuntime";
const GENERATIONS: usize = 5;
/// The number of the runtime within its process, which most events end in.
const INSTANCE: u16 = 0;

/// With its time in nanoseconds after the start of what it is part of.
pub type Event = (u64, EventType, Payload);

fn event(after: u64, number: u32, version: u8, payload: Payload) -> Event {
    (after, EventType { provider: PROVIDER, number, version, name: "", fields: &[] }, payload)
}

fn new() -> Payload {
    Payload::default()
}

pub fn allocation(type_name: &str, bytes: u64) -> Event {
    let (small_object, type_id, heap) = (0, 0, 0);
    let short = bytes.min(i32::MAX as u64) as u32;
    let head = new().u32(short).u32(small_object).u16(INSTANCE).u64(bytes).u64(type_id);
    event(0, 10, 2, head.utf16(type_name).u32(heap))
}

pub fn throw(type_name: &str) -> Event {
    let (message, address, result, flags) = ("", 0, 0, 0);
    let payload = new().utf16(type_name).utf16(message).u64(address).u32(result).u16(flags);
    event(0, 80, 1, payload.u16(INSTANCE))
}

/// PerfView takes the stack from the first, and the time from the second.
pub fn contention(nanos: u64) -> [Event; 2] {
    let head = new().bytes(&[0]).u16(INSTANCE);
    [event(0, 81, 1, head.clone()), event(0, 91, 1, head.u64((nanos as f64).to_bits()))]
}

/// `number` differs between all events.
pub fn of_timed(timed: &TimedEvent, number: u64) -> Vec<Event> {
    match &timed.detail {
        Some(EventDetail::Collection(it)) => collection(it, timed.duration_ns),
        Some(EventDetail::Compilation(it)) => compilation(it, number, timed.duration_ns),
        Some(EventDetail::Starvation(it)) => {
            let reason = if it.is_blocking { 8 } else { 6 };
            vec![event(0, 55, 0, new().zeros(8).u32(it.workers).u32(reason).u16(INSTANCE))]
        }
        _ => vec![],
    }
}

fn compilation(it: &Compilation, id: u64, nanos: u64) -> Vec<Event> {
    let (module, token, address) = (0, 0, 0);
    let named =
        |head: Payload| head.utf16(&it.class).utf16(&it.name).utf16(&it.signature).u16(INSTANCE);
    let started = new().u64(id).u64(module).u32(token).u32(it.bytecode_bytes);
    let loaded = new().u64(id).u64(module).u64(address).u32(it.code_bytes).u32(token).u32(it.flags);
    vec![event(0, 145, 1, named(started)), event(nanos, 143, 1, named(loaded))]
}

/// All heaps are given as one. A background collection has one pause, and ends with it.
fn collection(it: &Collection, pause: u64) -> Vec<Event> {
    const FOR_COLLECTION: u32 = 1;
    let size = |sizes: &[u64], generation: usize| sizes.get(generation).copied().unwrap_or(0);
    // PerfView adds the suspension of a background collection to its pause.
    let suspended = if it.is_background() { 0 } else { it.suspension_ns.min(pause) };
    let instance = || new().u16(INSTANCE);
    let start = new().u32(it.number).u32(it.generation).u32(it.reason).u32(it.kind);
    let beginning = vec![
        event(0, 9, 1, new().u32(FOR_COLLECTION).u32(it.number.wrapping_sub(1)).u16(INSTANCE)),
        event(suspended, 8, 1, instance()),
        event(suspended, 1, 1, start.u16(INSTANCE)),
    ];

    let (heaps, reductions) = (1, 0);
    let global = new().zeros(8).u32(heaps).u32(it.generation).u32(reductions).u32(it.reason);
    let mut history = new().zeros(82).u32(GENERATIONS as u32);
    let mut stats = new();
    for generation in 0..GENERATIONS {
        let [before, after, free, promoted] =
            [&it.bytes_before, &it.bytes_after, &it.free_bytes_after, &it.promoted_bytes]
                .map(|sizes| size(sizes, generation));
        history = [before, 0, 0, after, free, 0, 0, 0, promoted, 0]
            .into_iter()
            .fold(history, Payload::u64);
        // The counts of finalizers and handles come before the pinned objects.
        stats = stats.zeros(if generation == 4 { 30 } else { 0 }).u64(after).u64(promoted);
    }
    let end = vec![
        event(pause, 205, 1, global.u32(it.mechanisms).u16(INSTANCE)),
        event(pause, 204, 3, history),
        event(pause, 2, 1, new().u32(it.number).u32(it.generation).u16(INSTANCE)),
        event(pause, 4, 2, stats),
    ];
    let restart = vec![event(pause, 7, 1, instance()), event(pause, 3, 1, instance())];
    if it.is_background() { [beginning, restart, end] } else { [beginning, end, restart] }.concat()
}
