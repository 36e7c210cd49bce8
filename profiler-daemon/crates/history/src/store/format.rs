//! The blobs in a partition: Protocol Buffers under zstd. Fields may be added, and never changed.

use std::{cell::RefCell, collections::BTreeMap};

use anyhow::Result;
use model::{Build, Counts, Reason, TimedEvent, Window};
use prost::Message;
use zstd::bulk::Decompressor;

/// The format that is written, and all those that are read.
pub const VERSION: i32 = 2;
pub const READABLE_VERSIONS: [i32; 2] = [1, VERSION];
/// No blob that we write comes near this when unpacked.
const MAX_BLOB_BYTES: u64 = 512 << 20;

pub fn pack(message: &impl Message) -> Result<Vec<u8>> {
    let bytes = message.encode_to_vec();
    if bytes.is_empty() {
        return Ok(bytes);
    }
    Ok(compressor()?.compress(&bytes)?)
}

pub fn compressor() -> Result<zstd::bulk::Compressor<'static>> {
    let mut compressor = zstd::bulk::Compressor::new(1)?;
    compressor.include_checksum(true)?;
    Ok(compressor)
}

pub fn unpacked_len(blob: &[u8]) -> usize {
    let len = zstd::zstd_safe::get_frame_content_size(blob).ok().flatten();
    len.unwrap_or(0).min(MAX_BLOB_BYTES) as usize
}

/// Repeated fields are appended, so the blobs of one kind add up to a whole dictionary.
pub fn unpack_into(blob: &[u8], message: &mut impl Message) -> Result<()> {
    // Making one asks the processor for its features, which is slow in a virtual machine.
    thread_local!(static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default());
    if !blob.is_empty() {
        let bytes = DECOMPRESSOR.with_borrow_mut(|it| it.decompress(blob, unpacked_len(blob)))?;
        message.merge(&bytes[..])?;
    }
    Ok(())
}

pub fn unpack<M: Message + Default>(blob: &[u8]) -> Result<M> {
    let mut message = M::default();
    unpack_into(blob, &mut message).map(|()| message)
}

/// The processes, threads and long waits that are new in a block: all that a filter needs. Threads
/// are numbered in the order that they appear in the partition.
#[derive(Clone, Message)]
pub struct Keys {
    /// A later record replaces an earlier one with the same number.
    #[prost(message, repeated, tag = "1")]
    pub processes: Vec<ProcessRecord>,
    #[prost(message, repeated, tag = "2")]
    pub threads: Vec<ThreadRecord>,

    #[prost(message, repeated, tag = "4")]
    pub waits: Vec<WaitRecord>,
    #[prost(message, repeated, tag = "5")]
    pub wait_ends: Vec<WaitEnd>,
    /// The sampling period, if waits were recorded.
    #[prost(uint64, tag = "6")]
    pub wait_period_ns: u64,
    /// The host's name and labels, which every process has too. In the first block only.
    #[prost(btree_map = "string, string", tag = "7")]
    pub host: BTreeMap<String, String>,
    /// Random, and in the first block only. It keeps the ids of shipped blocks apart between hosts of one name.
    #[prost(fixed64, tag = "8")]
    pub salt: u64,
    /// The binaries that are new, numbered in order.
    #[prost(message, repeated, tag = "9")]
    pub builds: Vec<BuildRecord>,
}

/// The fields of [`Build`].
#[derive(Clone, Message)]
pub struct BuildRecord {
    #[prost(fixed64, tag = "1")]
    key: u64,
    #[prost(bytes = "vec", tag = "2")]
    id: Vec<u8>,
    #[prost(uint64, tag = "3")]
    code_start: u64,
    #[prost(uint64, tag = "4")]
    code_end: u64,
    #[prost(uint64, tag = "5")]
    code_offset: u64,
    #[prost(bool, tag = "6")]
    has_sources: bool,
}

impl From<Build> for BuildRecord {
    fn from(Build { key, id, code, code_offset, has_sources }: Build) -> Self {
        Self { key, id, code_start: code.start, code_end: code.end, code_offset, has_sources }
    }
}

impl From<BuildRecord> for Build {
    fn from(record: BuildRecord) -> Self {
        let BuildRecord { key, id, code_start, code_end, code_offset, has_sources } = record;
        Self { key, id, code: code_start..code_end, code_offset, has_sources }
    }
}

#[derive(Clone, Message)]
pub struct EventRecords {
    #[prost(message, repeated, tag = "1")]
    pub entries: Vec<EventRecord>,
}

#[derive(Clone, Message)]
pub struct EventRecord {
    #[prost(uint32, tag = "1")]
    pub process: u32,
    #[prost(message, required, tag = "2")]
    pub event: TimedEvent,
}

impl EventRecords {
    /// Joins the spans of listening that continue each other.
    pub fn merge_spans(&mut self) {
        self.entries.sort_by_key(|it| (it.process, it.event.listening().is_some()));
        self.entries
            .dedup_by(|next, kept| next.process == kept.process && kept.event.absorb(&next.event));
    }
}

/// A wait that was still going on when it was written. These too are numbered in order. With no
/// `WaitEnd`, it lasts as long as its partition.
#[derive(Clone, Message)]
pub struct WaitRecord {
    #[prost(uint32, tag = "1")]
    pub thread: u32,
    #[prost(uint32, tag = "2")]
    pub stack: u32,
    #[prost(uint32, tag = "3")]
    pub kind: u32,
    #[prost(int64, tag = "4")]
    pub time: i64,
}

impl WaitRecord {
    /// The part of the wait that lies in `window`.
    pub fn row(&self, window: Window) -> Option<Row> {
        let Self { thread, stack, kind, .. } = *self;
        let time = self.time.max(window.from);
        let nanos = window.to.abs_diff(time).saturating_mul(1_000_000);
        (time < window.to).then_some(Row {
            time,
            thread,
            stack,
            kind,
            count: 0,
            weight_ns: nanos,
            duration_ns: nanos,
            leaf: 0,
        })
    }
}

