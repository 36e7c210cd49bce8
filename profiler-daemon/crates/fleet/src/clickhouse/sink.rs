//! Inserts batches. Names go first, so that no query meets a sample that it cannot name.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Result, ensure};
use foldhash::{HashMap, HashSet};
use history::store::{Batch, SealedBlock};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{
    client::Client,
    keys::Keys,
    native::Encoder,
    records::Records,
    schema,
    schema::{FRAMES, Kind, OWNERS, SAMPLES, STACKS, dictionary_day, slot_of, slot_window},
    split,
};
use crate::destination::{Failure, Receipt, Sink};

/// For the first statement after a failure. It is short, so that we soon notice when a server that
/// hangs has been replaced.
const FIRST_PATIENCE: Duration = Duration::from_secs(9);
const PATIENCE: Duration = Duration::from_secs(30);
/// About 4 MiB of known keys. Past it they are forgotten, and the server is asked again.
const MAX_KNOWN: usize = 450_000;
const STACKS_PER_INSERT: usize = 10_000;
/// An older block may have been sent by an earlier run whose cursor was lost.
const FRESH_MILLIS: i64 = 60_000;

pub struct Inserter {
    client: Client,
    /// `None` until the server has been checked, and its tables created.
    keys: Option<Keys>,
    /// Whether the server may have stored blocks without our hearing its answer.
    is_in_doubt: bool,
    /// The stacks and frames that the server is known to hold, by `dated_key`.
    known: HashSet<u64>,
    /// By `dated_key`, a hash of the record that was last sent for each owner.
    owners: HashMap<u64, u64>,
}

impl Sink for Inserter {
    fn send(&mut self, batch: &Batch) -> Result<Receipt, Failure> {
        if let Err(error) = self.insert(batch) {
            // What answers next may be another server, or an emptied one.
            *self = Self::new(self.client.clone());
            return Err(error.into());
        }
        Ok(Receipt { sent_bytes: self.client.take_sent_bytes(), rejected_samples: 0 })
    }
}

/// One number for a key and the day under which it is stored.
fn dated_key(day: u16, key: u64) -> u64 {
    xxh3_64_with_seed(&key.to_le_bytes(), day.into())
}

impl Inserter {
    pub fn new(client: Client) -> Self {
        let client = client.with_patience(PATIENCE);
        Self {
            client,
            keys: None,
            is_in_doubt: true,
            known: HashSet::default(),
            owners: HashMap::default(),
        }
    }

    fn connect(&self) -> Result<Keys> {
        // Some other kind of server might accept every request, and keep nothing.
        let answer = self.client.with_patience(FIRST_PATIENCE).numbers("SELECT 1", &[])?;
        ensure!(answer == [1], "what answers at {} is not ClickHouse", self.client.address);
        schema::create_missing(&self.client)?;
        Keys::from_server(&self.client)
    }

    fn insert(&mut self, batch: &Batch) -> Result<()> {
        let mut keys = match self.keys.take() {
            Some(keys) => keys,
            None => self.connect()?,
        };
        let (long, usual): (Vec<_>, _) = batch.blocks.iter().partition(|it| split::is_needed(it));
        for piece in long.into_iter().flat_map(split::pieces) {
            self.insert_blocks(batch, vec![&piece], &mut keys)?;
        }
        self.insert_blocks(batch, usual, &mut keys)?;
        self.keys = Some(keys);
        Ok(())
    }

    fn insert_blocks(
        &mut self,
        batch: &Batch,
        mut blocks: Vec<&SealedBlock>,
        keys: &mut Keys,
    ) -> Result<()> {
        // An earlier insert can still land after this check. Queries subtract such duplicates.
        let is_backlog = blocks.iter().any(|it| it.window.to < model::now() - FRESH_MILLIS);
        if !blocks.is_empty() && (self.is_in_doubt || is_backlog) {
            let present = self.present(&blocks)?;
            self.is_in_doubt = is_backlog || !present.is_empty();
            blocks.retain(|block| !present.contains(&block.id));
        }
        if blocks.is_empty() {
            return Ok(());
        }
        if self.known.len() + 2 * self.owners.len() > MAX_KNOWN {
            self.known.clear();
            self.owners.clear();
        }
        let records = Records::new(batch, &blocks, keys);
        for day in BTreeSet::from_iter(records.stacks.iter().map(|it| it.0)) {
            let stacks = records.stacks.iter().filter(|it| it.0 == day).map(|it| it.1);
            self.insert_stacks(batch, day, stacks, keys)?;
        }
        let seen = blocks.iter().map(|block| block.window.to).max().unwrap_or(0);
        self.insert_owners(&records, seen, keys)?;
        self.client.insert(SAMPLES, records.encode())
    }

