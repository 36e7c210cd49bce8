//! Reads EventPipe's stream, nettrace 4, for the events about methods and modules, or else for those
//! that the caller lists. The process controls every byte.

use std::collections::HashMap;

use super::{
    bytes::Bytes,
    stack_blocks::{Stack, Stacks},
};

const PREAMBLE: &[u8] = b"Nettrace\x14\0\0\0!FastSerialization.1";
const END_OF_STREAM: u8 = 1;
const BEGIN_OBJECT: u8 = 5;
const END_OBJECT: u8 = 6;
/// An object says which version a reader must know to make sense of it.
const TRACE_VERSION: u32 = 4;
const BLOCK_VERSION: u32 = 2;
const TRACE_OBJECT_BYTES: usize = 48;
/// The runtime's blocks have at most 100 KiB.
const MAX_BLOCK_BYTES: usize = 1 << 20;
const MAX_EVENT_TYPES: usize = 1024;
const MAX_THREADS: usize = 10_000;

#[derive(Debug, PartialEq, Eq)]
pub struct Malformed;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Method {
    pub module: u64,
    pub start: u64,
    pub len: u32,
    /// Made at run time, and freed by the garbage collector.
    pub is_dynamic: bool,
    pub class: String,
    pub name: String,
    pub signature: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RawEvent {
    pub number: u32,
    /// In the process's own PID namespace.
    pub thread: u32,
    pub stack: Stack,
    pub payload: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// The first event: the trace's time is its start.
    Start,
    Load(Method),
    Unload(Method),
    Module {
        id: u64,
        path: String,
    },
    Listed(RawEvent),
    /// The runtime's buffer was full.
    Dropped,
    /// A stream that stops without this was cut short.
    End,
}

#[derive(Clone, Copy)]
enum Type {
    Load,
    Unload,
    Module,
    Listed(u32),
}

/// Takes the stream in pieces of any size.
#[derive(Default)]
pub struct Parser {
    pending: Vec<u8>,
    /// Where `pending` starts in the stream.
    position: u64,
    ticks_per_second: u64,
    types: HashMap<u32, Type>,
    /// The number of each thread's last event. A thread counts from 1, dropped events included.
    sequences: HashMap<u64, u32>,
    /// If there are any, only the runtime's events with these numbers are given, and as they are.
    listed: Vec<u32>,
    stacks: Stacks,
    /// How many events the runtime has dropped.
    pub dropped: u64,
}

impl Parser {
    pub fn listing(listed: Vec<u32>) -> Self {
        Self { listed, ..Self::default() }
    }

    /// Calls `visit` with each event, and its time in nanoseconds of the runtime's monotonic clock.
    pub fn feed(
        &mut self,
        bytes: &[u8],
        mut visit: impl FnMut(u64, Event),
    ) -> Result<(), Malformed> {
        let mut pending = std::mem::take(&mut self.pending);
        pending.extend_from_slice(bytes);
        let mut rest = &pending[..];
        while let Some(used) = self.next_object(rest, &mut visit).transpose()? {
            self.position += used as u64;
            rest = &rest[used..];
        }
        if rest.len() < pending.len() {
            pending = rest.into();
        }
        self.pending = pending;
        Ok(())
    }