#[derive(Clone, Message)]
pub struct WaitEnd {
    #[prost(uint32, tag = "1")]
    pub number: u32,
    #[prost(int64, tag = "2")]
    pub time: i64,
}

#[derive(Clone, Message)]
pub struct ProcessRecord {
    #[prost(uint32, tag = "1")]
    pub number: u32,
    #[prost(fixed64, tag = "2")]
    pub id: u64,
    #[prost(uint32, tag = "3")]
    pub pid: u32,
    #[prost(uint32, tag = "4")]
    pub ns_pid: u32,
    #[prost(string, tag = "5")]
    pub name: String,
    #[prost(btree_map = "string, string", tag = "6")]
    pub labels: BTreeMap<String, String>,
    #[prost(string, tag = "7")]
    pub advice: String,
}

#[derive(Clone, Message)]
pub struct ThreadRecord {
    #[prost(uint32, tag = "1")]
    pub process: u32,
    #[prost(uint32, tag = "2")]
    pub tid: u32,
    #[prost(uint32, tag = "3")]
    pub ns_tid: u32,
    #[prost(string, tag = "4")]
    pub name: String,
}

/// A hash for each stack that is new in a block. Stacks are numbered in this order. Equal hashes
/// mean equal stacks, but equal stacks have the same hash only within one run of the daemon.
#[derive(Clone, Message)]
pub struct Hashes {
    #[prost(fixed64, repeated, tag = "1")]
    pub of_stacks: Vec<u64>,
}

#[derive(Clone, Message)]
pub struct CounterRecords {
    #[prost(message, repeated, tag = "1")]
    pub entries: Vec<CounterRecord>,
}

/// How often one `Reason` applied between two commits.
#[derive(Clone, Message)]
pub struct CounterRecord {
    #[prost(int64, tag = "1")]
    pub from: i64,
    #[prost(int64, tag = "2")]
    pub to: i64,
    #[prost(uint32, tag = "3")]
    pub reason: u32,
    #[prost(uint64, tag = "4")]
    pub count: u64,
}

impl CounterRecord {
    pub fn window(&self) -> Window {
        Window { from: self.from, to: self.to.max(self.from.saturating_add(1)) }
    }

    /// The share of the count that falls in `window`. The count is spread evenly over its time, so
    /// the shares of adjacent windows add up to the whole.
    pub fn within(&self, window: Window) -> u64 {
        let len = u128::from(self.to.abs_diff(self.from).max(1));
        let elapsed = |time: i64| (time.saturating_sub(self.from).max(0) as u128).min(len);
        let count_until = |time| (u128::from(self.count) * elapsed(time)).div_ceil(len) as u64;
        count_until(window.to).saturating_sub(count_until(window.from))
    }
}

/// Leaves out the time in which the host was suspended.
pub fn without_suspends(mut watched: Vec<Window>, counters: &[CounterRecord]) -> Vec<Window> {
    for gap in counters.iter().filter(|it| it.reason == Reason::Suspended as u32) {
        let gap = gap.window();
        let sides = |part: Window| {
            let before = Window { to: part.to.min(gap.from), ..part };
            let after = Window { from: part.from.max(gap.to), ..part };
            [before, after]
        };
        watched = watched.into_iter().flat_map(sides).filter(|it| it.from < it.to).collect();
    }
    watched
}

impl CounterRecords {
    pub fn add(&mut self, Window { from, to }: Window, counts: &Counts) {
        self.entries.extend(counts.iter().map(|(reason, count)| CounterRecord {
            from,
            to,
            reason: reason as u32,
            count,
        }));
    }

    pub fn within(&self, window: Window) -> Counts {
        let mut counts = Counts::default();
        for counter in &self.entries {
            if let Some(reason) = Reason::from_code(counter.reason) {
                counts.add(reason, counter.within(window));
            }
        }
        counts
    }
}

/// One sample or, in a roll-up, all those of one process, stack and kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Row {
    /// Unix milliseconds.
    pub time: i64,
    pub thread: u32,
    pub stack: u32,
    /// A `ThreadState` or, among the samples of other types, a `SampleType`.
    pub kind: u32,
    /// The number of CPU samples. Zero for a wait.
    pub count: u64,
    /// The thread time that the row stands for or, for another type, its value in that type's unit.
    pub weight_ns: u64,
    /// How long after `time` it lasted. Zero for an instant.
    pub duration_ns: u64,
    /// Where in the stack's last function the sample was, as `Location::offset_code` gives it.
    pub leaf: u32,
}

impl Row {
    pub fn span(&self) -> Window {
        Window {
            from: self.time,
            to: self.time.saturating_add_unsigned(self.duration_ns.div_ceil(1_000_000).max(1)),
        }
    }

    /// The part in `window`, which it overlaps. Its weight is spread evenly, so the parts in adjacent
    /// windows add up to the whole.
    pub fn within(self, window: Window) -> Self {
        if self.duration_ns == 0 {
            return self;
        }
        let elapsed = |time: i64| {
            (time.saturating_sub(self.time).max(0) as u64)
                .saturating_mul(1_000_000)
                .min(self.duration_ns)
        };
        let weight_until = |nanos: u64| {
            (u128::from(self.weight_ns) * u128::from(nanos) / u128::from(self.duration_ns)) as u64
        };
        let from = elapsed(window.from);
        let to = elapsed(window.to.max(window.from));
        Self {
            time: self.time.max(window.from),
            weight_ns: weight_until(to) - weight_until(from),
            duration_ns: to - from,
            ..self
        }
    }
}
