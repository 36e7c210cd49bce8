//! Which hosts a query is about, and which of those lack much of its window.

use std::collections::BTreeMap;

use anyhow::Result;
use model::{Filter, Process, Window, label, printable};

use super::{
    Client, owners,
    owners::Choice,
    schema,
    schema::{Kind, SAMPLES},
};

/// A host that shipped this long before the window is missed if it has nothing in it.
const LOOK_BACK_MILLIS: i64 = 3_600_000;
/// A host may lack this many slots that others have, since they do not ship in step.
const SLACK_SLOTS: u64 = 2;

pub struct Hosts {
    /// `None` stands for all.
    pub choice: Option<Choice>,
    pub warning: Option<String>,
}

impl Hosts {
    /// Those that the filter means, and on which the processes that it chose ran.
    pub fn find(
        client: &Client,
        window: Window,
        filter: &Filter,
        processes: Option<&Choice>,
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
        let (filter, names) =
            (owners::of_hosts(filter), processes.map(|it| &it.hosts).filter(|it| !it.is_empty()));
        let is_chosen = |it: &&Process| {
            filter.matches_process(it) && names.is_none_or(|names| names.contains(name(it)))
        };
        let chosen: Vec<_> = records.values().filter(is_chosen).collect();

        // A host whose labels changed has several keys.
        let mut by_name = BTreeMap::<_, u64>::new();
        for host in &chosen {
            *by_name.entry(name(host)).or_default() += slots.get(&host.id).unwrap_or(&0);
        }
        let keys = chosen.iter().map(|it| it.id).collect();
        let choice = Choice { column: "host", keys, hosts: Default::default() };
        Ok(Self {
            choice: (names.is_some() || !filter.is_empty()).then_some(choice),
            warning: warning(&by_name),
        })
    }

    /// A condition that starts with `AND`, and the set that it needs.
    pub fn condition(&self) -> (&'static str, Vec<(&'static str, &[u64])>) {
        self.choice
            .as_ref()
            .map_or(("", vec![]), |it| ("AND host IN hosts", vec![("hosts", &it.keys)]))
    }
}

fn name(host: &Process) -> &str {
    host.label(label::HOST).unwrap_or("")
}

fn warning(slots: &BTreeMap<&str, u64>) -> Option<String> {
    let most = slots.values().copied().max().filter(|&it| it > 0)?;
    let lacking = slots.iter().filter(|it| *it.1 + SLACK_SLOTS < most || *it.1 == 0);
    let lacking: Vec<_> = lacking.map(|it| *it.0).collect();
    let (count, all, listed) =
        (lacking.len(), slots.len(), lacking[..lacking.len().min(5)].join(", "));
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