    /// How many bytes the object took, or `None` while it is incomplete.
    fn next_object(
        &mut self,
        all: &[u8],
        visit: &mut impl FnMut(u64, Event),
    ) -> Option<Result<usize, Malformed>> {
        let mut bytes = Bytes(all);
        if self.position == 0 {
            return Some(if bytes.take(PREAMBLE.len())? == PREAMBLE {
                Ok(PREAMBLE.len())
            } else {
                Err(Malformed)
            });
        }
        if *all.first()? == END_OF_STREAM {
            visit(0, Event::End);
            return Some(Ok(1));
        }
        // Three tags, two versions, and the name of the object's type.
        let tags = bytes.array::<3>()?;
        let _version = bytes.u32()?;
        let needed_version = bytes.u32()?;
        let name_len = bytes.u32()?;
        if tags[..2] != [BEGIN_OBJECT; 2] || name_len > 64 {
            return Some(Err(Malformed));
        }
        let name = bytes.take(name_len as usize)?;
        let _end_of_type = bytes.take(1)?;
        let mut len = TRACE_OBJECT_BYTES;
        if name != b"Trace" {
            len = bytes.u32()? as usize;
            let offset = self.position + (all.len() - bytes.0.len()) as u64;
            bytes.take(offset.wrapping_neg() as usize % 4)?;
        }
        if len > MAX_BLOCK_BYTES {
            return Some(Err(Malformed));
        }
        let content = Bytes(bytes.take(len)?);
        let [end] = bytes.array()?;
        let outcome = match name {
            _ if end != END_OBJECT => None,
            b"Trace" if needed_version > TRACE_VERSION => None,
            b"Trace" => self.trace(content, visit),
            b"MetadataBlock" | b"EventBlock" | b"SPBlock" if needed_version > BLOCK_VERSION => None,
            b"MetadataBlock" => self.block(content, |parser, _, payload| parser.define(payload)),
            b"EventBlock" => self.events(content, visit),
            b"StackBlock" if !self.listed.is_empty() => self.stacks.add(content),
            b"SPBlock" => self.sequence_point(content, visit),
            _ => Some(()),
        };
        Some(outcome.map(|()| all.len() - bytes.0.len()).ok_or(Malformed))
    }

    fn trace(&mut self, mut content: Bytes<'_>, visit: &mut impl FnMut(u64, Event)) -> Option<()> {
        let _calendar_time = content.take(16)?;
        let start = content.u64()?;
        self.ticks_per_second = content.u64()?;
        visit(self.nanos(start)?, Event::Start);
        Some(())
    }

    fn nanos(&self, ticks: u64) -> Option<u64> {
        (u128::from(ticks) * 1_000_000_000)
            .checked_div(self.ticks_per_second.into())?
            .try_into()
            .ok()
    }

    /// The runtime writes one thread's events, and then the next one's. But it matters whether one
    /// thread freed an address before another used it.
    fn events(&mut self, content: Bytes<'_>, visit: &mut impl FnMut(u64, Event)) -> Option<()> {
        let mut events = vec![];
        self.block(content, |parser, header, payload| {
            parser.event(header, payload, &mut |time, event| events.push((time, event)))
        })?;
        events.sort_by_key(|(time, _)| *time);
        events.into_iter().for_each(|(time, event)| visit(time, event));
        Some(())
    }

    /// Says how far each thread has counted. Nothing else shows that a thread's last events were
    /// dropped, and those are the ones that a rundown loses.
    fn sequence_point(
        &mut self,
        mut content: Bytes<'_>,
        visit: &mut impl FnMut(u64, Event),
    ) -> Option<()> {
        let time = self.nanos(content.u64()?)?;
        let before = self.dropped;
        self.stacks = Stacks::default();
        for _ in 0..content.u32()? {
            let thread = content.u64()?;
            let at_least = content.u32()?;
            let last = self.last_sequence(thread);
            if let gap @ 1.. = at_least.wrapping_sub(*last).cast_signed() {
                *last = at_least;
                self.dropped += gap as u64;
            }
        }
        if self.dropped > before {
            visit(time, Event::Dropped);
        }
        Some(())
    }

    /// A thread that is forgotten seems to have dropped events, which costs a rundown.
    fn last_sequence(&mut self, thread: u64) -> &mut u32 {
        if self.sequences.len() > MAX_THREADS {
            self.sequences.clear();
        }
        self.sequences.entry(thread).or_default()
    }

