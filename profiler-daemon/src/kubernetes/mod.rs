//! Asks Kubernetes what no container runtime knows: a pod's workload, its node and its own labels.
//!
//! [`Api`] gets single objects, and needs no right to list or watch any. `pod` follows a pod's owners
//! up to its workload. [`PodCache`] does so on a thread of its own, so that a slow server costs only
//! labels.

mod api;
mod cache;
mod pod;
#[cfg(test)]
mod tests;

pub use api::Api;
pub use cache::PodCache;
