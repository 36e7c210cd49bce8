//! Which hosts a query is about, and which of those lack much of its window.

use std::collections::BTreeMap;

use anyhow::Result;
use model::{Filter, Process, Window, label, printable};

use super::{
    client::Client,
    owners,
    owners::KeyFilter,
    schema,
    schema::{Kind, SAMPLES},
};

/// A host that has nothing in the window is named if it shipped within this time before it.
const LOOK_BACK_MILLIS: i64 = 3_600_000;
/// A host may lack this many slots that others have, since they do not ship in step.
const SLACK_SLOTS: u64 = 2;

pub struct Hosts {
    /// `None` stands for all.
    pub key_filter: Option<KeyFilter>,
    pub warning: Option<String>,
}

impl Hosts {
    /// The hosts that match `filter`, and on which any of the chosen `processes` ran.
    pub fn find(
        client: &Client,
        window: Window,
        filter: &Filter,
        processes: Option<&KeyFilter>,
    ) -> Result<Self> {
        let around = Window { from: window.from - LOOK_BACK_MILLIS, ..window };
        let statement = format!(
            "SELECT host, uniqExactIf(slot, {} AND duration_ns > 0) FROM {} WHERE kind = {} AND {} GROUP BY host",
            schema::slots(window),
            client.table(SAMPLES),
            Kind::Block as u8,
            schema::slots(around)
        );
        let mut slots = BTreeMap::new();
        client.select(&statement, &[], |row, [host, count]| {
            slots.insert(host.number(row), count.number(row));
            Ok(())
        })?;
        let records = owners::by_key(client, around, &Vec::from_iter(slots.keys().copied()))?;
        let mut filter = owners::of_hosts(filter, &records);
        // Pods may have a label under a key that some hosts have too.
        let has_processes = processes.is_some_and(|chosen| !chosen.keys.is_empty());
        if has_processes && !records.values().any(|host| filter.matches_process(host)) {
            filter = Filter::default();
        }
        let names = processes.map(|chosen| &chosen.hosts).filter(|names| !names.is_empty());
        let is_chosen = |host: &&Process| {
            filter.matches_process(host) && names.is_none_or(|names| names.contains(name(host)))
        };
        let chosen: Vec<_> = records.values().filter(is_chosen).collect();

        // A host whose labels changed has several keys.
        let mut by_name = BTreeMap::<_, u64>::new();
        for host in &chosen {
            *by_name.entry(name(host)).or_default() += slots.get(&host.id).unwrap_or(&0);
        }
        let keys = chosen.iter().map(|it| it.id).collect();
        let key_filter = KeyFilter { column: "host", keys, hosts: Default::default() };
        Ok(Self {
            key_filter: (names.is_some() || !filter.is_empty()).then_some(key_filter),
            warning: warning(&by_name),
        })
    }

    /// A condition that starts with `AND`, and the external table that it needs.
    pub fn condition(&self) -> (&'static str, Vec<(&'static str, &[u64])>) {
        self.key_filter
            .as_ref()
            .map_or(("", vec![]), |it| ("AND host IN hosts", vec![("hosts", &it.keys)]))
    }
}

pub fn name(host: &Process) -> &str {
    host.label(label::HOST).unwrap_or("")
}

/// `slots` gives, for each host, in how many of the window's slots it was watching.
fn warning(slots: &BTreeMap<&str, u64>) -> Option<String> {
    let most = slots.values().copied().max().filter(|&it| it > 0)?;
    let lacking = slots.iter().filter(|&(_, &count)| count + SLACK_SLOTS < most || count == 0);
    let lacking: Vec<_> = lacking.map(|(&name, _)| name).collect();
    let count = lacking.len();
    let all = slots.len();
    let listed = lacking[..count.min(5)].join(", ");
    let more = if count > 5 { " and more" } else { "" };
    let text =
        format!("some or all of the window is missing for {count} of {all} hosts: {listed}{more}");
    (count > 0).then(|| printable(&text))
}

#[test]
fn hosts_that_are_merely_out_of_step_are_not_named() {
    assert_eq!(warning(&[("a", 20), ("b", 18)].into()), None);
    assert_eq!(warning(&[("a", 0), ("b", 0)].into()), None);
    let named = |slots: [_; 3]| warning(&slots.into()).unwrap();
    assert!(named([("a", 20), ("b", 17), ("c", 0)]).ends_with("2 of 3 hosts: b, c"));
    assert!(named([("a", 1), ("b", 1), ("c", 0)]).ends_with("1 of 3 hosts: c"));
}
