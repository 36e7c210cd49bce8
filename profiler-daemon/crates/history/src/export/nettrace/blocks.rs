//! The container: blocks of metadata, threads, stacks and events.

use std::io::{self, Write};

use foldhash::HashMap;
use prost::encoding::encode_varint;

/// A block has 24 bits for its length.
const BLOCK_BYTES: usize = 1 << 20;
/// PerfView takes a time of zero for one that is not set.
const START_TICKS: u64 = 1_000_000_000;
const END: u8 = 0;
const TRACE: u8 = 1;
const EVENTS: u8 = 2;
const METADATA: u8 = 3;
const SEQUENCE_POINT: u8 = 4;
const STACKS: u8 = 5;
const THREADS: u8 = 6;

/// The type of a field in metadata. PerfView knows a text by the type of its units.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Field {
    Number = 21,
    Text = 23,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct EventType {
    pub provider: &'static str,
    pub number: u32,
    pub version: u8,
    pub name: &'static str,
    /// PerfView knows those of the runtime's events by itself.
    pub fields: &'static [(&'static str, Field)],
}

/// Little-endian fields, one after the other.
#[derive(Clone, Default)]
pub struct Payload(pub Vec<u8>);

impl Payload {
    pub fn bytes(mut self, bytes: &[u8]) -> Self {
        self.0.extend(bytes);
        self
    }

    pub fn zeros(self, count: usize) -> Self {
        self.bytes(&vec![0; count])
    }

    pub fn u16(self, value: u16) -> Self {
        self.bytes(&value.to_le_bytes())
    }

    pub fn u32(self, value: u32) -> Self {
        self.bytes(&value.to_le_bytes())
    }

    pub fn u64(self, value: u64) -> Self {
        self.bytes(&value.to_le_bytes())
    }

    pub fn varint(mut self, value: u64) -> Self {
        encode_varint(value, &mut self.0);
        self
    }

    /// As the runtime's events have a text. A NUL in it would end it, and shift the later fields.
    pub fn utf16(self, text: &str) -> Self {
        model::printable(text).encode_utf16().chain([0]).fold(self, Self::u16)
    }

    /// As the Universal events have a text.
    pub fn utf8(self, text: &str) -> Self {
        let text = model::printable(text);
        self.u16(text.len() as u16).bytes(text.as_bytes())
    }

    /// As the container has a text.
    fn string(self, text: &str) -> Self {
        self.varint(text.len() as u64).bytes(text.as_bytes())
    }

    fn sized(self, part: &Self) -> Self {
        self.u16(part.0.len() as u16).bytes(&part.0)
    }
}

/// Where an event happened. Times are nanoseconds since the trace began.
#[derive(Clone, Copy)]
pub struct Origin {
    pub time: u64,
    pub pid: u32,
    pub tid: u32,
    /// Zero stands for none.
    pub stack: u32,
}

pub struct Blocks<'a> {
    out: &'a mut dyn Write,
    types: HashMap<EventType, u32>,
    /// By PID and TID, the index of each thread and the number of its events.
    threads: HashMap<(u32, u32), (u64, u32)>,
    stack_count: u32,
    events: Vec<u8>,
    first_time: u64,
    last_time: u64,
}

impl<'a> Blocks<'a> {
    pub fn begin(out: &'a mut dyn Write, unix_millis: i64) -> anyhow::Result<Self> {
        out.write_all(&Payload::default().bytes(b"Nettrace").u32(0).u32(6).u32(0).0)?;
        let at = jiff::Timestamp::from_millisecond(unix_millis)?
            .to_zoned_datetime(jiff::tz::TimeZone::UTC);
        let day_of_week = at.weekday().to_sunday_zero_offset();
        let parts = [at.month(), day_of_week, at.day(), at.hour(), at.minute(), at.second()];
        let calendar =
            [at.year()].into_iter().chain(parts.map(i16::from)).chain([at.millisecond()]);
        let trace = calendar.fold(Payload::default(), |all, part| all.u16(part as u16));
        let (pointer_bytes, settings) = (8, 1);
        let trace = trace.u64(START_TICKS).u64(1_000_000_000).u32(pointer_bytes).u32(settings);
        let mut blocks = Self {
            out,
            types: HashMap::default(),
            threads: HashMap::default(),
            stack_count: 0,
            events: vec![],
            first_time: 0,
            last_time: 0,
        };
        blocks.block(TRACE, &trace.string("HardwareThreadCount").string("1").0)?;
        Ok(blocks)
    }

