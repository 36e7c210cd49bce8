//! Answers questions about a window of history. Every command and every RPC goes through here.
//!
//! A [`Selection`] says which samples are wanted. [`profile`] reads them from a store, one partition
//! at a time, and adds them up to a [`Profile`]: a tree of frames, and a weight for each pair of
//! process and stack. [`Compared`] puts a profile beside that of another window, its [`Base`], if
//! there is one. The views are computed from that: a [`FlameGraph`], and lists of functions, calls
//! and groups.
//!
//! A profile does not say when its samples were taken, so a [`Timeline`] reads the store itself.
//! So does [`collections`], for the timed events of managed runtimes.

mod advice;
mod calls;
mod collections;
mod compare;
#[cfg(test)]
mod compare_tests;
mod container_match;
mod container_time;
mod coverage;
#[cfg(test)]
mod drill_down_tests;
mod explain;
mod findings;
mod flame_graph;
mod frame_view;
mod functions;
mod groups;
mod host_factors;
mod inverted;
mod label;
mod labels_in_use;
mod merge;
mod notes;
mod pattern;
mod profile;
mod ranks;
mod rebuild;
mod renames;
mod scale;
mod selection;
mod settle;
mod sorted_stacks;
mod stack_filter;
mod stack_table;
mod step;
mod symbols;
#[cfg(test)]
mod test_store;
mod timeline;
mod totals;
#[cfg(test)]
mod view_tests;
mod waiters;
#[cfg(test)]
mod waiters_tests;
mod watched;

pub use calls::{Call, calls};
pub use collections::{Collections, ProcessCollections, collections};
pub use compare::{Base, Compared, ComparedFunction, ComparedWeight};
pub(crate) use coverage::Coverage;
pub use explain::{Sampling, why_empty};
pub use findings::{Evidence, Explanation, Finding, FindingKind, Sources, View, explain};
pub use flame_graph::FlameGraph;
pub use frame_view::FrameView;
pub use functions::rank_functions;
pub use groups::{Group, Grouping, rank_groups};
pub use label::Label;
pub use labels_in_use::rank_labels;
pub use merge::profile;
pub use model::Refusal;
pub use pattern::Pattern;
pub use profile::{Entry, ProcessTotals, Profile, StateTimes, UnnamedCode, Weight};
pub(crate) use rebuild::rebuild;
pub use selection::{Granularity, Selection, Sort};
pub use settle::settle;
pub use sorted_stacks::SortedStacks;
pub(crate) use stack_filter::Matches;
pub use stack_filter::StackFilter;
pub(crate) use stack_table::StackTable;
pub use symbols::Symbols;
pub use timeline::{Resolution, Timeline, timeline};
pub use waiters::{application_frame, is_idle};
