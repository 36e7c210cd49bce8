//! Ships a data folder to a server, and reads a fleet's history back. `docs/fleet.md` has the design.

pub mod clickhouse;
mod cursor;
pub mod otlp;
mod shipper;
mod trust;

use std::time::Duration;

use history::store::Batch;
pub use shipper::{Shipper, ShippingStatus};
pub use trust::{Trust, crypto_provider};

/// A kind of server.
pub trait Sink: Send {
    /// Blocks until the server has the batch. After a failure the same batch comes again, and
    /// after a restart its blocks do, perhaps with more.
    fn send(&mut self, batch: &Batch) -> Result<Receipt, Failure>;
}

#[derive(Default)]
pub struct Receipt {
    pub sent_bytes: u64,
    /// Those that the server will never take. They are counted as lost.
    pub rejected_samples: u64,
}

/// One that is worth another try.
pub struct Failure {
    pub error: anyhow::Error,
    /// How long the server asked us to wait.
    pub retry_after: Option<Duration>,
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Self { error, retry_after: None }
    }
}

pub struct Destination {
    /// Also names the cursor's file.
    pub name: &'static str,
    /// With no secret in it.
    pub url: String,
    pub sink: Box<dyn Sink>,
}
