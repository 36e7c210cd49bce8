//! Reads the events of allocations, throws, locks, the JIT and the thread pool.

use foldhash::HashMap;
use model::{Compilation, EventDetail, Starvation};
use sys::SECOND;

use super::{
    subscriptions::*,
    tally::{Key, Sum},
};
use crate::{
    dotnet::{
        bytes::Bytes,
        nettrace::{self, RawEvent},
        stack_blocks::Stack,
    },
    event_source::Report,
};

/// The runtime samples one byte in this many.
const SAMPLING_BYTES: f64 = 102_400.0;
const MAX_ALLOCATION: u64 = 1 << 40;
const MAX_WAIT: u64 = 86_400 * SECOND;
/// Of events that wait for their second half.
const MAX_OPEN: usize = 10_000;
const MAX_NAME_BYTES: usize = 1024;
const STARVATION: u32 = 6;
const COOPERATIVE_BLOCKING: u32 = 8;

pub enum Decoded {
    Nothing,
    Sum(Sum),
    Report(Report),
    Workers(u32),
}

/// Pairs the events of one trace.
#[derive(Default)]
pub struct Decoder {
    /// By thread, the stack that waits for a lock.
    waits: HashMap<u32, Stack>,
    /// By thread and method, the start and the bytes of its bytecode. Compilations can nest.
    compiling: HashMap<(u32, u64), (u64, u32)>,
}

impl Decoder {
    /// `None` if the payload is too short.
    pub fn decode(&mut self, time: u64, event: RawEvent) -> Option<Decoded> {
        if self.waits.len() + self.compiling.len() > MAX_OPEN {
            *self = Self::default();
        }
        let RawEvent { number, thread, stack, payload } = event;
        let mut payload = Bytes(&payload);
        let sum = |type_name: String, stack, value| {
            let key = Key { type_name: shortened(type_name).into(), stack, thread };
            Decoded::Sum(Sum { key, time, value })
        };
        Some(match number {
            // The message comes next, and is never read: it can hold personal data.
            THROW => sum(payload.text()?, stack, 1),
            ALLOCATION_TICK => {
                let _short_amount_kind_and_instance = payload.take(10)?;
                let (bytes, _type_id) = (payload.u64()?, payload.u64()?);
                sum(payload.text()?, stack, bytes.min(MAX_ALLOCATION))
            }
            ALLOCATION_SAMPLE => {
                let _kind_instance_and_type_id = payload.take(14)?;
                let (type_name, _address) = (payload.text()?, payload.u64()?);
                let size = payload.u64()?.clamp(1, MAX_ALLOCATION) as f64;
                // An object stands for its size over its chance of being sampled.
                sum(type_name, stack, (size / -(-size / SAMPLING_BYTES).exp_m1()) as u64)
            }
            CONTENTION_START => {
                self.waits.insert(thread, stack);
                Decoded::Nothing
            }
            CONTENTION_STOP => {
                let _flags_and_instance = payload.take(3)?;
                let nanos = (f64::from_bits(payload.u64()?) as u64).min(MAX_WAIT);
                sum(String::new(), self.waits.remove(&thread).unwrap_or_default(), nanos)
            }
            JIT_START => {
                let (method, _module_and_token) = (payload.u64()?, payload.take(12)?);
                self.compiling.insert((thread, method), (time, payload.u32()?));
                Decoded::Nothing
            }
            METHOD_LOAD => self.compiled(time, thread, payload)?,
            WORKER_START | WORKER_STOP | WORKER_WAIT => Decoded::Workers(payload.u32()?),
            POOL_ADJUSTMENT => {
                let (_throughput, workers) = (payload.u64()?, payload.u32()?);
                let reason @ (STARVATION | COOPERATIVE_BLOCKING) = payload.u32()? else {
                    return Some(Decoded::Nothing);
                };
                let is_blocking = reason == COOPERATIVE_BLOCKING;
                let detail = EventDetail::Starvation(Starvation { workers, is_blocking });
                Decoded::Report(Report::Event { time, duration_ns: 0, ns_tid: thread, detail })
            }
            _ => Decoded::Nothing,
        })
    }

    fn compiled(&mut self, time: u64, thread: u32, payload: Bytes<'_>) -> Option<Decoded> {
        let id = Bytes(payload.0).u64()?;
        let Some((start, bytecode_bytes)) = self.compiling.remove(&(thread, id)) else {
            return Some(Decoded::Nothing);
        };
        let flags = Bytes(payload.0.get(32..)?).u32()?;
        let method = nettrace::method(payload)?;
        let detail = EventDetail::Compilation(Compilation {
            class: shortened(method.class),
            name: shortened(method.name),
            signature: shortened(method.signature),
            bytecode_bytes,
            code_bytes: method.len,
            flags,
        });
        let duration_ns = time.saturating_sub(start);
        Some(Decoded::Report(Report::Event { time: start, duration_ns, ns_tid: thread, detail }))
    }
}

fn shortened(mut name: String) -> String {
    name.truncate(name.floor_char_boundary(MAX_NAME_BYTES));
    name
}

/// For fuzzing: takes the bytes for the payload of each event in turn.
#[cfg(any(test, fuzzing))]
pub fn decode_any(payload: &[u8]) {
    let mut decoder = Decoder::default();
    let mut collections = super::collections::Collections::default();
    let kinds = model::EventKind::ALL.into_iter().collect();
    for (_, subscription) in [8, 10].into_iter().flat_map(|release| traces(kinds, release)) {
        for (time, number) in (0..).zip(subscription.numbers) {
            let event = RawEvent { number, payload: payload.into(), ..RawEvent::default() };
            collections.add(time, event.clone());
            decoder.decode(time, event);
        }
    }
    collections.settle(u64::MAX, &mut super::Shared::default());
}
