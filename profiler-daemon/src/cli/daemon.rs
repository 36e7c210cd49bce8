//! `profiler run`

use std::{path::PathBuf, time::Duration};

use anyhow::Result;
use clap::Args;
use history::store::{Limits, Reader};

use super::{
    defaults::DEFAULT_DATA_DIR,
    frames::SymbolArguments,
    listeners::ListenerArguments,
    report,
    review::Review,
    sampling::{Interrupts, SamplingArguments, Session},
    shipping,
    shipping::ShippingArguments,
    time, values,
};
use crate::api::Service;

/// How long shipping may go on after sampling has stopped. Together with the time that the pipeline
/// takes to stop, this stays within the 30 seconds that Kubernetes gives a pod.
const FINAL_SHIPPING_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Args)]
#[group(skip)]
pub struct Arguments {
    /// Where history is kept
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DATA_DIR)]
    data_dir: PathBuf,
    /// Delete history older than this
    #[arg(long, value_name = "DURATION", default_value = "7d", value_parser = time::duration)]
    retention: Duration,
    /// Delete the oldest history to stay below this size
    #[arg(long, value_name = "SIZE", default_value = "2GiB", value_parser = values::disk_size)]
    max_disk: u64,
    #[command(flatten)]
    sampling: SamplingArguments,
    #[command(flatten)]
    listeners: ListenerArguments,
    #[command(flatten)]
    shipping: ShippingArguments,
    #[command(flatten)]
    symbols: SymbolArguments,
}

impl Arguments {
    pub fn review(&self, review: &mut Review) -> Result<()> {
        self.sampling.labels.review()?;
        self.listeners.review(review)?;
        self.shipping.review(review)
    }
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let Arguments { data_dir, retention, max_disk, sampling, listeners, shipping, symbols } =
        arguments;
    let listeners = listeners.check()?;
    let shipping = shipping.check()?;
    let debug_files = symbols.open(data_dir.clone())?;
    let mut interrupts = Interrupts::catch()?;
    let Session { mut pipeline, live, .. } =
        sampling.start(&data_dir, Limits { retention, max_bytes: max_disk }, shipping, false)?;
    let shippers = live.shippers.clone();
    let served = async {
        let listeners = listeners.bind().await?;
        let frequency = live.options.capture.frequency;
        let service = Service::new(Reader::open(&data_dir, Some(retention))?, Some(live))
            .with_debug_files(debug_files);
        report::say(&format!("Sampling every CPU at {frequency} Hz into {}.", data_dir.display()));
        tokio::select! {
            outcome = listeners.serve(service) => outcome,
            () = interrupts.next() => Ok(()),
            () = pipeline.failed() => Ok(()),
        }
    };
    let outcome = served.await.and(pipeline.stop());
    for problem in shipping::finish(&shippers, FINAL_SHIPPING_TIMEOUT) {
        report::say(&format!("warning: {problem}"));
    }
    outcome
}
