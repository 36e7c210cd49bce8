//! Turns sealed blocks into rows of the samples table, and names the owners that those refer to.

use foldhash::{HashMap, HashSet};
use history::store::{Batch, SealedBlock, without_suspends};
use model::{Effect, FrameKind, Labels, Process, Reason, SampleType, ThreadState, Window};

use super::{
    events,
    keys::{Keys, host_key, process_key},
    native::Encoder,
    schema::{
        INSTANCE_LABELS, Kind, MAX_BLOCK_MILLIS, MAX_LEAF, SLOT_MILLIS, STACKS, Shape, day_of,
        dictionary_day, slot_of, slot_window,
    },
};

/// A row of the samples table. The fields are in the order of the table's key, so the server need not sort.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Record<'a> {
    kind: u8,
    pub slot: u32,
    pub process: u64,
    /// The column `family`.
    pub group: u64,
    stack: u64,
    shape: u32,
    block: u64,
    tid: u32,
    offset_ms: u16,
    duration_ns: u64,
    day: u16,
    ns_tid: u32,
    thread: &'a str,
    pub program: u64,
    count: u64,
    weight: u64,
}

#[derive(Default)]
pub struct Records<'a> {
    rows: Vec<Record<'a>>,
    /// The key of the host.
    pub host: u64,
    /// The host, and the processes, groups and programs in the rows, by key.
    pub owners: HashMap<u64, Process>,
    /// The batch's stacks that are in the rows, each with the day of its dictionary.
    pub stacks: HashSet<(u16, u32)>,
    /// The rows of timed events, each with its text.
    events: Vec<(Record<'a>, String)>,
    /// By the number of a process in the partition: its key, its group's and its program's.
    owner_keys: HashMap<u32, [u64; 3]>,
    flaws: HashMap<u32, Shape>,
    /// The count and the weight of each sum. In the key, those two fields are zero.
    sums: HashMap<Record<'a>, (u64, u64)>,
}

impl Record<'_> {
    /// Rows with no stack are fewer, and yet mention every owner.
    pub fn has_stack(&self) -> bool {
        let kinds = [Kind::Sample, Kind::ByStack, Kind::GroupSpan, Kind::ProgramSpan];
        kinds.map(|it| it as u8).contains(&self.kind)
    }
}

impl<'a> Records<'a> {
    pub fn new(batch: &'a Batch, blocks: &[&SealedBlock], keys: &mut Keys) -> Self {
        let mut records = Self { host: host_key(&batch.host), ..Self::default() };
        records
            .owners
            .insert(records.host, Process { labels: batch.host.clone(), ..Process::default() });
        for block in blocks {
            records.add_block(batch, block, keys);
        }
        let sums = std::mem::take(&mut records.sums).into_iter();
        records.rows.extend(sums.map(|(record, (count, weight))| Record {
            count,
            weight,
            ..record
        }));
        records.rows.sort_unstable();
        records
    }

    fn add_to_sum(&mut self, record: Record<'a>, count: u64, weight: u64) {
        let sum = self.sums.entry(record).or_default();
        *sum = (sum.0.saturating_add(count), sum.1.saturating_add(weight));
    }

    fn add_owner(&mut self, process: Process, keys: &Keys) -> u64 {
        let key = keys.owner(&process);
        self.owners.insert(key, process);
        key
    }

    fn owner_keys(&mut self, batch: &Batch, number: u32, keys: &Keys) -> [u64; 3] {
        if let Some(&known) = self.owner_keys.get(&number) {
            return known;
        }
        let process = &batch.processes[number as usize];
        let shared = process.labels.iter().filter(|it| !INSTANCE_LABELS.contains(&it.0.as_str()));
        let labels: Labels = shared.map(|(key, value)| (key.clone(), value.clone())).collect();
        let program = Process {
            name: process.name.clone(),
            advice: process.advice.clone(),
            ..Process::default()
        };
        let group = self.add_owner(Process { labels, ..program.clone() }, keys);
        let key = process_key(self.host, process);
        self.owners.insert(key, process.clone());
        let all = [key, group, self.add_owner(program, keys)];
        self.owner_keys.insert(number, all);
        all
    }

