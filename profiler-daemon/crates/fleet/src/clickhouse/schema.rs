//! The tables, and what their numbers mean. All of it is stored: a change needs tables with new names.
//!
//! Time is cut into slots of 15 seconds. The samples table refers to all else by 64-bit keys: to
//! stacks, and to the owners of samples. An owner is one of these:
//!
//! - a host;
//! - a process;
//! - a process group, in the column `family`: the processes with the same name, advice and labels,
//!   apart from the labels that name a host, a node, a container or a pod;
//! - a program: the processes with the same name and advice.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use model::{Reason, SampleType, ThreadState, Window, label};

use super::client::Client;

pub const SAMPLES: &str = "samples_v1";
pub const OWNERS: &str = "owners_v1";
pub const STACKS: &str = "stacks_v1";
pub const FRAMES: &str = "frames_v1";
/// These two add to `FRAMES`, which names each frame by itself. So they are optional, and a profiler
/// that does not know them still reads and writes the other tables.
pub const LOCATIONS: &str = "locations_v2";
pub const SOURCES: &str = "sources_v2";

/// The labels that may differ within a process group.
pub const INSTANCE_LABELS: [&str; 6] = [
    label::HOST,
    label::NODE,
    label::CONTAINER_ID,
    label::CONTAINER_NAME,
    label::POD_ID,
    label::POD_NAME,
];

/// Only one insert into one partition of one table is atomic in ClickHouse. So a block's samples and
/// their sums share a table, and all have the `day` on which the block ends.
const TABLES: [(&str, &str); 6] = [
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
    (
        LOCATIONS,
        "(day Date, key UInt64, offset_code UInt32, function_start UInt64, build_id String,
          code_start UInt64, code_end UInt64, code_offset UInt64, has_sources UInt8)
         ENGINE = ReplacingMergeTree PARTITION BY day ORDER BY key SETTINGS index_granularity = 256",
    ),
    (
        SOURCES,
        "(day Date, key UInt64, digest UInt64, functions Array(String), files Array(String),
          lines Array(UInt64), start_lines Array(UInt64))
         ENGINE = ReplacingMergeTree PARTITION BY day ORDER BY (key, digest) SETTINGS index_granularity = 256",
    ),
];

/// What a row in `SAMPLES` is. The columns that a kind does not mention are zero.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// A sample, or the part of a wait in one slot. `weight` is nanoseconds. A sample of CPU time has no
    /// duration, so its `duration_ns` is its place in its last function: see `MAX_LEAF`.
    Sample = 0,
    /// Sums of samples by process group, stack and shape. They have the `program` too, as samples do.
    ByStack = 1,
    /// Sums by process, group and shape.
    ByProcess = 2,
    /// Sums by group and shape.
    ByGroup = 3,
    /// One for each slot that a block touches. `duration_ns` is the time watched in the slot, and
    /// `stack` the sampling period if waits were recorded. `count` is 1, so its sum tells how often
    /// the block was inserted.
    Block = 4,
    /// A counter that concerns a whole host: `shape` is its `Reason`, and `weight` its count.
    Counter = 5,
    /// Sums of all counters.
    ByReason = 6,
    /// As `ByStack`, over several slots.
    GroupSpan = 7,
    /// As `GroupSpan`, but with the program in `family`, so that labels do not multiply the rows.
    ProgramSpan = 8,
    /// The timed events of one process that start in the slot, as `EventRecords` in base 64 in the
    /// column `thread`. `shape` is 0 for its spans of listening, and 1 for the rest.
    Events = 9,
    /// As `Sample`, for each `SampleType`. `weight` is in the type's unit. They have no sums.
    Allocation = 16,
    Exception = 17,
    Lock = 18,
    Pause = 19,
    Throttle = 20,
}

impl Kind {
    pub fn of_samples(sample_type: Option<SampleType>) -> Self {
        match sample_type {
            None => Self::Sample,
            Some(SampleType::Allocation) => Self::Allocation,
            Some(SampleType::Exception) => Self::Exception,
            Some(SampleType::Lock) => Self::Lock,
            Some(SampleType::Pause) => Self::Pause,
            Some(SampleType::Throttle) => Self::Throttle,
        }
    }

    /// How many slots a row adds up. Its `slot` is the first of them. With shorter spans a window
    /// holds more spans, and with longer ones more single slots are left over at its ends.
    pub fn slots(self) -> u32 {
        match self {
            Self::GroupSpan => 8,
            Self::ProgramSpan => 4,
            _ => 1,
        }
    }
}

/// Under this `day`, `STACKS` holds the secret of `keys` as a stack of two frames. It is later than
/// any day that `day_of` gives, so no query reads it and retention never drops it.
pub const SECRET_DAY: u16 = 49_007;

/// The largest offset code that a sample's `duration_ns` holds. It is less than a millisecond, so a
/// reader that takes it for a duration gets the same sums.
pub const MAX_LEAF: u32 = 999_999;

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

/// The part of a window that is made of whole runs of this many slots. If there is none,
/// its length is zero or negative.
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

