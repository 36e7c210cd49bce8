//! Chooses the writer for a format.

use std::io::Write;

use anyhow::Result;

use super::{folded, perfview, pprof, speedscope, svg};
use crate::{
    query::{Granularity, Profile},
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
    /// The granularity at which the profile must be queried.
    pub fn granularity(self) -> Granularity {
        match self {
            Self::Folded | Self::Svg | Self::Speedscope => Granularity::Stacks,
            Self::TraceZip => Granularity::Processes,
            Self::Pprof => Granularity::Full,
        }
    }

    /// Whether it has addresses, so that the profile must keep its locations.
    pub fn has_locations(self) -> bool {
        self == Self::Pprof
    }
}

pub struct Export<'a> {
    pub format: Format,
    /// What the file is called, without its extension.
    pub name: &'a str,
    pub profile: &'a Profile,
    /// A format that keeps each sample's time reads the samples from here again.
    pub history: &'a dyn History,
}

impl Export<'_> {
    /// A warning for the user, if the file has less detail than the profile.
    pub fn note(&self) -> Option<String> {
        match self.format {
            Format::TraceZip => perfview::note(self.profile),
            _ => None,
        }
    }

    pub fn write(&self, out: &mut dyn Write) -> Result<()> {
        match self.format {
            Format::Folded => folded::write(self.profile, out),
            Format::Pprof => pprof::write(self.profile, out),
            Format::Speedscope => speedscope::write(self.profile, out),
            Format::Svg => svg::write(self.profile, out),
            Format::TraceZip => perfview::write(self.profile, self.history, self.name, out),
        }
    }
}
