//! Has the server add up rows of the samples table, each block counted once.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use foldhash::HashMap;
use model::{Refusal, Window};

use super::{
    client::{Client, ExternalTable},
    hosts::Hosts,
    owners::KeyFilter,
    schema,
    schema::{Kind, SAMPLES, SLOT_MILLIS, aligned, slot_of, slot_window},
};

/// About 1 GiB.
const MAX_SUMS: usize = 8_000_000;
/// Duplicates are looked for two hours at a time. For 10,000 hosts that takes the server about 1 GiB.
pub const SLOTS_AT_ONCE: i64 = 480;

/// The blocks that were inserted more than once, by their number of copies. That happens only if an
/// insert lands after its sender has given up on it.
pub type Duplicates = BTreeMap<u64, Vec<u64>>;

pub fn duplicates(client: &Client, window: Window, hosts: &Hosts) -> Result<Duplicates> {
    let (of_hosts, sets) = hosts.condition();
    let table = client.table(SAMPLES);
    let kind = Kind::Block as u8;
    let mut copies_of = BTreeMap::new();
    let rows =
        |window| format!("{table} WHERE kind = {kind} AND {} {of_hosts}", schema::slots(window));
    let statement = format!("SELECT DISTINCT intDiv(slot, {SLOTS_AT_ONCE}) FROM {}", rows(window));
    for part in client.numbers(&statement, &sets)? {
        let [from, to] = [part, part + 1].map(|it| it as i64 * SLOTS_AT_ONCE * SLOT_MILLIS);
        let statement = format!(
            "SELECT DISTINCT block, sum(count) AS copies FROM {} GROUP BY block, slot HAVING copies > 1",
            rows(Window { from, to }.within(window))
        );
        client.select(&statement, &sets, |row, [block, copies]| {
            copies_of.insert(block.number(row), copies.number(row).max(1));
            Ok(())
        })?;
    }
    let mut duplicates = Duplicates::new();
    for (block, copies) in copies_of {
        duplicates.entry(copies).or_default().push(block);
    }
    Ok(duplicates)
}

/// SQL for the time at which a row starts, in Unix milliseconds.
pub fn start_of_row() -> String {
    format!("(toInt64(slot) * {SLOT_MILLIS} + offset_ms)")
}

pub fn end_of_row() -> String {
    format!("({} + toInt64(intDiv(duration_ns + 999999, 1000000)))", start_of_row())
}

/// Which rows to add up, and what to group them by. The other fields of each `Key` are zero.
pub struct SumQuery<'a> {
    pub window: Window,
    /// The kind of row that has each block's own values.
    pub exact: Kind,
    /// A kind of sums that has enough detail, if any has. It is read for whole slots.
    pub summed: Option<Kind>,
    /// The column of the owner to group by.
    pub owner: Option<&'static str>,
    pub threads: bool,
    pub stacks: bool,
    /// Whether to group by the exact place in the last function too, which only exact rows have.
    pub leaves: bool,
    pub step_millis: Option<i64>,
    pub key_filter: Option<&'a KeyFilter>,
    /// Further SQL conditions, each of which starts with `AND`.
    pub conditions: String,
    pub duplicates: &'a Duplicates,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Key {
    pub owner: u64,
    pub stack: u64,
    pub shape: u32,
    pub leaf: u32,
    pub tid: u32,
    pub ns_tid: u32,
    pub thread: Box<str>,
    step: u64,
}

pub struct Sum {
    pub key: Key,
    /// From the first row's start to the last one's end. Without a step, the whole window.
    pub during: Window,
    pub count: u64,
    pub weight: u64,
}

