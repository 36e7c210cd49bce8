//! When hosts were watching, and what they lost.

use anyhow::Result;
use history::store::ScanRequest;
use model::{Counts, Effect, Reason, Window};

use super::{
    Client,
    hosts::Hosts,
    schema,
    schema::{Kind, SAMPLES},
    sums::{Question, Repeats, end_of_row, start_of_row},
};

#[derive(Default)]
pub struct Coverage {
    /// When any of the hosts was watching, each with its period of waits if it had one.
    pub watched: Vec<(Window, Option<u64>)>,
    pub counts: Counts,
    pub losses: Vec<(Window, u64)>,
}

impl Coverage {
    pub fn read(
        client: &Client,
        need: &ScanRequest<'_>,
        hosts: &Hosts,
        repeats: &Repeats,
    ) -> Result<Self> {
        let (window, mut coverage) = (need.window, Self::default());
        let (of_hosts, sets) = hosts.condition();
        // Joining rows that start within a second hides no gap that would be told.
        let statement = format!(
            "SELECT min({}), max({}), stack FROM {} WHERE kind = {} AND {} AND duration_ns > 0 {of_hosts}
             GROUP BY slot, intDiv(offset_ms, 1000), stack",
            start_of_row(),
            end_of_row(),
            client.table(SAMPLES),
            Kind::Block as u8,
            schema::slots(window)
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
            choice: hosts.choice.as_ref(),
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
}
