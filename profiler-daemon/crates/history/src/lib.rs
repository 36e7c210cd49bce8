//! The store, its queries and the file formats.

pub mod export;
pub mod query;
pub mod store;
