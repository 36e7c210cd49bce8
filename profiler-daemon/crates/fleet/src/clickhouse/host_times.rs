//! How long each host was watched, and how far it has shipped.

use std::collections::BTreeMap;

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use history::store::HostTime;
use model::{Filter, Window};

use super::{
    client::Client,
    hosts, owners, schema,
    schema::{Kind, SAMPLES, SLOT_MILLIS},
    sums::{SLOTS_AT_ONCE, end_of_row, start_of_row},
};

pub fn read(client: &Client, window: Window, filter: &Filter) -> Result<Vec<HostTime>> {
    let millis = watched_millis(client, window)?;
    let with_matches = hosts_with_matches(client, window, filter)?;
    // A host whose labels changed has several keys.
    let mut by_name = BTreeMap::new();
    for (key, name) in names(client, window, filter, millis.keys())? {
        let new = HostTime { name: name.clone(), ..HostTime::default() };
        let host = by_name.entry(name).or_insert(new);
        host.watched_millis += millis[&key][0];
        host.wait_millis += millis[&key][1];
        host.has_match |= with_matches.as_ref().is_none_or(|keys| keys.contains(&key));
    }
    Ok(by_name.into_values().collect())
}

pub fn shipped_until(
    client: &Client,
    recent: Window,
    filter: &Filter,
) -> Result<Vec<(String, i64)>> {
    let statement =
        format!("SELECT host, max({}) FROM {} GROUP BY host", end_of_row(), blocks(client, recent));
    let mut ends = HashMap::default();
    client.select(&statement, &[], |row, [host, end]| {
        ends.insert(host.number(row), end.number(row) as i64);
        Ok(())
    })?;
    let mut by_name = BTreeMap::new();
    for (key, name) in names(client, recent, filter, ends.keys())? {
        let end = by_name.entry(name).or_default();
        *end = ends[&key].max(*end);
    }
    Ok(by_name.into_iter().collect())
}

/// SQL for the rows that say when hosts were watching.
fn blocks(client: &Client, window: Window) -> String {
    let (table, kind) = (client.table(SAMPLES), Kind::Block as u8);
    format!("{table} WHERE kind = {kind} AND {} AND duration_ns > 0", schema::slots(window))
}

/// By the key of each host, the time for which it was watched, and that with waits.
fn watched_millis(client: &Client, window: Window) -> Result<HashMap<u64, [u64; 2]>> {
    let start = format!("greatest({}, toInt64({}))", start_of_row(), window.from);
    let end = format!("least({}, toInt64({}))", end_of_row(), window.to);
    // Blocks overlap where samples came late, and one may be stored twice. So in each slot they count
    // for no more than the time from the first one's start to the last one's end.
    let covered = |rows: &str| {
        format!(
            "least(sumIf({end} - {start}, {rows}), maxIf({end}, {rows}) - minIf({start}, {rows}))"
        )
    };
    let (all, with_waits) = (covered("duration_ns > 0"), covered("stack > 0"));
    let mut millis = HashMap::<u64, [u64; 2]>::default();
    let parts =
        format!("SELECT DISTINCT intDiv(slot, {SLOTS_AT_ONCE}) FROM {}", blocks(client, window));
    for part in client.numbers(&parts, &[])? {
        let [from, to] = [part, part + 1].map(|it| it as i64 * SLOTS_AT_ONCE * SLOT_MILLIS);
        let statement = format!(
            "SELECT host, sum(watched), sum(with_waits) FROM
             (SELECT host, {all} AS watched, {with_waits} AS with_waits FROM {} AND {end} > {start}
              GROUP BY host, slot)
             GROUP BY host",
            blocks(client, Window { from, to }.within(window))
        );
        client.select(&statement, &[], |row, [host, watched, with_waits]| {
            let sums = millis.entry(host.number(row)).or_default();
            sums[0] += watched.number(row);
            sums[1] += with_waits.number(row);
            Ok(())
        })?;
    }
    Ok(millis)
}

/// The keys of the hosts that ran a process which matches `filter`. `None` stands for all.
fn hosts_with_matches(
    client: &Client,
    window: Window,
    filter: &Filter,
) -> Result<Option<HashSet<u64>>> {
    let Some(chosen) = owners::choose(client, window, filter)? else { return Ok(None) };
    if chosen.keys.is_empty() {
        return Ok(Some(HashSet::default()));
    }
    let statement = format!(
        "SELECT DISTINCT host FROM {} WHERE kind IN ({}, {}) AND {} AND {} IN chosen",
        client.table(SAMPLES),
        Kind::ByProcess as u8,
        Kind::Events as u8,
        schema::slots(window),
        chosen.column
    );
    Ok(Some(client.numbers(&statement, &[("chosen", &chosen.keys)])?.into_iter().collect()))
}

/// Those of `keys` whose hosts match the filter's labels, each with its name.
fn names<'a>(
    client: &Client,
    window: Window,
    filter: &Filter,
    keys: impl Iterator<Item = &'a u64>,
) -> Result<Vec<(u64, String)>> {
    let records = owners::by_key(client, window, &Vec::from_iter(keys.copied()))?;
    let filter = owners::of_hosts(filter, &records);
    let chosen = records.values().filter(|host| filter.matches_process(host));
    Ok(chosen.map(|host| (host.id, hosts::name(host).into())).collect())
}
