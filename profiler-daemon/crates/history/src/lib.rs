//! Keeps samples on disk, answers questions about them, and writes the answers as files.
//!
//! A [`store::Recorder`] takes the agent's samples, and its [`store::Writer`] puts them in the data
//! folder. They come back through the trait [`store::History`], which [`store::Reader`] implements
//! for a data folder, and the crate `fleet` for ClickHouse.
//!
//! A [`query`] scans a `History`, and adds up the samples that a [`query::Selection`] picks into a
//! [`query::Profile`]. Flame graphs and rankings are made from that, and so are the file formats in
//! [`export`]. [`import`] reads one of those formats back.
//!
//! This crate is not public API: it changes whenever the daemon needs it to. The stored format is
//! stable, and `docs/storage.md` describes it.

mod budget;
pub mod export;
pub mod import;
mod prefetch;
pub mod query;
pub mod store;