/// The `day` under which a table of names keeps what a sample at `time` needs. Names are written
/// again for each day or week, so that retention can drop the old ones whole.
pub fn dictionary_day(table: &str, time: i64) -> u16 {
    day_of(time) - day_of(time) % days_kept_together(table)
}

fn days_kept_together(table: &str) -> u16 {
    if [STACKS, FRAMES, LOCATIONS, SOURCES].contains(&table) { 7 } else { 1 }
}

/// A condition for the part of a dictionary that serves a window.
pub fn days(table: &str, window: Window) -> String {
    let [first, last] = [window.from, window.to - 1].map(|time| dictionary_day(table, time));
    format!("day BETWEEN toDate({first}) AND toDate({last})")
}

/// The column `shape`: a stack's thread state and flaws. Sums with no stack keep this much of it.
#[derive(Clone, Copy)]
pub struct Shape {
    pub state: ThreadState,
    pub truncated: Option<Reason>,
    /// Why a frame has no name. Of several such frames, the one nearest the leaf counts.
    pub unnamed: Option<Reason>,
    /// Whether the stack has a frame with no name, and yet its own function has one.
    pub is_own_named: bool,
}

impl Shape {
    pub fn pack(self) -> u32 {
        let code = |reason: Option<Reason>| reason.map_or(0, |it| it as u32);
        self.state as u32
            | code(self.truncated) << 8
            | code(self.unnamed) << 16
            | u32::from(self.is_own_named) << 24
    }

    pub fn unpack(shape: u32) -> Self {
        let [state, truncated, unnamed, flags] = shape.to_le_bytes();
        Self {
            state: ThreadState::try_from(i32::from(state)).unwrap_or(ThreadState::Sleeping),
            truncated: Reason::from_code(truncated.into()),
            unnamed: Reason::from_code(unnamed.into()),
            is_own_named: flags & 1 == 1,
        }
    }
}

/// Creates the tables that are missing. Others are left as they are, even if Distributed or
/// replicated. If all exist, the user needs no right to create any.
///
/// Says whether `LOCATIONS` and `SOURCES` exist. A user who may not create them goes on without.
pub fn create_missing(client: &Client) -> Result<bool> {
    let database = &client.address.database;
    let present = engines(client)?;
    if present.is_empty() {
        // The database may exist, and this user lack the right to create it. Any other failure
        // shows when the tables are created.
        client.execute(&format!("CREATE DATABASE IF NOT EXISTS `{database}`")).ok();
    }
    for (name, definition) in TABLES.iter().filter(|it| !present.contains_key(it.0)) {
        let created = client
            .execute(&format!("CREATE TABLE IF NOT EXISTS {} {definition}", client.table(name)));
        match created {
            // The server is sound if it still answers, so this is a refusal.
            Err(error)
                if [LOCATIONS, SOURCES].contains(name)
                    && client.numbers("SELECT 1", &[]).is_ok() =>
            {
                tracing::warn!(
                    "cannot create {name}, so the fleet has no inlined functions, lines or build ids; \
                     create the tables as docs/fleet.md says, and restart: {error:#}"
                );
                return Ok(false);
            }
            outcome => outcome?,
        }
    }
    Ok(true)
}

/// Drops the days of which every sample is older than `retention`. Returns false if any table is
/// Distributed, since nothing can be dropped through one.
pub fn expire(client: &Client, retention: Duration) -> Result<bool> {
    let oldest = day_of(model::now().saturating_sub(retention.as_millis() as i64));
    let engines = engines(client)?;
    let is_distributed = |table: &str| engines.get(table).is_some_and(|it| it == "Distributed");
    let tables = TABLES.map(|(table, _)| table);
    let mut outcome = Ok(());
    for table in tables.into_iter().filter(|&it| engines.contains_key(it) && !is_distributed(it)) {
        // A block can hold samples of the day before its own.
        let kept = days_kept_together(table) + u16::from(table != SAMPLES);
        let Some(last) = oldest.checked_sub(kept) else { continue };
        // `system.parts` would be quicker to read, but needs a right of its own.
        let statement = format!(
            "SELECT DISTINCT toUInt16(day) FROM {} WHERE day <= toDate({last})",
            client.table(table)
        );
        for day in client.numbers(&statement, &[])? {
            let date = jiff::Timestamp::from_millisecond(day as i64 * DAY_MILLIS)?.strftime("%F");
            // One that the server finds too large to drop must not keep the others.
            let statement = format!("ALTER TABLE {} DROP PARTITION '{date}'", client.table(table));
            outcome = outcome.and(client.execute(&statement));
        }
    }
    outcome.map(|()| !tables.into_iter().any(is_distributed))
}

/// The engine of each table in our database.
fn engines(client: &Client) -> Result<BTreeMap<String, String>> {
    let database = &client.address.database;
    let statement = format!("SELECT name, engine FROM system.tables WHERE database = '{database}'");
    let mut engines = BTreeMap::new();
    client.select(&statement, &[], |row, [name, engine]| {
        engines.insert(name.text(row).to_owned(), engine.text(row).to_owned());
        Ok(())
    })?;
    Ok(engines)
}
