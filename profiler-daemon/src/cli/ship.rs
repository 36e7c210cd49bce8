//! `profiler ship`

use std::{path::PathBuf, time::Duration};

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use clap::Args;
use history::store::{History, Limits, Reader, Writer};

use super::{
    defaults::DEFAULT_DATA_DIR, report, review::Review, shipping, shipping::ShippingArguments,
    usage::Usage,
};

#[derive(Args)]
#[group(skip)]
pub struct Arguments {
    /// The history to ship
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DATA_DIR)]
    data_dir: PathBuf,
    #[command(flatten)]
    shipping: ShippingArguments,
}

impl Arguments {
    pub fn review(&self, review: &mut Review) -> Result<()> {
        self.shipping.review_host_of_stored_samples(review);
        self.shipping.review(review)
    }
}

pub fn run(Arguments { data_dir, shipping }: Arguments) -> Result<()> {
    let shipping = shipping.check()?;
    ensure!(
        !shipping.destinations.is_empty(),
        Usage("say where to: give --clickhouse or --otlp".into())
    );
    let stored = Reader::open(&data_dir, None)?.overview()?;
    ensure!(
        stored.window.is_some(),
        "{} holds no history: give another --data-dir",
        data_dir.display()
    );
    let mut writer = Writer::open(&data_dir, Limits::NONE)?;
    let shippers = shipping.start(&data_dir, &mut writer)?;
    writer.recover();
    let problems = shipping::finish(&shippers, Duration::MAX);
    ensure!(problems.is_empty(), problems.join("\n"));
    let mut lost = false;
    for shipper in &shippers {
        let status = shipper.status();
        report::print(&format!(
            "{} has {} samples of this folder, and {} were lost. {} were sent now.",
            status.url,
            status.shipped_samples,
            status.lost_samples,
            ByteSize(status.sent_bytes)
        ))?;
        lost |= status.lost_samples > status.lost_before;
    }
    ensure!(
        !lost,
        "some samples were refused or unreadable, as said above, and will not be offered again"
    );
    Ok(())
}
