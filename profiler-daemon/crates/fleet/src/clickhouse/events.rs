//! Timed events as rows of the samples table, where they are inserted at once with their block's samples.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use foldhash::HashSet;
use history::store::{EventRecord, EventRecords, Events, ScanRequest};
use model::{LONGEST_SPAN_MILLIS, Refusal, TimedEvent, Window};
use prost::Message;

use super::{
    client::Client,
    owners::KeyFilter,
    schema,
    schema::{Kind, SAMPLES, slot_of},
};

/// About 1 GiB.
const MAX_EVENTS: usize = 3_000_000;

/// By the number of the process, the slot and the shape, the text of each row.
pub fn encode(records: &[EventRecord]) -> impl Iterator<Item = ((u32, u32, u32), String)> {
    let mut rows = BTreeMap::<_, EventRecords>::new();
    for EventRecord { process, event } in records {
        let key = (*process, slot_of(event.span().from), event.listening().is_none().into());
        rows.entry(key).or_default().entries.push(EventRecord { process: 0, event: event.clone() });
    }
    rows.into_iter().map(|(key, records)| (key, BASE64_STANDARD.encode(records.encode_to_vec())))
}

/// In order of time, each with the key of its process.
pub fn read(
    client: &Client,
    request: &ScanRequest<'_>,
    key_filter: Option<&KeyFilter>,
) -> Result<Vec<(u64, TimedEvent)>> {
    let mut events = vec![];
    if request.events == Events::None || key_filter.is_some_and(|it| it.keys.is_empty()) {
        return Ok(events);
    }
    let window = request.window;
    let statement = format!(
        "SELECT process, block, slot, shape, thread FROM {} WHERE kind = {} AND {} AND shape <= {}{}",
        client.table(SAMPLES),
        Kind::Events as u8,
        schema::slots(Window { from: window.from - LONGEST_SPAN_MILLIS, ..window }),
        u8::from(request.events == Events::All),
        key_filter.map_or(String::new(), |it| format!(" AND {} IN chosen", it.column))
    );
    let sets = Vec::from_iter(key_filter.map(|it| ("chosen", &it.keys[..])));
    // A block may have been inserted twice.
    let mut seen = HashSet::default();
    client.select(&statement, &sets, |row, [process, block, slot, shape, text]| {
        if seen.insert([process, block, slot, shape].map(|column| column.number(row))) {
            let records = EventRecords::decode(&BASE64_STANDARD.decode(text.text(row))?[..])?;
            let inside = records.entries.into_iter().filter(|it| it.event.is_in(window));
            events.extend(inside.map(|it| (process.number(row), it.event)));
        }
        let advice = "the window holds too many events: shorten it, or add a filter";
        ensure!(events.len() < MAX_EVENTS, Refusal::TooLarge(advice.into()));
        Ok(())
    })?;
    events.sort_by_key(|(_, event)| event.time_us);
    Ok(events)
}
