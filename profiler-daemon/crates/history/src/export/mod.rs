//! Writes a profile as a file for other tools.

mod diff_svg;
mod folded;
mod perfview;
mod perfview_names;
mod pprof;
mod speedscope;
mod svg;

use std::io::Write;

use anyhow::Result;
pub use diff_svg::write as write_diff_svg;

use crate::{
    query::{Grain, Profile},
    store::History,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Folded,
    Pprof,
    Speedscope,
    Svg,
    TraceZip,
}

impl Format {
    /// What the profile must tell apart.
    pub fn grain(self) -> Grain {
        match self {
            Self::Folded | Self::Svg | Self::Speedscope => Grain::Stacks,
            Self::TraceZip => Grain::Processes,
            Self::Pprof => Grain::Full,
        }
    }
}

pub struct Export<'a> {
    pub format: Format,
    /// What the file is called, without its extension.
    pub name: &'a str,
    pub profile: &'a Profile,
    /// For formats that keep each sample's time.
    pub history: &'a dyn History,
}

impl Export<'_> {
    /// What the reader of the file should know.
    pub fn note(&self) -> Option<String> {
        (self.format == Format::TraceZip).then(|| perfview::note(self.profile)).flatten()
    }

    pub fn write(&self, out: &mut dyn Write) -> Result<()> {
        match self.format {
            Format::Folded => folded::write(self.profile, out),
            Format::Pprof => pprof::write(self.profile, out),
            Format::Speedscope => speedscope::write(self.profile, out),
            Format::Svg => svg::write(self.profile, out),
            Format::TraceZip => perfview::write(self, out),
        }
    }
}
