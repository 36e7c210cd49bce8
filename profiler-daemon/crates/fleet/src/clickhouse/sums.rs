//! Has the server add up rows of the samples table, each block counted once.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use foldhash::HashMap;
use model::{Refusal, Window};

use super::{
    Client,
    client::Set,
    hosts::Hosts,
    owners::Choice,
    schema,
    schema::{Kind, SAMPLES, SLOT_MILLIS, aligned, slot_of, slot_window},
};

/// About 1 GiB.
const MAX_SUMS: usize = 8_000_000;
/// Two hours, whose blocks take about 1 GiB in the server for 10,000 hosts.
const SLOTS_AT_ONCE: i64 = 480;

/// Blocks that were inserted more than once, by how often. Only an insert that outlived its sender's
/// patience does that.
pub type Repeats = BTreeMap<u64, Vec<u64>>;

pub fn repeats(client: &Client, window: Window, hosts: &Hosts) -> Result<Repeats> {
    let ((of_hosts, sets), mut copies_of) = (hosts.condition(), BTreeMap::new());
    let (table, kind) = (client.table(SAMPLES), Kind::Block as u8);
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
    let mut repeats = Repeats::new();
    copies_of
        .into_iter()
        .for_each(|(block, copies)| repeats.entry(copies).or_default().push(block));
    Ok(repeats)
}

/// Unix milliseconds.
pub fn start_of_row() -> String {
    format!("(toInt64(slot) * {SLOT_MILLIS} + offset_ms)")
}

pub fn end_of_row() -> String {
    format!("({} + toInt64(intDiv(duration_ns + 999999, 1000000)))", start_of_row())
}

/// What to tell apart. The rest of a `Key` is zero.
pub struct Question<'a> {
    pub window: Window,
    /// The kind of row that has each block's own values.
    pub exact: Kind,
    /// Sums of those that still tell enough apart, for whole slots.
    pub summed: Option<Kind>,
    /// A column.
    pub owner: Option<&'static str>,
    pub threads: bool,
    pub stacks: bool,
    pub step_millis: Option<i64>,
    pub choice: Option<&'a Choice>,
    /// Further ones, each of which starts with `AND`.
    pub conditions: String,
    pub repeats: &'a Repeats,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Key {
    pub owner: u64,
    pub stack: u64,
    pub shape: u32,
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

impl Question<'_> {
    /// A key may come more than once.
    pub fn ask(&self, client: &Client) -> Result<Vec<Sum>> {
        let mut sums = vec![];
        self.read(client, self.summed.unwrap_or(self.exact), None, &mut sums)?;
        for (&copies, blocks) in self.repeats {
            let (mut repeated, mut excess) = (vec![], HashMap::<Key, [u64; 2]>::default());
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
                    (*value, *excess) = (*value - taken, *excess - taken);
                }
            }
        }
        sums.retain(|sum| sum.count > 0 || sum.weight > 0);
        Ok(sums)
    }

    /// Whole slots from rows of kind `inner`, and the ends of the window from exact ones.
    fn read(
        &self,
        client: &Client,
        inner: Kind,
        blocks: Option<&[u64]>,
        sums: &mut Vec<Sum>,
    ) -> Result<()> {
        let Window { from, to } = self.window;
        let span = if self.choice.is_some() { Kind::FamilySpan } else { Kind::ProgramSpan };
        let (whole, spans) = (aligned(self.window, 1), aligned(self.window, span.slots()));
        let parts = if inner == Kind::ByStack && spans.millis() > 0 {
            let (before, after) =
                (Window { to: spans.from, ..whole }, Window { from: spans.to, ..whole });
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
            // A row's weight is spread evenly over its time, of which a sample has one nanosecond.
            let (start, length) = (start_of_row(), "greatest(toInt64(duration_ns), 1)");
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
        // One number as the key is three times as quick as two. Both are hashes, so it is as good.
        let owner = self.owner.unwrap_or("0");
        let (any_owner, owned_stack) = (format!("any({owner})"), format!("bitXor(stack, {owner})"));
        let keys = [
            if self.stacks { Some(&*any_owner) } else { self.owner },
            self.stacks.then_some(&*owned_stack),
            self.threads.then_some("tid"),
            self.threads.then_some("ns_tid"),
            self.threads.then_some("thread"),
            step.as_deref(),
        ];
        let mut groups: Vec<_> = keys.iter().skip(self.stacks.into()).flatten().copied().collect();
        let shape = if self.stacks { "any(shape)" } else { "shape" };
        groups.extend((!self.stacks).then_some("shape"));
        let times = [("min", start_of_row()), ("max", end_of_row())]
            .map(|(which, time)| step.as_ref().map(|_| format!("{which}({time})")));
        let optional = keys.into_iter().chain(times.iter().map(Option::as_deref)).enumerate();
        let columns: Vec<_> = optional
            .map(|(index, it)| it.map_or(format!("0 AS unused_{index}"), Into::into))
            .collect();

        let (mut conditions, mut sets) = (self.conditions.clone(), Vec::<Set<'_>>::new());
        if let Some(Choice { column, keys, .. }) = self.choice {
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
            |row, [owner, stack, tid, ns_tid, thread, step, first, last, shape, count, weight]| {
                let advice =
                    "the window holds too many different samples: shorten it, or add a filter";
                ensure!(sums.len() < MAX_SUMS, Refusal::TooLarge(advice.into()));
                let key = Key {
                    owner: owner.number(row),
                    stack: if self.stacks { stack.number(row) ^ owner.number(row) } else { 0 },
                    shape: shape.number(row) as u32,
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
