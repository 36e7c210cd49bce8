//! A fleet's history in ClickHouse, over its HTTP interface. Each statement works from version 18.16 on.
//!
//! `schema` describes the tables. An [`Inserter`] writes them: `records` turns blocks into rows,
//! `keys` gives names their keys, `names` inserts those, and `native` encodes the rows. [`Fleet`]
//! reads them: `owners` and `hosts` turn a filter into keys, `sums` has the server add up the rows
//! with those keys, and `stacks` and `frames` fetch their names.

mod address;
mod client;
mod coverage;
mod events;
mod frames;
mod history;
mod host_times;
mod hosts;
mod keys;
mod names;
mod native;
mod owners;
mod records;
mod schema;
mod sink;
mod split;
mod stacks;
mod sums;

pub use address::Address;
pub use client::Client;
pub use history::Fleet;
pub use sink::Inserter;
