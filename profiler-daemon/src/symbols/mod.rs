//! `--symbols`: debug files that name history at the time of a query.
//!
//! [`DebugFiles`] finds the file for a build id in a `folder` or on a `server`, and keeps it for later
//! queries. The search runs on a thread of its own, so that a query can stop waiting for it. A helper
//! process reads the file, as it does for the agent.

mod cache;
mod folder;
mod place;
mod query;
mod search;
mod server;

pub use place::Place;
pub use query::DebugFiles;
