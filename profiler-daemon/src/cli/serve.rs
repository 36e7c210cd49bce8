//! `profiler serve`

use std::{convert::Infallible, time::Duration};

use anyhow::Result;
use clap::Args;
use fleet::clickhouse::Fleet;

use super::{
    frames::SymbolArguments, listeners::ListenerArguments, report, review::Review,
    sampling::Interrupts, shipping::ClickHouseArguments, time, usage::Usage,
};
use crate::api::Service;

const TIDY_INTERVAL: Duration = Duration::from_secs(3600);
const RETRY_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Args)]
#[group(skip)]
pub struct Arguments {
    // This is not called `--retention`. One config file serves both `run` and `serve`, and a limit
    // that was meant for each host would then delete the fleet's history too.
    /// Delete the fleet's history that is older than this [default: keep it all]
    #[arg(long, value_name = "DURATION", value_parser = time::duration)]
    fleet_retention: Option<Duration>,
    #[command(flatten)]
    clickhouse: ClickHouseArguments,
    #[command(flatten)]
    listeners: ListenerArguments,
    #[command(flatten)]
    symbols: SymbolArguments,
}

impl Arguments {
    pub fn review(&self, review: &mut Review) -> Result<()> {
        self.listeners.review(review)?;
        self.clickhouse.review(None, review)
    }
}

pub async fn run(
    Arguments { fleet_retention, clickhouse, listeners, symbols }: Arguments,
) -> Result<()> {
    let client = clickhouse.client()?;
    let client = client
        .ok_or_else(|| Usage("say where the fleet's history is: give --clickhouse URL".into()))?;
    let debug_files = symbols.open(std::env::temp_dir())?;
    let mut interrupts = Interrupts::catch()?;
    let listeners = listeners.check()?.bind().await?;
    report::say(&format!("Answering for the hosts that ship to {}.", client.address));
    let fleet = Fleet::new(client, fleet_retention);
    tokio::select! {
        outcome = listeners.serve(Service::new(fleet.clone(), None).with_debug_files(debug_files)) => outcome,
        never = keep_tidy(&fleet) => match never {},
        () = interrupts.next() => Ok(()),
    }
}

async fn keep_tidy(fleet: &Fleet) -> Infallible {
    loop {
        let fleet = fleet.clone();
        let outcome = tokio::task::spawn_blocking(move || fleet.tidy()).await;
        let outcome = outcome.unwrap_or_else(|panic| Err(panic.into()));
        let pause = match outcome {
            Ok(()) => TIDY_INTERVAL,
            Err(error) => {
                tracing::warn!("cannot tidy the fleet's tables, and will try again: {error:#}");
                RETRY_INTERVAL
            }
        };
        tokio::time::sleep(pause).await;
    }
}