    fn shape(&mut self, batch: &Batch, stack: u32, state: u32) -> u32 {
        let flawed = *self.flaws.entry(stack).or_insert_with(|| {
            let flaws = || batch.tree.frames_of(stack).filter_map(|frame| frame.flaw);
            let unnamed = flaws().find(|it| it.effect() == Effect::Unnamed);
            // The own function of a wait is the one that entered the kernel.
            let mut frames = batch.tree.frames_of(stack);
            let own = frames.find(|it| {
                state == 0 && !it.is_type()
                    || matches!(it.kind, FrameKind::Native | FrameKind::Managed)
            });
            Shape {
                state: ThreadState::Running,
                truncated: flaws().find(|it| it.effect() != Effect::Unnamed),
                unnamed,
                is_own_named: unnamed.is_some() && !own.is_some_and(|frame| frame.is_unnamed()),
            }
        });
        flawed.pack() | state & 0xff
    }

    fn add_block(&mut self, batch: &'a Batch, block: &SealedBlock, keys: &mut Keys) {
        let blank = Record { day: day_of(block.window.to), ..Record::default() };
        let kept =
            Window { from: block.window.to.saturating_sub(MAX_BLOCK_MILLIS), ..block.window };
        let parts = |window: Window| {
            let slots = slot_of(window.from.max(kept.from))..=slot_of(window.to.min(kept.to) - 1);
            slots.map(move |slot| (slot, slot_window(slot).within(window)))
        };
        let at = |kind: Kind, slot, time: i64, duration_ns| {
            let offset_ms = time.rem_euclid(SLOT_MILLIS) as u16;
            Record { kind: kind as u8, slot, offset_ms, duration_ns, block: block.id, ..blank }
        };
        let nanos = |window: Window| window.millis().max(0) as u64 * 1_000_000;

        for row in &block.rows {
            let (owner, thread) = &batch.threads[row.thread as usize];
            let [process, group, program] = self.owner_keys(batch, *owner, keys);
            let coarse_stack = batch.coarse_stacks[row.stack as usize];
            let shape = self.shape(batch, coarse_stack, row.kind);
            let stack = keys.stack(&batch.tree, coarse_stack);
            let leaf = if row.leaf <= MAX_LEAF { row.leaf } else { 0 };
            for (slot, window) in parts(row.span()) {
                let part = row.within(window);
                let count = part.count;
                let weight = part.weight_ns;
                let sample = at(
                    Kind::Sample,
                    slot,
                    part.time,
                    if row.kind == 0 { leaf.into() } else { part.duration_ns },
                );
                let sample = Record { process, group, program, stack, shape, ..sample };
                self.rows.push(Record {
                    tid: thread.tid,
                    ns_tid: thread.ns_tid,
                    thread: &thread.name,
                    count,
                    weight,
                    ..sample
                });
                for (kind, process, group, stack) in [
                    (Kind::ByStack, 0, group, stack),
                    (Kind::GroupSpan, 0, group, stack),
                    (Kind::ProgramSpan, 0, program, stack),
                    (Kind::ByProcess, process, group, 0),
                    (Kind::ByGroup, 0, group, 0),
                ] {
                    let slot = slot - slot % kind.slots();
                    let sum = Record { kind: kind as u8, slot, process, stack, ..blank };
                    self.add_to_sum(Record { group, program, shape, ..sum }, count, weight);
                }
                self.stacks.insert((dictionary_day(STACKS, window.from), coarse_stack));
            }
        }
        for row in &block.measures {
            let (owner, thread) = &batch.threads[row.thread as usize];
            let [process, group, program] = self.owner_keys(batch, *owner, keys);
            let Some(sample_type) = SampleType::from_code(row.kind) else { continue };
            let coarse_stack = batch.coarse_stacks[row.stack as usize];
            let leaf = if row.leaf <= MAX_LEAF { row.leaf } else { 0 };
            let shape = self.shape(batch, coarse_stack, 0);
            self.rows.push(Record {
                process,
                group,
                program,
                stack: keys.stack(&batch.tree, coarse_stack),
                shape,
                tid: thread.tid,
                ns_tid: thread.ns_tid,
                thread: &thread.name,
                count: row.count,
                weight: row.weight_ns,
                ..at(Kind::of_samples(Some(sample_type)), slot_of(row.time), row.time, leaf.into())
            });
            self.stacks.insert((dictionary_day(STACKS, row.time), coarse_stack));
        }
        for ((owner, slot, shape), text) in events::encode(&block.events) {
            let [process, group, program] = self.owner_keys(batch, owner, keys);
            let row =
                Record { process, group, program, shape, count: 1, ..at(Kind::Events, slot, 0, 0) };
            self.events.push((row, text));
        }
        for counter in &block.counters {
            let concerns_host =
                Reason::from_code(counter.reason).is_some_and(|it| it.concerns_host(true));
            for (slot, window) in parts(counter.window()) {
                let shape = counter.reason;
                let weight = counter.within(window);
                self.add_to_sum(
                    Record { kind: Kind::ByReason as u8, slot, shape, ..blank },
                    0,
                    weight,
                );
                let exact =
                    Record { shape, weight, ..at(Kind::Counter, slot, window.from, nanos(window)) };
                if concerns_host {
                    self.rows.push(exact);
                }
            }
        }

        let watched = Vec::from_iter(block.was_watched.then_some(block.window));
        let watched = without_suspends(watched, &block.counters);
        for (slot, window) in parts(block.window) {
            // A slot has one such row, so of the two sides of a short suspend only the longer counts.
            let longest = watched.iter().map(|it| it.within(window)).max_by_key(|it| it.millis());
            let (window, watched) =
                longest.filter(|it| it.millis() > 0).map_or((window, 0), |it| (it, nanos(it)));
            let stack = block.wait_period.unwrap_or(0);
            self.rows.push(Record {
                stack,
                count: 1,
                ..at(Kind::Block, slot, window.from, watched)
            });
        }
    }

