//! Ships a data folder to a server, and reads the history of many hosts back.
//!
//! A [`Shipper`] is a thread that follows the data folder. It hands each batch of sealed blocks to
//! a [`Sink`], tries again until the server has it, and notes in a file how far it has come. There
//! are two sinks: [`clickhouse::Inserter`] and [`otlp::Otlp`].
//!
//! [`clickhouse::Fleet`] goes the other way. It implements the store's trait `History` with SQL, so
//! that each query that works on one host works on a fleet.
//!
//! This crate is not public API: it changes whenever the daemon needs it to. The tables in
//! ClickHouse are stable, and `docs/fleet.md` describes them.

pub mod clickhouse;
mod cursor;
mod destination;
pub mod otlp;
mod shipper;
mod trust;

pub use destination::{Destination, Failure, Receipt, Sink};
pub use shipper::{Shipper, ShippingStatus};
pub use trust::{Trust, crypto_provider};