    fn block(&mut self, kind: u8, content: &[u8]) -> io::Result<()> {
        self.out.write_all(&(content.len() as u32 | u32::from(kind) << 24).to_le_bytes())?;
        self.out.write_all(content)
    }

    /// Takes its addresses from the leaf, and gives its number.
    pub fn stack(&mut self, addresses: &[u64]) -> io::Result<u32> {
        self.stack_count += 1;
        let head = Payload::default().u32(self.stack_count).u32(1).u32(8 * addresses.len() as u32);
        self.block(STACKS, &addresses.iter().copied().fold(head, Payload::u64).0)?;
        Ok(self.stack_count)
    }

    /// The reader needs events in order of time, so one that is too early is moved.
    pub fn event(&mut self, kind: EventType, origin: Origin, payload: &Payload) -> io::Result<()> {
        let type_id = self.type_id(kind)?;
        let (thread, sequence) = self.next_of_thread(origin)?;
        self.last_time = origin.time.max(self.last_time + 1);
        if self.events.is_empty() {
            self.first_time = self.last_time;
        }
        let len = payload.0.len() as u32;
        let (processor, labels) = (0, 0);
        let head =
            Payload::default().u32(48 + len).u32(type_id).u32(sequence).u64(thread).u64(thread);
        let head = head.u32(processor).u32(origin.stack).u64(START_TICKS + self.last_time);
        self.events.extend(head.u32(labels).u32(len).bytes(&payload.0).0);
        if self.events.len() > BLOCK_BYTES { self.write_events() } else { Ok(()) }
    }

    fn write_events(&mut self) -> io::Result<()> {
        let (head_bytes, flags) = (20, 0);
        let head = Payload::default().u16(head_bytes).u16(flags);
        let head = head.u64(START_TICKS + self.first_time).u64(START_TICKS + self.last_time);
        let events = std::mem::take(&mut self.events);
        if events.is_empty() { Ok(()) } else { self.block(EVENTS, &head.bytes(&events).0) }
    }

    fn type_id(&mut self, kind: EventType) -> io::Result<u32> {
        const VERSION: u8 = 9;
        if let Some(&id) = self.types.get(&kind) {
            return Ok(id);
        }
        let id = self.types.len() as u32 + 1;
        self.types.insert(kind, id);
        let row = Payload::default().varint(id.into()).string(kind.provider);
        let mut row =
            row.varint(kind.number.into()).string(kind.name).u16(kind.fields.len() as u16);
        for &(name, field) in kind.fields {
            row = row.sized(&Payload::default().string(name).bytes(&[field as u8]));
        }
        let row = row.sized(&Payload::default().bytes(&[VERSION, kind.version]));
        self.block(METADATA, &Payload::default().u16(0).sized(&row).0)?;
        Ok(id)
    }

    fn next_of_thread(&mut self, Origin { pid, tid, .. }: Origin) -> io::Result<(u64, u32)> {
        const PROCESS_ID: u8 = 2;
        const THREAD_ID: u8 = 3;
        let next_index = self.threads.len() as u64 + 1;
        let (index, count) = self.threads.entry((pid, tid)).or_insert((next_index, 0));
        *count += 1;
        let (index, count) = (*index, *count);
        if count == 1 {
            let row = Payload::default().varint(index).bytes(&[PROCESS_ID]).varint(pid.into());
            let row = row.bytes(&[THREAD_ID]).varint(tid.into());
            self.block(THREADS, &Payload::default().sized(&row).0)?;
        }
        Ok((index, count))
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.write_events()?;
        let (flags, threads) = (0, 0);
        let point = Payload::default().u64(START_TICKS + self.last_time).u32(flags).u32(threads);
        self.block(SEQUENCE_POINT, &point.0)?;
        self.block(END, &[])
    }
}