    /// Each event's header gives only what differs from the one before it.
    fn block(
        &mut self,
        mut content: Bytes<'_>,
        mut visit: impl FnMut(&mut Self, &Header, Bytes<'_>) -> Option<()>,
    ) -> Option<()> {
        let (header_len, is_compressed) =
            content.u32().map(|both| (both as u16, both >> 16 & 1 == 1))?;
        content.take(usize::from(header_len).checked_sub(4).filter(|_| is_compressed)?)?;
        let mut header = Header::default();
        while let Some([flags]) = content.array() {
            let has = |bit: u8| flags >> bit & 1 == 1;
            if has(0) {
                header.type_id = content.varint()? as u32;
            }
            if has(1) {
                header.sequence = header.sequence.wrapping_add(content.varint()? as u32);
                header.thread = content.varint()?;
                let _processor = content.varint()?;
            }
            header.sequence = header.sequence.wrapping_add(1);
            if has(2) {
                header.subject = content.varint()? as u32;
            }
            if has(3) {
                header.stack = content.varint()? as u32;
            }
            header.ticks = header.ticks.wrapping_add(content.varint()?);
            // Two activity ids.
            content.take(16 * (usize::from(has(4)) + usize::from(has(5))))?;
            if has(7) {
                header.payload_len = content.varint()? as usize;
            }
            visit(self, &header, Bytes(content.take(header.payload_len)?))?;
        }
        Some(())
    }

    fn define(&mut self, mut payload: Bytes<'_>) -> Option<()> {
        let id = payload.u32()?;
        let provider = payload.text()?;
        let number = payload.u32()?;
        let kind = match (provider.strip_prefix("Microsoft-Windows-DotNETRuntime"), number) {
            (Some(""), _) if self.listed.contains(&number) => Type::Listed(number),
            _ if !self.listed.is_empty() => return Some(()),
            (Some(""), 143) | (Some("Rundown"), 144) => Type::Load,
            (Some(""), 144) => Type::Unload,
            (Some(""), 152) | (Some("Rundown"), 154) => Type::Module,
            _ => return Some(()),
        };
        self.types.insert(id, kind);
        (self.types.len() <= MAX_EVENT_TYPES).then_some(())
    }

    fn event(
        &mut self,
        header: &Header,
        mut payload: Bytes<'_>,
        visit: &mut impl FnMut(u64, Event),
    ) -> Option<()> {
        let time = self.nanos(header.ticks)?;
        let last = std::mem::replace(self.last_sequence(header.thread), header.sequence);
        // A new thread may have an old id.
        if ![1, last.wrapping_add(1)].contains(&header.sequence) {
            let gap = header.sequence.wrapping_sub(last).wrapping_sub(1);
            self.dropped += u64::from(gap.min(header.sequence));
            visit(time, Event::Dropped);
        }
        let event = match self.types.get(&header.type_id) {
            None => return Some(()),
            Some(&Type::Listed(number)) => Event::Listed(RawEvent {
                number,
                thread: header.subject,
                stack: self.stacks.get(header.stack),
                payload: payload.0.into(),
            }),
            Some(Type::Load) => Event::Load(method(payload)?),
            Some(Type::Unload) => Event::Unload(method(payload)?),
            Some(Type::Module) => {
                let id = payload.u64()?;
                let _assembly_and_flags = payload.take(16)?;
                Event::Module { id, path: payload.text()? }
            }
        };
        visit(time, event);
        Some(())
    }
}

#[derive(Default)]
struct Header {
    type_id: u32,
    sequence: u32,
    /// The thread that wrote the event, and the one that it is about.
    thread: u64,
    subject: u32,
    stack: u32,
    ticks: u64,
    payload_len: usize,
}

pub fn method(mut payload: Bytes<'_>) -> Option<Method> {
    let _id = payload.u64()?;
    let module = payload.u64()?;
    let start = payload.u64()?;
    let len = payload.u32()?;
    let _token = payload.u32()?;
    let flags = payload.u32()?;
    Some(Method {
        module,
        start,
        len,
        is_dynamic: flags & 1 == 1,
        class: payload.text()?,
        name: payload.text()?,
        signature: payload.text()?,
    })
}
