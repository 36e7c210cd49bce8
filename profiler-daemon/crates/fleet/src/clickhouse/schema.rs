//! The tables, and what their numbers mean. All of it is stored: a change needs tables with new names.

use std::time::Duration;

use anyhow::Result;
use model::{Reason, State, Window};

use super::Client;

pub const SAMPLES: &str = "samples_v1";
pub const OWNERS: &str = "owners_v1";
pub const STACKS: &str = "stacks_v1";
pub const FRAMES: &str = "frames_v1";

/// Rows of one block and the sums that they add to go in one insert to one table, since nothing
/// else in ClickHouse is atomic. `day` is the block's, which keeps them in one part.
const TABLES: [(&str, &str); 4] = [
    (
        SAMPLES,
        "(day Date, kind UInt8, slot UInt32, process UInt64, family UInt64, stack UInt64, shape UInt32,
          block UInt64, tid UInt32, offset_ms UInt16, duration_ns UInt64, ns_tid UInt32, thread String,
          host UInt64, program UInt64, count UInt64, weight UInt64)
         ENGINE = SummingMergeTree((count, weight)) PARTITION BY day
         ORDER BY (kind, slot, process, family, stack, shape, block, tid, offset_ms, duration_ns)",
    ),
    (
        OWNERS,
        "(day Date, key UInt64, seen_ms UInt64, pid UInt32, ns_pid UInt32, name String, advice String,
          label_keys Array(String), label_values Array(String))
         ENGINE = ReplacingMergeTree(seen_ms) PARTITION BY day ORDER BY key SETTINGS index_granularity = 1024",
    ),
    (
        STACKS,
        "(day Date, key UInt64, frames Array(UInt64))
         ENGINE = ReplacingMergeTree PARTITION BY day ORDER BY key SETTINGS index_granularity = 256",
    ),
    (
        FRAMES,
        "(day Date, key UInt64, kind UInt8, flaw UInt32, name String, module String)
         ENGINE = ReplacingMergeTree PARTITION BY day ORDER BY key SETTINGS index_granularity = 256",
    ),
];

/// Of a row in `SAMPLES`. The columns that a kind does not mention are zero.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// A sample, or the part of a wait in one slot. `weight` is nanoseconds.
    Sample = 0,
    /// Sums of samples by family, stack and shape. They have the `program` too, as samples do.
    ByStack = 1,
    /// By process, family and shape.
    ByProcess = 2,
    /// By family and shape.
    ByFamily = 3,
    /// One for each slot that a block touches, with the time watched in it and, as `stack`, the period
    /// of waits. Its `count` adds up to the times that the block was inserted.
    Block = 4,
    /// Of a counter that concerns a whole host: `shape` is its `Reason`, and `weight` its count.
    Tally = 5,
    /// Sums of all counters.
    ByReason = 6,
    /// As `ByStack`, over several slots.
    FamilySpan = 7,
    /// The same with the program as its `family`, so that labels do not multiply the rows.
    ProgramSpan = 8,
}

impl Kind {
    /// How many slots a row adds up. It is kept under the first. Shorter spans leave more of them in
    /// a window, and longer ones more slots at its ends.
    pub fn slots(self) -> u32 {
        match self {
            Self::FamilySpan => 8,
            Self::ProgramSpan => 4,
            _ => 1,
        }
    }
}

/// No sample lasts beyond its slot.
pub const SLOT_MILLIS: i64 = 15_000;
const DAY_MILLIS: i64 = 86_400_000;
/// An idle daemon's block can cover any time, but only this much of its end is kept.
pub const MAX_BLOCK_MILLIS: i64 = 366 * DAY_MILLIS;

pub fn slot_of(time: i64) -> u32 {
    (time / SLOT_MILLIS).clamp(0, u32::MAX.into()) as u32
}

pub fn slot_window(slot: u32) -> Window {
    let from = i64::from(slot) * SLOT_MILLIS;
    Window { from, to: from + SLOT_MILLIS }
}

/// The part of a window that is made of whole runs of this many slots. It may have no length or less.
pub fn aligned(window: Window, slots: u32) -> Window {
    let length = i64::from(slots) * SLOT_MILLIS;
    Window {
        from: window.from + (-window.from).rem_euclid(length),
        to: window.to - window.to.rem_euclid(length),
    }
}

