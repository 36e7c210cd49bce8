//! Inserts batches. Names go first, so that no query meets a sample that it cannot name.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Result, ensure};
use foldhash::{HashMap, HashSet};
use history::store::{Batch, SealedBlock};

use super::{
    client::Client,
    keys::Keys,
    names::{NameInserter, dated_key, dictionary},
    records::Records,
    schema,
    schema::{Kind, OWNERS, SAMPLES, SOURCES, dictionary_day, slot_of, slot_window},
    split,
};
use crate::destination::{Failure, Receipt, Sink};

/// For the first statement after a failure. It is short, so that we soon notice when a server that
/// hangs has been replaced.
const FIRST_PATIENCE: Duration = Duration::from_secs(9);
const PATIENCE: Duration = Duration::from_secs(30);
/// About 4 MiB of them. Past it they are forgotten, and sent again.
const MAX_OWNERS: usize = 225_000;
/// A source comes at most this long after the samples that need it.
const LATEST_SOURCE_MILLIS: i64 = 3_600_000;
/// An older block may have been sent by an earlier run whose cursor was lost.
const FRESH_MILLIS: i64 = 60_000;

pub struct Inserter {
    client: Client,
    /// `None` until the server has been checked, and its tables created.
    names: Option<NameInserter>,
    /// Whether the server may have stored blocks without our hearing its answer.
    is_in_doubt: bool,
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

impl Inserter {
    pub fn new(client: Client) -> Self {
        let client = client.with_patience(PATIENCE);
        Self { client, names: None, is_in_doubt: true, owners: HashMap::default() }
    }

    fn connect(&self) -> Result<NameInserter> {
        // Some other kind of server might accept every request, and keep nothing.
        let answer = self.client.with_patience(FIRST_PATIENCE).numbers("SELECT 1", &[])?;
        ensure!(answer == [1], "what answers at {} is not ClickHouse", self.client.address);
        self.client.learn_settings()?;
        NameInserter::new(self.client.clone(), schema::create_missing(&self.client)?)
    }

    fn insert(&mut self, batch: &Batch) -> Result<()> {
        let mut names = match self.names.take() {
            Some(names) => names,
            None => self.connect()?,
        };
        names.keys.start_tree(&batch.tree);
        let times = batch.blocks.iter().map(|block| block.window.to);
        let times = times.flat_map(|time| [time - LATEST_SOURCE_MILLIS, time]);
        for day in BTreeSet::from_iter(times.map(|time| dictionary_day(SOURCES, time))) {
            names.insert_sources(day, batch.tree.frames.iter().chain(&batch.new_sources))?;
        }
        let (long, usual): (Vec<_>, _) = batch.blocks.iter().partition(|it| split::is_needed(it));
        for piece in long.into_iter().flat_map(split::pieces) {
            self.insert_blocks(batch, vec![&piece], &mut names)?;
        }
        self.insert_blocks(batch, usual, &mut names)?;
        self.names = Some(names);
        Ok(())
    }

    fn insert_blocks(
        &mut self,
        batch: &Batch,
        mut blocks: Vec<&SealedBlock>,
        names: &mut NameInserter,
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
        if self.owners.len() > MAX_OWNERS {
            self.owners.clear();
        }
        let records = Records::new(batch, &blocks, &mut names.keys);
        for day in BTreeSet::from_iter(records.stacks.iter().map(|it| it.0)) {
            let stacks = records.stacks.iter().filter(|it| it.0 == day).map(|it| it.1);
            names.insert_stacks(&batch.tree, day, stacks)?;
        }
        let seen = blocks.iter().map(|block| block.window.to).max().unwrap_or(0);
        self.insert_owners(&records, seen, &names.keys)?;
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

    /// A process's record is sent again whenever it changes, and the latest wins.
    fn insert_owners(&mut self, records: &Records<'_>, seen: i64, keys: &Keys) -> Result<()> {
        let mut used = HashSet::default();
        for row in records.rows().filter(|row| !row.has_stack()) {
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
