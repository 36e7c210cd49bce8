//! Durations and times as people type them, on the command line and on the page.
//!
//! A time is read in two steps. Parsing gives a [`Moment`], which holds only what was typed. A
//! [`Clock`] then supplies what was left out, such as the date and the zone.

mod civil;
mod clock;
mod duration;
mod moment;
#[cfg(test)]
mod tests;
mod zone;

pub use clock::Clock;
pub use duration::duration;
pub use moment::Moment;
