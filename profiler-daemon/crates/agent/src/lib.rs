//! From the kernel's records to named samples.

pub mod capture;
pub mod pipeline;
pub mod process;
pub mod runtime;
mod sizes;
pub mod symbolize;