    pub fn rows(&self) -> impl Iterator<Item = Record<'_>> {
        let events = self.events.iter().map(|(row, text)| Record { thread: text, ..*row });
        self.rows.iter().copied().chain(events)
    }

    pub fn encode(&self) -> Encoder {
        let rows = || self.rows();
        let column = |field: fn(Record<'_>) -> u64| rows().map(field);
        Encoder::new(self.rows.len() + self.events.len())
            .numbers("day", "Date", column(|it| it.day.into()))
            .numbers("kind", "UInt8", column(|it| it.kind.into()))
            .numbers("slot", "UInt32", column(|it| it.slot.into()))
            .numbers("process", "UInt64", column(|it| it.process))
            .numbers("family", "UInt64", column(|it| it.group))
            .numbers("stack", "UInt64", column(|it| it.stack))
            .numbers("shape", "UInt32", column(|it| it.shape.into()))
            .numbers("block", "UInt64", column(|it| it.block))
            .numbers("tid", "UInt32", column(|it| it.tid.into()))
            .numbers("offset_ms", "UInt16", column(|it| it.offset_ms.into()))
            .numbers("duration_ns", "UInt64", column(|it| it.duration_ns))
            .numbers("ns_tid", "UInt32", column(|it| it.ns_tid.into()))
            .texts("thread", rows().map(|it| it.thread))
            // Sums have a host too, since it picks the shard. It means nothing once they are merged.
            .numbers("host", "UInt64", rows().map(|_| self.host))
            .numbers("program", "UInt64", column(|it| it.program))
            .numbers("count", "UInt64", column(|it| it.count))
            .numbers("weight", "UInt64", column(|it| it.weight))
    }
}

#[test]
fn a_suspend_is_not_watched_but_each_slot_still_counts_the_block() {
    let (reason, window) = (Reason::Suspended as u32, Window { from: 10_000, to: 50_000 });
    let counters =
        vec![history::store::CounterRecord { from: 12_000, to: 47_000, reason, count: 35 }];
    let block = SealedBlock { window, was_watched: true, counters, ..SealedBlock::default() };
    let batch = Batch::default();
    let records = Records::new(&batch, &[&block], &mut Keys::new([0, 0]));
    let marks = records.rows.iter().filter(|it| it.kind == Kind::Block as u8);
    assert_eq!(
        Vec::from_iter(marks.map(|it| (
            it.slot,
            it.offset_ms,
            it.duration_ns / 1_000_000,
            it.count
        ))),
        [(0, 10_000, 2000, 1), (1, 0, 0, 1), (2, 0, 0, 1), (3, 2000, 3000, 1)]
    );
}
