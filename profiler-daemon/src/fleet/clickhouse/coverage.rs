//! Which hosts were watching when, and what they lost.

use anyhow::Result;

use super::{
    Client,
    client::Set,
    owners::{self, Choice},
    schema::{self, Kind, SAMPLES},
    sums::{Question, Repeats, end_of_row, start_of_row},
};
use crate::{
    profile::{Counts, Effect, Reason, Window, label, printable},
    store::Need,
};

/// A host that shipped this long before the window is missed if it has nothing in it.
const LOOK_BACK_MILLIS: i64 = 3_600_000;
/// A host may lack this many slots that others have, since they do not ship in step.
const SLACK_SLOTS: u64 = 2;

#[derive(Default)]
pub struct Coverage {
    /// When any of the hosts was watching, each with its period of waits if it had one.
    pub watched: Vec<(Window, Option<u64>)>,
    pub counts: Counts,
    pub losses: Vec<(Window, u64)>,
    pub warning: Option<String>,
}

impl Coverage {
    pub fn read(client: &Client, need: &Need<'_>, repeats: &Repeats) -> Result<Self> {
        let (window, mut coverage) = (need.window, Self::default());
        let choice = coverage.find_hosts(client, need)?;
        let sets = Vec::<Set<'_>>::from_iter(choice.iter().map(|it| ("chosen", &*it.keys)));
        if choice.as_ref().is_some_and(|it| it.keys.is_empty()) {
            return Ok(coverage);
        }
        // Joining rows that start within a second hides no gap that would be told.
        let statement = format!(
            "SELECT min({}), max({}), stack FROM {} WHERE kind = {} AND {} AND duration_ns > 0 {}
             GROUP BY slot, intDiv(offset_ms, 1000), stack",
            start_of_row(),
            end_of_row(),
            client.table(SAMPLES),
            Kind::Block as u8,
            schema::slots(window),
            if choice.is_some() { "AND host IN chosen" } else { "" }
        );
        client.select(&statement, &sets, |row, [from, to, period]| {
            let watched =
                Window { from: from.number(row) as i64, to: to.number(row) as i64 }.within(window);
            let period = Some(period.number(row)).filter(|&it| it > 0);
            coverage.watched.extend((watched.millis() > 0).then_some((watched, period)));
            Ok(())
        })?;

        let tallies = Question {
            window,
            exact: Kind::Tally,
            summed: None,
            owner: None,
            threads: false,
            stacks: false,
            step_millis: need.step_millis.map(|step| step.max(1000)),
            choice: choice.as_ref(),
            conditions: String::new(),
            repeats,
        };
        for sum in tallies.ask(client)? {
            let Some(reason) = Reason::from_code(sum.key.shape) else { continue };
            coverage.counts.add(reason, sum.weight);
            coverage
                .losses
                .extend((reason.effect() == Effect::Lost).then_some((sum.during, sum.weight)));
        }
        Ok(coverage)
    }

    /// Those that the filter means, unless that is all. It notes those that lack much of the window.
    fn find_hosts(&mut self, client: &Client, need: &Need<'_>) -> Result<Option<Choice>> {
        let around = Window { from: need.window.from - LOOK_BACK_MILLIS, ..need.window };
        let statement = format!(
            "SELECT host, uniqExactIf(slot, {} AND duration_ns > 0) FROM {} WHERE kind = {} AND {} GROUP BY host",
            schema::slots(need.window),
            client.table(SAMPLES),
            Kind::Block as u8,
            schema::slots(around)
        );
        let mut slots = vec![];
        client.select(&statement, &[], |row, [host, count]| {
            slots.push((host.number(row), count.number(row)));
            Ok(())
        })?;
        let records = owners::by_key(client, around, &Vec::from_iter(slots.iter().map(|it| it.0)))?;
        let filter = owners::of_hosts(need.filter);
        slots.retain(|it| records.get(&it.0).is_some_and(|it| filter.matches_process(it)));

        // A host whose labels changed has several keys.
        let mut by_name = std::collections::BTreeMap::<_, u64>::new();
        for (key, count) in &slots {
            *by_name.entry(records[key].label(label::HOST).unwrap_or("")).or_default() += count;
        }
        let most = slots.iter().map(|it| it.1).max().unwrap_or(0);
        let lacking =
            by_name.iter().filter(|it| *it.1 + SLACK_SLOTS < most || *it.1 == 0 && most > 0);
        let lacking: Vec<_> = lacking.map(|it| *it.0).collect();
        self.warning = (!lacking.is_empty()).then(|| {
            let (count, all, listed) =
                (lacking.len(), by_name.len(), lacking[..lacking.len().min(5)].join(", "));
            let more = if count > 5 { " and more" } else { "" };
            printable(&format!(
                "some or all of the window is missing for {count} of {all} hosts: {listed}{more}"
            ))
        });
        Ok((!filter.is_empty())
            .then(|| Choice { column: "host", keys: slots.iter().map(|it| it.0).collect() }))
    }
}
