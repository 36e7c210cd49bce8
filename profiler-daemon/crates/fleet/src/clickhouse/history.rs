//! The fleet's store as queries see it: one part, which the server has filtered and added up.

use std::{
    hash::Hash,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::{Result, bail};
use foldhash::HashMap;
use history::store::{
    GroupBy, History, HostTime, LeafDetail, Overview, Row, ScanRequest, Snapshot, SnapshotVisitor,
    StackDetail,
};
use model::{Filter, Process, Reason, Refusal, Thread, TimedEvent, Window};
use sys::lock;

use super::{
    client::Client,
    coverage::Coverage,
    events,
    frames::NameTables,
    host_times,
    hosts::Hosts,
    owners,
    owners::KeyFilter,
    schema,
    schema::{Kind, SAMPLES, SLOT_MILLIS},
    stacks::{Dictionary, StackKey},
    sums,
    sums::{Duplicates, Sum, SumQuery, end_of_row, start_of_row},
};

/// The server reads so many samples one by one in about a second.
const CHEAP_SAMPLES: u64 = 10_000_000;

#[derive(Clone)]
pub struct Fleet {
    client: Client,
    retention: Option<Duration>,
    has_tables: Arc<AtomicBool>,
    /// Whether those include the tables for locations and sources.
    has_locations: Arc<AtomicBool>,
    dictionary: Arc<Mutex<Dictionary>>,
}

#[derive(Default)]
struct Found {
    sums: Vec<Sum>,
    /// Each with the key of its process.
    events: Vec<(u64, TimedEvent)>,
}

impl Fleet {
    /// With a `retention`, older samples are hidden while their day waits to be dropped.
    pub fn new(client: Client, retention: Option<Duration>) -> Self {
        Self {
            client,
            retention,
            has_tables: Arc::default(),
            has_locations: Arc::default(),
            dictionary: Arc::default(),
        }
    }

    /// Creates the tables if need be, and drops what is past the retention.
    pub fn tidy(&self) -> Result<()> {
        self.prepare()?;
        if let Some(retention) = self.retention
            && !schema::expire(&self.client, retention)?
        {
            tracing::warn!(
                "--fleet-retention only hides samples in Distributed tables: apply it to each shard too"
            );
        }
        Ok(())
    }

    fn prepare(&self) -> Result<()> {
        if !self.has_tables.load(Ordering::Relaxed) {
            self.has_locations.store(schema::create_missing(&self.client)?, Ordering::Relaxed);
            self.has_tables.store(true, Ordering::Relaxed);
        }
        Ok(())
    }

    /// Runs `read` on the part of `window` that is not past the retention, if there is any.
    fn ask<T>(
        &self,
        window: Window,
        read: impl FnOnce(Window) -> Result<Vec<T>>,
    ) -> Result<Vec<T>> {
        let window = window.younger_than(self.retention);
        if window.millis() <= 0 {
            return Ok(vec![]);
        }
        self.prepare()?;
        read(window).inspect_err(|_| self.has_tables.store(false, Ordering::Relaxed))
    }

    /// ClickHouse has no transactions, so the statements are run again if a duplicate block arrived
    /// while they ran.
    fn read(&self, request: &ScanRequest<'_>) -> Result<(Found, Coverage, Hosts)> {
        let client = &self.client;
        let window = request.window;
        let key_filter = owners::choose(client, window, request.filter)?;
        let hosts = Hosts::find(client, window, request.filter, key_filter.as_ref())?;
        if hosts.key_filter.as_ref().is_some_and(|it| it.keys.is_empty()) {
            return Ok((Found::default(), Coverage::default(), hosts));
        }
        let mut duplicates = sums::duplicates(client, window, &hosts)?;
        for _ in 0..4 {
            request.ensure_not_cancelled()?;
            let sums = self.samples(request, key_filter.as_ref(), &duplicates)?;
            request.ensure_not_cancelled()?;
            // This is read after the samples, so that it covers all of them.
            let coverage = Coverage::read(client, request, &hosts, &duplicates)?;
            let latest = sums::duplicates(client, window, &hosts)?;
            if latest == duplicates {
                let events = events::read(client, request, key_filter.as_ref())?;
                return Ok((Found { sums, events }, coverage, hosts));
            }
            duplicates = latest;
        }
        bail!(Refusal::Unavailable(
            "hosts keep inserting the same blocks, since ClickHouse answers them too slowly".into()
        ))
    }

    fn samples(
        &self,
        request: &ScanRequest<'_>,
        key_filter: Option<&KeyFilter>,
        duplicates: &Duplicates,
    ) -> Result<Vec<Sum>> {
        let filter = request.filter;
        if key_filter.is_some_and(|it| it.keys.is_empty()) {
            return Ok(vec![]);
        }
        let threads = request.group_by == GroupBy::Threads;
        let stacks = request.stacks == StackDetail::Whole;
        let by_process = request.group_by != GroupBy::Programs;
        let leaves = stacks
            && match request.leaves {
                LeafDetail::None | LeafDetail::Inlined => false,
                LeafDetail::AddressIfCheap => {
                    by_process || self.sample_count(request.window)? <= CHEAP_SAMPLES
                }
                LeafDetail::Address => true,
            };
        let is_exact = threads
            || request.sample_type.is_some()
            || leaves
            || !filter.tids.is_empty()
            || request.step_millis.is_some_and(|it| it % SLOT_MILLIS != 0);
        let summed =
            match (by_process || key_filter.is_some_and(|it| it.column == "process"), stacks) {
                _ if is_exact => None,
                (true, true) => None,
                (true, false) => Some(Kind::ByProcess),
                (false, true) => Some(Kind::ByStack),
                (false, false) => Some(Kind::ByGroup),
            };
        let mut conditions =
            String::from(if request.waits || !request.rows { "" } else { " AND count > 0" });
        if !filter.tids.is_empty() {
            let column = if filter.uses_inner_ids() { "ns_tid" } else { "tid" };
            conditions += &format!(
                " AND {column} IN ({})",
                Vec::from_iter(filter.tids.iter().map(u32::to_string)).join(",")
            );
        }
        let query = SumQuery {
            window: request.window,
            exact: Kind::of_samples(request.sample_type),
            summed,
            owner: Some(match request.group_by {
                GroupBy::Programs if stacks => "program",
                GroupBy::Programs => "family",
                GroupBy::Hosts => "host",
                GroupBy::Processes | GroupBy::Threads => "process",
            }),
            threads,
            stacks,
            leaves,
            step_millis: request.step_millis,
            key_filter,
            conditions,
            duplicates,
        };
        query.run(&self.client)
    }

    /// Of all hosts, in the slots that `window` touches.
    fn sample_count(&self, window: Window) -> Result<u64> {
        let table = self.client.table(SAMPLES);
        let kind = Kind::ByGroup as u8;
        let statement = format!(
            "SELECT sum(count) FROM {table} WHERE kind = {kind} AND {}",
            schema::slots(window)
        );
        Ok(self.client.numbers(&statement, &[])?.iter().sum())
    }

    fn snapshot(&self, request: &ScanRequest<'_>, found: Found) -> Result<Snapshot> {
        let mut owners = Numbering::default();
        let mut threads = Numbering::default();
        let mut stacks = Numbering::default();
        let row = |Sum { key, during, count, weight }| Row {
            time: during.from,
            thread: threads.number((owners.number(key.owner), key.tid, key.ns_tid, key.thread)),
            stack: stacks.number(StackKey { key: key.stack, shape: key.shape, leaf: key.leaf }),
            kind: key.shape & 0xff,
            count,
            weight_ns: weight,
            duration_ns: 0,
            leaf: 0,
        };
        let rows = found.sums.into_iter().map(row).collect();
        let events =
            found.events.into_iter().map(|(key, event)| (owners.number(key), event)).collect();
        let owners = owners.into_list();
        let threads = threads.into_list();
        let stacks = stacks.into_list();
        let (tree, hashes) = if request.stacks == StackDetail::Whole {
            // The page asks for the same stacks twice at once, so waiting here saves work.
            let mut dictionary = lock(&self.dictionary);
            let has_locations = self.has_locations.load(Ordering::Relaxed);
            let tables = NameTables { client: &self.client, window: request.window, has_locations };
            let tree = dictionary.fetch(tables, &stacks);
            dictionary.forget_if_large();
            tree?
        } else {
            Dictionary::default().tree(&stacks, None)
        };
        let mut records = owners::by_key(&self.client, request.window, &owners)?;
        let unknown = |id| Process { id, name: "[unknown]".into(), ..Process::default() };

        let mut snapshot = Snapshot::of_rows(rows, tree);
        snapshot.stack_hashes = hashes;
        snapshot.events = events;
        snapshot.processes = owners
            .into_iter()
            .map(|key| records.remove(&key).unwrap_or_else(|| unknown(key)))
            .collect();
        snapshot.threads = (threads.into_iter())
            .map(|(process, tid, ns_tid, name)| {
                (process, Thread { tid, ns_tid, name: name.into() })
            })
            .collect();
        Ok(snapshot)
    }
}

impl History for Fleet {
    fn scan(
        &self,
        request: &ScanRequest<'_>,
        visit: &mut SnapshotVisitor<'_>,
    ) -> Result<Vec<String>> {
        let request =
            &ScanRequest { window: request.window.younger_than(self.retention), ..*request };
        if request.window.millis() <= 0 {
            return Ok(vec![]);
        }
        self.prepare()?;
        let (found, coverage, hosts) =
            self.read(request).inspect_err(|_| self.has_tables.store(false, Ordering::Relaxed))?;
        request.ensure_not_cancelled()?;
        let mut snapshot = self.snapshot(request, found)?;
        snapshot.counts = coverage.counts;
        snapshot.losses = coverage.losses;
        snapshot.wait_period = coverage.watched.iter().filter_map(|it| it.1).min();
        // Time in which a host recorded no waits goes in a second snapshot, so that results warn of it.
        let mut without_waits = Snapshot::default();
        for (window, period) in coverage.watched {
            match period {
                Some(_) => snapshot.watched.push(window),
                None => without_waits.watched.push(window),
            }
        }
        visit(&snapshot)??;
        visit(&without_waits)??;
        Ok(Vec::from_iter(hosts.warning))
    }

    /// It counts a block as often as it is stored, since finding duplicates would mean reading all of history.
    fn overview(&self) -> Result<Overview> {
        self.prepare()?;
        let client = &self.client;
        let mut overview = Overview::default();
        let window = Window { from: 0, to: model::now() }.younger_than(self.retention);
        let table = client.table(SAMPLES);
        let slots = schema::slots(window);
        let [by_group, by_reason, block] =
            [Kind::ByGroup, Kind::ByReason, Kind::Block].map(|kind| kind as u8);
        let statement = format!(
            "SELECT kind, shape, sum(count), sum(weight), min(slot), max(slot) FROM {table}
             WHERE kind IN ({by_group}, {by_reason}) AND {slots} GROUP BY kind, shape"
        );
        let mut first = u64::MAX;
        let mut last = 0;
        client.select(&statement, &[], |row, [kind, shape, count, weight, from, to]| {
            first = first.min(from.number(row));
            last = last.max(to.number(row));
            overview.samples += count.number(row);
            if let Some(reason) = Reason::from_code(shape.number(row) as u32)
                .filter(|_| kind.number(row) == u64::from(by_reason))
            {
                overview.counts.add(reason, weight.number(row));
            }
            Ok(())
        })?;
        if first <= last {
            let start = start_of_row();
            let end = end_of_row();
            let statement = format!(
                "SELECT min({start}), max({end}) FROM {table} WHERE kind = {block} AND (slot <= {first} OR slot >= {last})"
            );
            client.select(&statement, &[], |row, [from, to]| {
                let stored = Window { from: from.number(row) as i64, to: to.number(row) as i64 };
                overview.window =
                    Some(stored.younger_than(self.retention)).filter(|it| it.millis() > 0);
                Ok(())
            })?;
        }
        let database = &client.address.database;
        let statement = format!(
            "SELECT sum(bytes_on_disk) FROM system.parts WHERE database = '{database}' AND active"
        );
        // The user may be allowed to read our tables but not `system.parts`.
        overview.bytes = client.numbers(&statement, &[]).unwrap_or_default().iter().sum();
        Ok(overview)
    }

    fn cheap_step_millis(&self) -> i64 {
        SLOT_MILLIS
    }

    fn delay_millis(&self) -> Option<i64> {
        Some(30_000)
    }

    fn host_times(&self, window: Window, filter: &Filter) -> Result<Vec<HostTime>> {
        self.ask(window, |window| host_times::read(&self.client, window, filter))
    }

    fn shipped_until(&self, since: i64, filter: &Filter) -> Result<Vec<(String, i64)>> {
        let recent = Window { from: since, to: model::now() };
        self.ask(recent, |recent| host_times::shipped_until(&self.client, recent, filter))
    }
}

/// Numbers values in the order that they come.
struct Numbering<T>(HashMap<T, u32>);

impl<T> Default for Numbering<T> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<T: Eq + Hash> Numbering<T> {
    fn number(&mut self, value: T) -> u32 {
        let next = self.0.len() as u32;
        *self.0.entry(value).or_insert(next)
    }

    fn into_list(self) -> Vec<T> {
        let mut numbered = Vec::from_iter(self.0);
        numbered.sort_unstable_by_key(|it| it.1);
        numbered.into_iter().map(|it| it.0).collect()
    }
}
