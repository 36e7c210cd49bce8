//! Options from the environment and from a config file.
//!
//! Each setting is turned into words that are appended to the command line, which clap then parses
//! as usual. All that is known of a setting comes from its flag, so a new flag needs no code here.

mod environment;
mod file;
mod flags;
mod merge;
mod setting;
#[cfg(test)]
mod tests;

pub use merge::{command, parse};
