//! Writes a profile as a file for other tools.
//!
//! An [`Export`] is a [`Profile`](crate::query::Profile) and the [`Format`] to write it in. The
//! caller first asks the format at which granularity to query the profile. Each format has a module
//! of its own, which writes to any `Write` and never seeks, so the file can go straight to a client.

mod diff_svg;
mod folded;
mod format;
mod nettrace;
mod perfview;
mod perfview_names;
mod pprof;
mod pprof_messages;
mod speedscope;
mod svg;

pub use diff_svg::write as write_diff_svg;
pub use format::{Export, Format};
