//! The options for where samples are shipped, and as whose.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use clap::Args;
use fleet::{Destination, Shipper, Trust, clickhouse};
use history::store::Writer;
use model::{Labels, label};
use sys::Secret;

use super::{otlp::OtlpArguments, report, usage::Usage, values};

const MAX_LABELS: usize = 64;
const MAX_LABEL_BYTES: usize = 1024;

#[derive(Args)]
#[command(next_help_heading = "Fleet")]
pub struct ClickHouseArguments {
    /// The fleet's ClickHouse: http://HOST:8123, or https://USER@HOST:8443/DATABASE
    #[arg(long, value_name = "URL")]
    clickhouse: Option<String>,
    /// The file with its password [default: the password in PROFILER_CLICKHOUSE_PASSWORD]
    #[arg(long, value_name = "FILE")]
    clickhouse_password_file: Option<PathBuf>,
    /// Trust this authority for the servers that we connect to [default: the system's]
    #[arg(long, value_name = "FILE")]
    outbound_ca: Option<PathBuf>,
    /// Show this certificate to the servers that we connect to
    #[arg(long, value_name = "FILE", requires = "outbound_key")]
    outbound_cert: Option<PathBuf>,
    /// The key of --outbound-cert
    #[arg(long, value_name = "FILE", requires = "outbound_cert")]
    outbound_key: Option<PathBuf>,
}

impl ClickHouseArguments {
    fn trust(&self) -> Result<Trust> {
        let identity = self.outbound_cert.as_deref().zip(self.outbound_key.as_deref());
        Trust::read(self.outbound_ca.as_deref(), identity)
    }

    pub fn client(&self) -> Result<Option<clickhouse::Client>> {
        let Some(url) = &self.clickhouse else { return Ok(None) };
        let address =
            clickhouse::Address::parse(url).map_err(|why| Usage(format!("--clickhouse: {why}")))?;
        let password =
            Secret::read(self.clickhouse_password_file.as_deref(), "PROFILER_CLICKHOUSE_PASSWORD")?;
        if password.is_some() && !address.is_private() {
            report::say(&format!(
                "warning: the password goes to {address} unencrypted: use https://"
            ));
        }
        clickhouse::Client::new(address, password.as_ref(), &self.trust()?).map(Some)
    }
}

#[derive(Args)]
#[command(next_help_heading = "Fleet")]
pub struct ShippingArguments {
    /// What this host is called in results and for --host [default: its host name]
    #[arg(long, value_name = "NAME", value_parser = values::text)]
    host_name: Option<String>,
    /// A label for all of this host's samples, such as env=prod
    #[arg(long, value_name = "KEY=VALUE", value_parser = own_label)]
    label: Vec<(String, String)>,
    #[command(flatten)]
    clickhouse: ClickHouseArguments,
    #[command(flatten)]
    otlp: Box<OtlpArguments>,
}

fn own_label(input: &str) -> Result<(String, String), String> {
    let (key, value) = values::label(input)?;
    if key == label::HOST {
        return Err("give --host-name instead".into());
    }
    if label::OF_PROCESSES.contains(&&*key) {
        return Err(format!(
            "the profiler sets {key} itself, for each process: choose another key"
        ));
    }
    if input.len() > MAX_LABEL_BYTES {
        return Err(format!("a label may have at most {MAX_LABEL_BYTES} bytes"));
    }
    Ok((key, value))
}

/// Whose samples these are, and where they go.
pub struct Shipping {
    pub host: Labels,
    pub destinations: Vec<Destination>,
}

impl ShippingArguments {
    /// Reads the secrets, and contacts nothing.
    pub fn check(self) -> Result<Shipping> {
        let mut shipping = Shipping::none();
        ensure!(self.label.len() <= MAX_LABELS, Usage(format!("give at most {MAX_LABELS} labels")));
        for (key, value) in &self.label {
            let earlier = shipping.host.insert(key.clone(), value.clone());
            ensure!(
                earlier.is_none_or(|it| it == *value),
                Usage(format!("--label {key} has two values: keep one"))
            );
        }
        shipping.host.extend(self.host_name.clone().map(|name| (label::HOST.into(), name)));
        if let Some(client) = self.clickhouse.client()? {
            let (url, sink) =
                (client.address.to_string(), Box::new(clickhouse::Inserter::new(client)));
            shipping.destinations.push(Destination { name: "clickhouse", url, sink });
        }
        shipping.destinations.extend(self.otlp.destination(&self.clickhouse.trust()?)?);
        Ok(shipping)
    }
}

impl Shipping {
    pub fn none() -> Self {
        let name = rustix::system::uname().nodename().to_string_lossy().into_owned();
        Self { host: [(label::HOST.into(), name)].into(), destinations: vec![] }
    }

    pub fn start(self, folder: &Path, writer: &mut Writer) -> Result<Vec<Arc<Shipper>>> {
        let start = |destination| Shipper::start(folder, self.host.clone(), destination);
        let shippers: Vec<_> = self.destinations.into_iter().map(start).collect::<Result<_>>()?;
        shippers.iter().for_each(|shipper| writer.add_follower(shipper.clone()));
        writer.set_host(self.host);
        Ok(shippers)
    }
}

/// Once nothing more is written. Gives a complaint for each destination that still lacks samples.
pub fn finish(shippers: &[Arc<Shipper>], patience: Duration) -> Vec<String> {
    shippers.iter().for_each(|shipper| shipper.end());
    let began = Instant::now();
    let unfinished =
        shippers.iter().filter(|it| !it.wait(patience.saturating_sub(began.elapsed())));
    let complaint = |shipper: &Arc<Shipper>| {
        let status = shipper.status();
        let why = status.error.unwrap_or_else(|| "time ran out".into());
        format!(
            "not all samples have reached {}, and the rest stay in the data folder: {why}",
            status.url
        )
    };
    unfinished.map(complaint).collect()
}
