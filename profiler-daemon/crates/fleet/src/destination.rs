//! What the shipper needs of a server.

use std::time::Duration;

use history::store::Batch;

/// Sends batches in one server's protocol.
pub trait Sink: Send {
    /// Returns once the server has the batch. After a failure, the same batch is sent again. After
    /// a restart of the daemon its blocks are sent again, perhaps in a larger batch.
    fn send(&mut self, batch: &Batch) -> Result<Receipt, Failure>;
}

#[derive(Default)]
pub struct Receipt {
    pub sent_bytes: u64,
    /// Samples that the server will never take. They are counted as lost.
    pub rejected_samples: u64,
}

/// A failure that is worth another try.
pub struct Failure {
    pub error: anyhow::Error,
    /// How long the server asked us to wait.
    pub retry_after: Option<Duration>,
    /// Whether earlier failures no longer count, since the server has taken a part or only needs time.
    pub resets_tries: bool,
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Self { error, retry_after: None, resets_tries: false }
    }
}

pub struct Destination {
    /// Also names the cursor's file.
    pub name: &'static str,
    /// For messages, so it must hold no secret.
    pub url: String,
    pub sink: Box<dyn Sink>,
}
