//! The command line.
//!
//! `command` lists the commands, and `entry` runs the one that was chosen. Each command has a module
//! with its options and its `run`. So does each group of options that several commands take, such as
//! `source`, `window` and `filter`. `settings` adds options from the environment and a config file.
//! `review` deals with options that contradict each other or have no effect.

mod accounts;
mod address;
mod command;
mod daemon;
mod defaults;
mod diff;
mod doctor;
mod entry;
mod explain;
mod export;
mod filter;
mod frames;
mod gc;
mod labels;
mod listeners;
mod lists;
mod manual;
#[cfg(test)]
mod option_pairs;
mod otlp;
mod output;
mod page;
mod perfcollect;
mod perfcollect_background;
mod perfcollect_words;
mod query;
mod record;
mod report;
mod review;
mod sampling;
mod serve;
mod settings;
mod ship;
mod shipping;
mod source;
mod status;
mod usage;
mod values;
mod view;
mod watch;
mod window;

pub use entry::main;

use crate::time;
