//! The service's handle on the agent.

use std::sync::Arc;

use agent::{pipeline, pipeline::Remote, process::Inspector};
use fleet::Shipper;

/// The pipeline that fills the store, or has just filled it.
pub struct Live {
    pub remote: Remote,
    pub options: pipeline::Options,
    pub started: i64,
    pub inspector: Inspector,
    pub shippers: Vec<Arc<Shipper>>,
}