impl SumQuery<'_> {
    /// Gives the sums, less the extra copies of duplicate blocks. A key may come more than once.
    pub fn run(&self, client: &Client) -> Result<Vec<Sum>> {
        let mut sums = vec![];
        self.read(client, self.summed.unwrap_or(self.exact), None, &mut sums)?;
        for (&copies, blocks) in self.duplicates {
            let mut repeated = vec![];
            let mut excess = HashMap::<Key, [u64; 2]>::default();
            self.read(client, self.exact, Some(blocks), &mut repeated)?;
            for Sum { key, count, weight, .. } in repeated {
                let excess = excess.entry(key).or_default();
                *excess =
                    [excess[0] + count - count / copies, excess[1] + weight - weight / copies];
            }
            for sum in &mut sums {
                let Some(excess) = excess.get_mut(&sum.key) else { continue };
                for (value, excess) in [&mut sum.count, &mut sum.weight].into_iter().zip(excess) {
                    let taken = (*value).min(*excess);
                    *value -= taken;
                    *excess -= taken;
                }
            }
        }
        sums.retain(|sum| sum.count > 0 || sum.weight > 0);
        Ok(sums)
    }

    /// Reads whole slots from rows of the kind `inner`, and the ends of the window from exact rows.
    fn read(
        &self,
        client: &Client,
        inner: Kind,
        blocks: Option<&[u64]>,
        sums: &mut Vec<Sum>,
    ) -> Result<()> {
        let Window { from, to } = self.window;
        let span = if self.key_filter.is_some() { Kind::GroupSpan } else { Kind::ProgramSpan };
        let whole = aligned(self.window, 1);
        let spans = aligned(self.window, span.slots());
        let parts = if inner == Kind::ByStack && spans.millis() > 0 {
            let before = Window { to: spans.from, ..whole };
            let after = Window { from: spans.to, ..whole };
            vec![(inner, before), (span, spans), (inner, after)]
        } else {
            vec![(inner, whole)]
        };
        let parts = parts.into_iter().filter(|it| it.1.millis() > 0);
        let parts = Vec::from_iter(
            parts.map(|(kind, it)| format!("kind = {} AND {}", kind as u8, schema::slots(it))),
        );
        if !parts.is_empty() {
            self.select(client, &format!("({})", parts.join(" OR ")), "sum(weight)", blocks, sums)?;
        }
        let cut = [slot_of(from), slot_of(to - 1)]
            .into_iter()
            .filter(|&it| !self.window.covers(slot_window(it)));
        let cut: Vec<_> = cut.map(|slot| slot.to_string()).collect();
        if !cut.is_empty() {
            // A row's weight is spread evenly over its duration. A CPU sample lasts less than a millisecond.
            let start = start_of_row();
            let length = "greatest(toInt64(duration_ns), 1)";
            let inside = format!(
                "(least({length}, ({to} - {start}) * 1000000) - greatest(({from} - {start}) * 1000000, 0))"
            );
            let rows = format!(
                "kind = {} AND slot IN ({}) AND {inside} > 0",
                self.exact as u8,
                cut.join(", ")
            );
            self.select(
                client,
                &rows,
                &format!("sum(toUInt64(weight * ({inside} / {length}) + 0.5))"),
                blocks,
                sums,
            )?;
        }
        Ok(())
    }

    fn select(
        &self,
        client: &Client,
        rows: &str,
        weight: &str,
        blocks: Option<&[u64]>,
        sums: &mut Vec<Sum>,
    ) -> Result<()> {
        let step = self.step_millis.map(|step| format!("intDiv({}, {step})", start_of_row()));
        // Grouping by one number is three times as quick as by two. The stack and the owner are both
        // hashes, so their XOR tells pairs apart as well.
        let owner = self.owner.unwrap_or("0");
        let any_owner = format!("any({owner})");
        let owned_stack = format!("bitXor(stack, {owner})");
        let keys = [
            if self.stacks { Some(&*any_owner) } else { self.owner },
            self.stacks.then_some(&*owned_stack),
            self.threads.then_some("tid"),
            self.threads.then_some("ns_tid"),
            self.threads.then_some("thread"),
            step.as_deref(),
            self.leaves.then_some("if(bitAnd(shape, 255) = 0, duration_ns, 0)"),
        ];
        // With stacks, the first column is an aggregate, and so cannot be grouped by.
        let mut groups: Vec<_> = keys.iter().skip(self.stacks.into()).flatten().copied().collect();
        let shape = if self.stacks { "any(shape)" } else { "shape" };
        if !self.stacks {
            groups.push("shape");
        }
        let times = [("min", start_of_row()), ("max", end_of_row())]
            .map(|(which, time)| step.as_ref().map(|_| format!("{which}({time})")));
        let optional = keys.into_iter().chain(times.iter().map(Option::as_deref)).enumerate();
        let columns: Vec<_> = optional
            .map(|(index, it)| it.map_or(format!("0 AS unused_{index}"), Into::into))
            .collect();

        let mut conditions = self.conditions.clone();
        let mut sets = Vec::<ExternalTable<'_>>::new();
        if let Some(KeyFilter { column, keys, .. }) = self.key_filter {
            conditions += &format!(" AND {column} IN chosen");
            sets.push(("chosen", keys));
        }
        if let Some(blocks) = blocks {
            conditions += " AND block IN repeated";
            sets.push(("repeated", blocks));
        }
        let statement = format!(
            "SELECT {}, {shape}, sum(count), {weight} FROM {} WHERE {rows}{conditions} GROUP BY {}",
            columns.join(", "),
            client.table(SAMPLES),
            groups.join(", ")
        );
        client.select(
            &statement,
            &sets,
            |row, [owner, stack, tid, ns_tid, thread, step, leaf, first, last, shape, count, weight]| {
                let advice =
                    "the window holds too many different samples: shorten it, or add a filter";
                ensure!(sums.len() < MAX_SUMS, Refusal::TooLarge(advice.into()));
                let key = Key {
                    owner: owner.number(row),
                    stack: if self.stacks { stack.number(row) ^ owner.number(row) } else { 0 },
                    shape: shape.number(row) as u32,
                    leaf: leaf.number(row) as u32,
                    tid: tid.number(row) as u32,
                    ns_tid: ns_tid.number(row) as u32,
                    thread: thread.text(row).into(),
                    step: step.number(row),
                };
                let seen = Window { from: first.number(row) as i64, to: last.number(row) as i64 };
                let during = self.step_millis.map_or(self.window, |_| seen.within(self.window));
                sums.push(Sum {
                    key,
                    during,
                    count: count.number(row),
                    weight: weight.number(row),
                });
                Ok(())
            },
        )
    }
}
