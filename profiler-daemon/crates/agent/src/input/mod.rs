//! What the pipeline takes in, as plain data, and the traits of whatever supplies it.

mod event;
mod sample;
mod sideband;
mod source;

pub use event::{Event, SweepCoverage};
pub use sample::{OwnedSample, Sample};
pub use sideband::{Change, Record};
pub use source::{NoSampler, SamplerControl, Source, SweepWhen};