/// A condition for the slots that a window touches.
pub fn slots(window: Window) -> String {
    format!("slot BETWEEN {} AND {}", slot_of(window.from), slot_of(window.to - 1))
}

/// In UTC.
pub fn day_of(time: i64) -> u16 {
    (time / DAY_MILLIS).clamp(0, 49_000) as u16
}

/// The `day` under which a dictionary keeps what a sample needs. Each stretch of days stands alone,
/// so that retention can drop it.
pub fn dictionary_day(table: &str, time: i64) -> u16 {
    day_of(time) - day_of(time) % days_kept_together(table)
}

fn days_kept_together(table: &str) -> u16 {
    if [STACKS, FRAMES].contains(&table) { 7 } else { 1 }
}

/// A condition for the part of a dictionary that serves a window.
pub fn days(table: &str, window: Window) -> String {
    let [first, last] = [window.from, window.to - 1].map(|time| dictionary_day(table, time));
    format!("day BETWEEN toDate({first}) AND toDate({last})")
}

/// What a stack says of a sample besides its frames.
#[derive(Clone, Copy)]
pub struct Shape {
    pub state: State,
    pub truncated: Option<Reason>,
    /// Of the frame nearest the leaf that has no name.
    pub unnamed: Option<Reason>,
}

impl Shape {
    pub fn pack(self) -> u32 {
        let code = |reason: Option<Reason>| reason.map_or(0, |it| it as u32);
        self.state as u32 | code(self.truncated) << 8 | code(self.unnamed) << 16
    }

    pub fn unpack(shape: u32) -> Self {
        let [state, truncated, unnamed, _] = shape.to_le_bytes();
        Self {
            state: State::try_from(i32::from(state)).unwrap_or(State::Sleeping),
            truncated: Reason::from_code(truncated.into()),
            unnamed: Reason::from_code(unnamed.into()),
        }
    }
}

/// Leaves those that exist as they are, be they Distributed or replicated, and then needs no right to create.
pub fn create_missing(client: &Client) -> Result<()> {
    let (database, mut present) = (&client.address.database, vec![]);
    client.select(
        &format!("SELECT name FROM system.tables WHERE database = '{database}'"),
        &[],
        |row, [name]| {
            present.push(name.text(row).to_owned());
            Ok(())
        },
    )?;
    if present.is_empty() {
        // Someone may have made it for a user who is not allowed to. If not, the tables fail too.
        client.execute(&format!("CREATE DATABASE IF NOT EXISTS `{database}`")).ok();
    }
    for (name, definition) in TABLES.iter().filter(|it| !present.iter().any(|name| name == it.0)) {
        client
            .execute(&format!("CREATE TABLE IF NOT EXISTS {} {definition}", client.table(name)))?;
    }
    Ok(())
}

/// Drops the days of which every sample is older than `retention`. Says whether this server holds
/// the rows itself, as it does not for a Distributed table.
pub fn expire(client: &Client, retention: Duration) -> Result<bool> {
    let oldest = day_of(model::now().saturating_sub(retention.as_millis() as i64));
    let mut outcome = Ok(());
    for (table, _) in TABLES {
        // A block can hold samples of the day before its own.
        let kept = days_kept_together(table) + u16::from(table != SAMPLES);
        let statement = format!(
            "SELECT DISTINCT toUInt16(toDate(substring(partition_id, 1, 4) || '-' || substring(partition_id, 5, 2) || '-' || substring(partition_id, 7, 2)))
             FROM system.parts WHERE database = '{}' AND table = '{table}' AND active",
            client.address.database
        );
        for day in client
            .numbers(&statement, &[])?
            .into_iter()
            .filter(|day| day + u64::from(kept) <= oldest.into())
        {
            let date = jiff::Timestamp::from_millisecond(day as i64 * DAY_MILLIS)?.strftime("%F");
            // One that the server finds too large to drop must not keep the others.
            let statement = format!("ALTER TABLE {} DROP PARTITION '{date}'", client.table(table));
            outcome = outcome.and(client.execute(&statement));
        }
    }
    outcome?;
    let database = &client.address.database;
    let statement = format!(
        "SELECT count() FROM system.tables WHERE database = '{database}' AND engine = 'Distributed'"
    );
    Ok(client.numbers(&statement, &[])?.iter().all(|&count| count == 0))
}
