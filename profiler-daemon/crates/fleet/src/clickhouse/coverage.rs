//! When hosts were watching, and what they lost.

use anyhow::Result;
use history::store::ScanRequest;
use model::{Counts, Effect, Reason, Window};

use super::{
    client::Client,
    hosts::Hosts,
    schema,
    schema::{Kind, SAMPLES},
    sums::{Duplicates, SumQuery, end_of_row, start_of_row},
};

#[derive(Default)]
pub struct Coverage {
    /// When any of the hosts was watching, each with the sampling period if it recorded waits.
    pub watched: Vec<(Window, Option<u64>)>,
    pub counts: Counts,
    pub losses: Vec<(Window, u64)>,
}

impl Coverage {
    pub fn read(
        client: &Client,
        request: &ScanRequest<'_>,
        hosts: &Hosts,
        duplicates: &Duplicates,
    ) -> Result<Self> {
        let window = request.window;
        let mut coverage = Self::default();
        let (of_hosts, sets) = hosts.condition();
        // Rows that start in the same second are joined. A gap that short is not reported anyway.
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
            if watched.millis() > 0 {
                coverage.watched.push((watched, period));
            }
            Ok(())
        })?;

        let counters = SumQuery {
            window,
            exact: Kind::Counter,
            summed: None,
            owner: None,
            threads: false,
            stacks: false,
            leaves: false,
            step_millis: request.step_millis.map(|step| step.max(1000)),
            key_filter: hosts.key_filter.as_ref(),
            conditions: String::new(),
            duplicates,
        };
        for sum in counters.run(client)? {
            let Some(reason) = Reason::from_code(sum.key.shape) else { continue };
            coverage.counts.add(reason, sum.weight);
            if reason.effect() == Effect::Lost {
                coverage.losses.push((sum.during, sum.weight));
            }
        }
        Ok(coverage)
    }
}
