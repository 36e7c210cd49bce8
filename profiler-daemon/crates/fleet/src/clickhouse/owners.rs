//! Reads the table `owners_v1`, which has a record for each host, process, process group and program.
//!
//! SQL only narrows the search for a filter's matches. `Filter` itself decides, as it does for one host.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use foldhash::HashMap;
use model::{Filter, Process, Refusal, Window, label};

use super::{
    client::{Client, ExternalTable},
    schema,
    schema::{INSTANCE_LABELS, Kind, OWNERS, SAMPLES},
};

const MAX_OWNERS: usize = 1_000_000;
/// A longer condition is left out, since it travels in the URL.
const MAX_HINT_BYTES: usize = 4000;
/// Up to this many keys are looked up through the index of the samples table.
const FEW: usize = 50_000;

/// Picks the rows of the samples table whose `column` is one of `keys`.
pub struct KeyFilter {
    pub column: &'static str,
    pub keys: Vec<u64>,
    /// The names of the hosts that they are on, if that is known.
    pub hosts: BTreeSet<String>,
}

/// The latest record of each owner that meets `condition`. Each is given as a `Process` whose id is the key.
fn find(
    client: &Client,
    window: Window,
    condition: &str,
    sets: &[ExternalTable<'_>],
) -> Result<HashMap<u64, Process>> {
    let statement = format!(
        "SELECT key, seen_ms, pid, ns_pid, name, advice, label_keys, label_values FROM {} WHERE {} AND {condition}",
        client.table(OWNERS),
        schema::days(OWNERS, window)
    );
    let mut found = HashMap::<u64, (u64, Process)>::default();
    client.select(
        &statement,
        sets,
        |row, [key, seen, pid, ns_pid, name, advice, keys, values]| {
            let id = key.number(row);
            let seen = seen.number(row);
            if found.get(&id).is_none_or(|known| known.0 < seen) {
                let process = Process {
                    id,
                    pid: pid.number(row) as u32,
                    ns_pid: ns_pid.number(row) as u32,
                    name: name.text(row).into(),
                    advice: advice.text(row).into(),
                    labels: keys
                        .texts(row)
                        .iter()
                        .cloned()
                        .zip(values.texts(row).iter().cloned())
                        .collect(),
                };
                found.insert(id, (seen, process));
            }
            let advice =
                "the window holds too many processes: shorten it, or filter by host or pod";
            ensure!(found.len() <= MAX_OWNERS, Refusal::TooLarge(advice.into()));
            Ok(())
        },
    )?;
    Ok(found.into_iter().map(|(key, (_, process))| (key, process)).collect())
}

pub fn by_key(client: &Client, window: Window, keys: &[u64]) -> Result<HashMap<u64, Process>> {
    if keys.is_empty() {
        return Ok(HashMap::default());
    }
    find(client, window, "key IN wanted", &[("wanted", keys)])
}

/// The part of a filter that is about the labels of `hosts`. Its other labels are those of processes.
pub fn of_hosts(filter: &Filter, hosts: &HashMap<u64, Process>) -> Filter {
    let is_of_hosts = |key: &str| match label::is_built_in(key) {
        true => key == label::HOST,
        false => hosts.values().any(|host| host.label(key).is_some()),
    };
    let labels = filter.labels.iter().filter(|(key, _)| is_of_hosts(key));
    Filter { labels: labels.cloned().collect(), ..Filter::default() }
}

/// The keys that match `filter`, or `None` if all do. They are those of process groups where the
/// filter allows it, since the sums of groups are far fewer.
pub fn choose(client: &Client, window: Window, filter: &Filter) -> Result<Option<KeyFilter>> {
    if *filter == (Filter { tids: filter.tids.clone(), ..Filter::default() }) {
        return Ok(None);
    }
    let is_of_instances = filter.uses_inner_ids()
        || !filter.pids.is_empty()
        || filter.labels.iter().any(|it| INSTANCE_LABELS.contains(&it.0.as_str()));
    let (column, kind) =
        if is_of_instances { ("process", Kind::ByProcess) } else { ("family", Kind::ByGroup) };
    let owners = client.table(OWNERS);
    let hint = hint(filter);
    let mut hinted = vec![];
    if let Some(hint) = &hint {
        let days = schema::days(OWNERS, window);
        hinted = client.numbers(
            &format!("SELECT DISTINCT key FROM {owners} WHERE {days} AND {hint} LIMIT {FEW}"),
            &[],
        )?;
    }
    let is_few = hint.is_some() && hinted.len() < FEW;
    let condition = format!(
        "key GLOBAL IN (SELECT DISTINCT {column} FROM {} WHERE kind IN ({}, {}) AND {}{}) AND {}",
        client.table(SAMPLES),
        kind as u8,
        Kind::Events as u8,
        schema::slots(window),
        if is_few { format!(" AND {column} IN hinted") } else { String::new() },
        hint.as_deref().unwrap_or("key > 0")
    );
    let candidates = match is_few {
        true if hinted.is_empty() => HashMap::default(),
        true => find(client, window, &condition, &[("hinted", &hinted)])?,
        false => find(client, window, &condition, &[])?,
    };
    let labels = Filter::default().with_labels(&filter.labels);
    let labelled = candidates.values().filter(|it| labels.matches_process(it));
    let filter = filter.without_doubt(labelled.clone(), labelled.clone())?;
    let chosen = labelled.filter(|it| filter.matches_process(it));
    let names = chosen.clone().filter_map(|it| it.label(label::HOST)).map(String::from);
    Ok(Some(KeyFilter { column, hosts: names.collect(), keys: chosen.map(|it| it.id).collect() }))
}

/// A SQL condition that every owner that matches `filter` meets, and most others do not.
fn hint(filter: &Filter) -> Option<String> {
    // As hexadecimal, users' text cannot be taken for SQL.
    let in_labels = |pattern: &String| {
        // What stands before a slash may be only a prefix, as in `containerd://ID` or `pod/NAME`.
        let last = pattern.rsplit('/').next().unwrap_or("");
        let longest = last.split('*').max_by_key(|it| it.len()).unwrap_or("");
        let hex: String = longest.bytes().map(|byte| format!("{byte:02x}")).collect();
        match longest {
            "" => "1".into(),
            _ => format!(
                "positionCaseInsensitive(arrayStringConcat(label_values, ' '), unhex('{hex}')) > 0"
            ),
        }
    };
    let values_of = |key: &str| {
        filter.labels.iter().filter(|it| it.0 == key).map(|it| in_labels(&it.1)).collect()
    };
    let pids = filter.pids.iter().filter(|_| !filter.uses_inner_ids());
    let fields: [Vec<String>; 3] = [
        filter.containers.iter().map(in_labels).collect(),
        filter.pods.iter().map(in_labels).collect(),
        pids.map(|pid| format!("pid = {pid}")).collect(),
    ];
    let fields = fields
        .into_iter()
        .chain(INSTANCE_LABELS.map(values_of))
        .filter(|it| !it.is_empty())
        .map(|it| format!("({})", it.join(" OR ")));
    let hint = fields.collect::<Vec<_>>().join(" AND ");
    (1..MAX_HINT_BYTES).contains(&hint.len()).then_some(hint)
}