    fn present(&self, blocks: &[&SealedBlock]) -> Result<Vec<u64>> {
        let slots =
            BTreeSet::from_iter(blocks.iter().map(|it| slot_of(it.window.to - 1).to_string()));
        let statement = format!(
            "SELECT DISTINCT block FROM {} WHERE kind = {} AND slot IN ({}) AND block IN wanted",
            self.client.table(SAMPLES),
            Kind::Block as u8,
            Vec::from_iter(slots).join(", ")
        );
        self.client
            .numbers(&statement, &[("wanted", &Vec::from_iter(blocks.iter().map(|it| it.id)))])
    }

    /// The `items` that `table` lacks. The caller must insert them: all count as known from now on.
    fn missing<T>(
        &mut self,
        table: &str,
        day: u16,
        items: impl Iterator<Item = (u64, T)>,
    ) -> Result<Vec<(u64, T)>> {
        let mut new: HashMap<_, _> =
            items.filter(|it| self.known.insert(dated_key(day, it.0))).collect();
        if new.is_empty() {
            return Ok(vec![]);
        }
        let statement = format!(
            "SELECT id FROM wanted WHERE id NOT IN (SELECT key FROM {} WHERE day = toDate({day}) AND key IN wanted)",
            self.client.table(table)
        );
        let lacking =
            self.client.numbers(&statement, &[("wanted", &Vec::from_iter(new.keys().copied()))])?;
        Ok(lacking.iter().filter_map(|key| new.remove_entry(key)).collect())
    }

    fn insert_stacks(
        &mut self,
        batch: &Batch,
        day: u16,
        stacks: impl Iterator<Item = u32>,
        keys: &mut Keys,
    ) -> Result<()> {
        let keyed = stacks.map(|stack| (keys.stack(&batch.tree, stack), stack));
        for chunk in self.missing(STACKS, day, keyed)?.chunks(STACKS_PER_INSERT) {
            let mut frames_by_key = HashMap::default();
            let mut stacks = vec![];
            for &(stack_key, stack) in chunk {
                let mut path = vec![];
                for frame in batch.tree.stack(stack) {
                    let frame_key = keys.frame(&batch.tree, frame);
                    frames_by_key.insert(frame_key, frame);
                    path.push(frame_key);
                }
                path.reverse();
                stacks.push((path, stack_key));
            }
            // Similar stacks compress far better side by side.
            stacks.sort_unstable();

            let missing = self.missing(FRAMES, day, frames_by_key.into_iter())?;
            if !missing.is_empty() {
                let frames =
                    Vec::from_iter(missing.iter().map(|&(_, frame)| batch.tree.frame(frame)));
                let each = || frames.iter();
                let block = dictionary(missing.iter().map(|&(key, _)| (day, key)))
                    .numbers("kind", "UInt8", each().map(|it| it.kind as u64))
                    .numbers("flaw", "UInt32", each().map(|it| it.flaw.map_or(0, |it| it as u64)))
                    .texts("name", each().map(|it| &*it.name))
                    .texts("module", each().map(|it| &*it.module));
                self.client.insert(FRAMES, block)?;
            }
            let block = dictionary(stacks.iter().map(|it| (day, it.1)));
            self.client
                .insert(STACKS, block.number_lists("frames", stacks.iter().map(|it| &*it.0)))?;
        }
        Ok(())
    }

    /// A process's record is sent again whenever it changes, and the latest wins.
    fn insert_owners(&mut self, records: &Records<'_>, seen: i64, keys: &Keys) -> Result<()> {
        let mut used = HashSet::default();
        for row in records.rows.iter().filter(|row| !row.has_stack()) {
            let day = dictionary_day(OWNERS, slot_window(row.slot).from);
            used.extend([records.host, row.process, row.group, row.program].map(|key| (day, key)));
        }
        let owners =
            used.into_iter().filter_map(|(day, key)| Some((day, key, records.owners.get(&key)?)));
        let new: Vec<_> = owners
            .filter(|&(day, key, it)| {
                let content = keys.owner(it);
                self.owners.insert(dated_key(day, key), content) != Some(content)
            })
            .collect();
        if new.is_empty() {
            return Ok(());
        }
        let each = || new.iter().map(|it| it.2);
        let block = dictionary(new.iter().map(|it| (it.0, it.1)))
            .numbers("seen_ms", "UInt64", each().map(|_| seen as u64))
            .numbers("pid", "UInt32", each().map(|it| it.pid.into()))
            .numbers("ns_pid", "UInt32", each().map(|it| it.ns_pid.into()))
            .texts("name", each().map(|it| &*it.name))
            .texts("advice", each().map(|it| &*it.advice))
            .text_lists("label_keys", each().map(|it| it.labels.keys()))
            .text_lists("label_values", each().map(|it| it.labels.values()));
        self.client.insert(OWNERS, block)
    }
}

/// The columns that every dictionary starts with.
fn dictionary(entries: impl ExactSizeIterator<Item = (u16, u64)> + Clone) -> Encoder {
    Encoder::new(entries.len())
        .numbers("day", "Date", entries.clone().map(|it| it.0.into()))
        .numbers("key", "UInt64", entries.map(|it| it.1))
}
