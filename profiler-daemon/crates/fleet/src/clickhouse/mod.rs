//! A fleet's history in ClickHouse, over its HTTP interface. Every statement works from version 18.16 on.

mod address;
mod client;
mod coverage;
mod history;
mod hosts;
mod native;
mod owners;
mod pieces;
mod records;
mod schema;
mod sink;
mod stacks;
mod sums;

pub use address::Address;
pub use client::Client;
pub use history::Fleet;
pub use sink::Inserter;
