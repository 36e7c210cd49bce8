//! Gets samples and side-band records out of the kernel, in one time order.

pub mod btf;
mod hotplug;
mod kernel_source;
mod options;
mod perf_events;
mod plain;
mod quiet;
mod ring;
mod sampler;
pub mod sideband;
mod sizes;
mod sweep_schedule;
mod switches;

pub use kernel_source::{Capture, online_cpus};
pub use options::Options;
pub use sampler::{Control, highest_frequency};
pub use sizes::Sizes;
