//! The options that say where samples are shipped, and which host's name and labels they carry.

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
use sys::{ProcFs, Secret};

use super::{
    otlp::OtlpArguments,
    report,
    review::{Review, certificate_and_key, names},
    usage::Usage,
    values,
};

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
    #[arg(long, value_name = "FILE")]
    outbound_cert: Option<PathBuf>,
    /// The key of --outbound-cert
    #[arg(long, value_name = "FILE")]
    outbound_key: Option<PathBuf>,
}

impl ClickHouseArguments {
    /// `otlp_has_tls` is `None` if there is no OTLP receiver.
    pub fn review(&self, otlp_has_tls: Option<bool>, review: &mut Review) -> Result<()> {
        let certificate = ("--outbound-cert", self.outbound_cert.is_some());
        let key = ("--outbound-key", self.outbound_key.is_some());
        certificate_and_key(certificate, key)?;

        let has_tls = self.address()?.map(|address| address.is_encrypted());
        if has_tls.is_none() {
            let password = ("--clickhouse-password-file", self.clickhouse_password_file.is_some());
            review.no_effect(&[password], "without --clickhouse", "it is sent only to that server");
        }
        if has_tls != Some(true) && otlp_has_tls != Some(true) {
            let servers =
                names(&[("--clickhouse", has_tls.is_some()), ("--otlp", otlp_has_tls.is_some())]);
            let when = match servers[..] {
                [] => "without --clickhouse or --otlp".into(),
                _ => format!("with an http:// URL in {}", servers.join(" and ")),
            };
            let tls = [("--outbound-ca", self.outbound_ca.is_some()), certificate, key];
            review.no_effect(&tls, &when, "it is only for a server with an https:// URL");
        }
        Ok(())
    }

    fn address(&self) -> Result<Option<clickhouse::Address>> {
        let address = self.clickhouse.as_deref().map(clickhouse::Address::parse).transpose();
        Ok(address.map_err(|why| Usage(format!("--clickhouse: {why}")))?)
    }

    fn trust(&self) -> Result<Trust> {
        let identity = self.outbound_cert.as_deref().zip(self.outbound_key.as_deref());
        Trust::read(self.outbound_ca.as_deref(), identity)
    }

    pub fn client(&self) -> Result<Option<clickhouse::Client>> {
        let Some(address) = self.address()? else { return Ok(None) };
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
    #[arg(long, value_name = "KEY=VALUE", value_parser = host_label)]
    label: Vec<(String, String)>,
    #[command(flatten)]
    clickhouse: ClickHouseArguments,
    #[command(flatten)]
    otlp: Box<OtlpArguments>,
}

fn host_label(input: &str) -> Result<(String, String), String> {
    let (key, value) = values::label(input)?;
    if key == label::HOST {
        return Err("give --host-name instead".into());
    }
    if label::RESERVED.contains(&&*key) {
        return Err(format!(
            "the profiler sets {key} itself, for each process: choose another key"
        ));
    }
    if input.len() > MAX_LABEL_BYTES {
        return Err(format!("a label may have at most {MAX_LABEL_BYTES} bytes"));
    }
    Ok((key, value))
}

/// The host's labels, and the servers that its samples are sent to.
pub struct Shipping {
    pub host: Labels,
    pub destinations: Vec<Destination>,
}

impl ShippingArguments {
    pub fn review(&self, review: &mut Review) -> Result<()> {
        self.clickhouse.review(self.otlp.review()?, review)
    }

    /// For `ship`, which sends samples that were labelled when they were stored.
    pub fn review_host_of_stored_samples(&self, review: &mut Review) {
        review.no_effect(
            &[("--host-name", self.host_name.is_some()), ("--label", !self.label.is_empty())],
            "on history that already names its host",
            "samples keep the host name and labels that they were stored with",
        );
    }

    /// Checks the options and reads the secrets. It contacts no server.
    pub fn check(self) -> Result<Shipping> {
        let mut shipping = Shipping::none();
        ensure!(self.label.len() <= MAX_LABELS, Usage(format!("give at most {MAX_LABELS} labels")));
        for (key, value) in &self.label {
            let earlier = shipping.host.insert(key.clone(), value.clone());
            ensure!(
                earlier.is_none_or(|earlier| earlier == *value),
                Usage(format!("--label {key} has two values: keep one"))
            );
        }
        if let Some(name) = &self.host_name {
            shipping.host.insert(label::HOST.into(), name.clone());
        }
        if let Some(client) = self.clickhouse.client()? {
            let url = client.address.to_string();
            let sink = Box::new(clickhouse::Inserter::new(client));
            shipping.destinations.push(Destination { name: "clickhouse", url, sink });
        }
        shipping.destinations.extend(self.otlp.destination(&self.clickhouse.trust()?)?);
        Ok(shipping)
    }
}

impl Shipping {
    pub fn none() -> Self {
        Self { host: [(label::HOST.into(), host_name())].into(), destinations: vec![] }
    }

    pub fn start(self, folder: &Path, writer: &mut Writer) -> Result<Vec<Arc<Shipper>>> {
        let start = |destination| Shipper::start(folder, self.host.clone(), destination);
        let shippers: Vec<_> = self.destinations.into_iter().map(start).collect::<Result<_>>()?;
        shippers.iter().for_each(|shipper| writer.add_follower(shipper.clone()));
        writer.set_host(self.host);
        Ok(shippers)
    }
}

/// Docker and Podman name a container after the start of its id, which is new each time. A container
/// that has the host's PIDs can read the host's name instead.
fn host_name() -> String {
    let own = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let of_init = || {
        let root = ProcFs::system().process(1).and_then(|init| init.root()).ok()?;
        let text = String::from_utf8(root.read("/etc/hostname", 4096).ok()?).ok()?;
        let mut lines = text.lines().map(str::trim);
        lines.find(|line| !line.is_empty() && !line.starts_with('#')).map(String::from)
    };
    let is_id = own.len() == 12 && own.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_id.then(of_init).flatten().unwrap_or(own)
}

/// Waits for the shippers to send the rest, once nothing more will be written. Returns a message
/// for each destination that still lacks samples.
pub fn finish(shippers: &[Arc<Shipper>], timeout: Duration) -> Vec<String> {
    shippers.iter().for_each(|shipper| shipper.end());
    let began = Instant::now();
    let mut problems = vec![];
    for shipper in shippers {
        if shipper.wait(timeout.saturating_sub(began.elapsed())) {
            continue;
        }
        let status = shipper.status();
        let why = status.error.unwrap_or_else(|| "time ran out".into());
        problems.push(format!(
            "not all samples have reached {}, and the rest stay in the data folder: {why}",
            status.url
        ));
    }
    problems
}
