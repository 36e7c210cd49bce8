//! Reads pprof files, whether we or another profiler wrote them.
//!
//! A file is not trusted. `wire` splits it into fields, `tables` holds what its samples refer to, and
//! `measure` chooses among the values that each sample has. [`read_pprof`] then adds the samples up
//! to a [`Profile`](crate::query::Profile), whose frames come from `frames`. A [`FilePair`] makes
//! two of those ready to be compared.

mod frames;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod limits;
mod measure;
mod pair;
mod pprof;
mod tables;
#[cfg(test)]
mod tests;
mod wire;

pub use pair::FilePair;
pub use pprof::read_pprof;
